"""MCP sampling: answers a server's requests during a call. Only text sampling is ever granted."""

from dataclasses import dataclass

import anyio.to_thread
import mcp_types as types

from counterfoil.kernel.jsontext import well_formed
from counterfoil.tools.interface import Errored, ToolContext

# Servers pass this on as the call's own error, so it must not be a code that means the call never began.
_REJECTED = -1


def refusal(reason: str) -> types.ErrorData:
    return types.ErrorData(code=_REJECTED, message=reason)


@dataclass
class Sampler:
    """Sends the sampling requests of one tool call to the model of the run that made it."""

    ctx: ToolContext
    allowed: bool
    failure: BaseException | None = None
    """What the run raised, other than a refusal. It is the caller's to see, and not the server's."""

    async def sample(self, params: types.CreateMessageRequestParams) -> types.CreateMessageResult | types.ErrorData:
        if not self.allowed:
            return refusal("Sampling is not allowed for this server.")
        blocks = [block for message in params.messages for block in message.content_as_list]
        if params.tools or not blocks or params.max_tokens < 1 or any(block.type != "text" for block in blocks):
            return refusal("Sampling takes text messages only, no tools, and a positive maxTokens.")
        messages = [
            (message.role, "\n".join(block.text for block in message.content_as_list if block.type == "text"))
            for message in params.messages
        ]
        try:
            text = await anyio.to_thread.run_sync(
                self.ctx.host.sample, params.system_prompt or "", messages, params.max_tokens, abandon_on_cancel=True
            )
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            self.failure = self.failure if isinstance(error, Errored) else error
            return refusal("The model could not be called.")
        content = types.TextContent(text=well_formed(text))
        return types.CreateMessageResult(role="assistant", content=content, model="counterfoil")

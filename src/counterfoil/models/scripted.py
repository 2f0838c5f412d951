"""The scripted model, which replays given replies in this process, for demonstrations and tests."""

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, ValidationError

from counterfoil.kernel.clock import Duration
from counterfoil.kernel.contract import Record, problems
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.jsontext import encode
from counterfoil.models.call_sanitizer import CallSanitizer
from counterfoil.models.contract import Failure, Reply, StopReason, Usage
from counterfoil.models.deadline import Deadline
from counterfoil.models.formats.base import Json
from counterfoil.models.formats.registry import wire_for
from counterfoil.project.model_settings import ModelSettings

_BYTES_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1_000
_ATTACHMENT = re.compile(rb'("data:[\w/]+;base64,|"type":"base64","media_type":"[\w/]+","data":")[\w+/=]*')
_FINISH_REASONS = {
    "end": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "refusal": "content_filter",
    "malformed_call": "malformed_function_call",
}
_SHAPE = 'Each reply is a string, or like {"text": "...", "calls": [{"name": "refund", "arguments": {"order": "A1"}}]}.'


class ScriptedCall(Record):
    name: Annotated[str, Field(min_length=1)]
    arguments: dict[str, Any] | str = Field(default_factory=dict)
    """A string is sent as it is, so it can be broken JSON."""
    id: str | None = None
    """Left out, one is made up. `""` or null sends none."""

    @property
    def written(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else encode(self.arguments).decode()


class Turn(Record):
    """One reply of a script."""

    text: str = ""
    calls: tuple[ScriptedCall, ...] = ()
    thinking: str = ""
    delay: Duration | None = None
    stop: StopReason | None = None
    usage: Usage | None = None
    """Left out, it is estimated from the sizes of the request and the reply. Null reports none."""

    @classmethod
    def of(cls, item: object) -> "Turn":
        return cls.model_validate({"text": item} if isinstance(item, str) else item)

    def played(self, step: int, body: bytes) -> "Turn":
        """This turn as the answer to `body`, with everything filled in that the script left out."""
        calls = tuple(
            call if "id" in call.model_fields_set else call.model_copy(update={"id": f"call_{step}_{number}"})
            for number, call in enumerate(self.calls)
        )
        size = len(self.text) + len(self.thinking) + sum(len(call.name) + len(call.written) for call in calls)
        estimate = Usage(input=tokens_of(body), output=size // _BYTES_PER_TOKEN + 1)
        usage = self.usage if "usage" in self.model_fields_set else estimate
        stop = self.stop or ("tool_calls" if calls else "end")
        return self.model_copy(update={"calls": calls, "usage": usage, "stop": stop})

    def as_chat_choice(self) -> Json:
        message: Json = {"role": "assistant", "content": self.text or None}
        if self.thinking:
            message["reasoning_content"] = self.thinking
        if self.calls:
            message["tool_calls"] = [
                ({"id": call.id} if call.id else {})
                | {"type": "function", "function": {"name": call.name, "arguments": call.written}}
                for call in self.calls
            ]
        return {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[self.stop or "end"]}


def tokens_of(body: bytes) -> int:
    """What a stand-in for a provider counts in a request. No real one counts an attachment by its base64."""
    text, attachments = _ATTACHMENT.subn(b"", body) if b"base64" in body else (body, 0)
    return len(text) // _BYTES_PER_TOKEN + 1 + attachments * _TOKENS_PER_ATTACHMENT


def check_script(value: object, name: str) -> list[dict[str, Any] | str]:
    """`value`, if it is a script. Otherwise raises `Invalid`, calling it `name`."""
    if not isinstance(value, list):
        raise Invalid("invalid_script", f"{name} must be a list of the model's replies.", _SHAPE)
    for number, item in enumerate(value, 1):
        if problem := _problem(item):
            raise Invalid("invalid_script", f"Reply {number} of {name} is not valid: {problem}.", _SHAPE)
    return value


def _problem(item: object) -> str | None:
    if not isinstance(item, str | dict):
        return "it is neither a string nor an object"
    try:
        encode(item)
        usage = Turn.of(item).usage
    except ValidationError as error:
        return problems(error)
    except (TypeError, ValueError):
        return "it holds a value that JSON does not have, such as a date"
    return "usage cannot be negative" if usage and min(usage.model_dump().values()) < 0 else None


def turn_at(script: Sequence[object], step: int) -> Turn:
    if step < len(script):
        return Turn.of(script[step])
    reason = f"its script has no reply {step + 1}" if script else "it has no script"
    return Turn(text=f"This is the scripted model, and {reason}.")


async def answer(
    settings: ModelSettings,
    body: bytes,
    step: int,
    taken_ids: Set[str],
    deadline: Deadline,
    on_text: Callable[[str], None] | None,
) -> Reply | Failure:
    if isinstance(settings.script, str):
        raise TypeError("the script's file must be read before the model is asked")
    turn = turn_at(settings.script or (), step).played(step, body)
    if turn.delay and not await deadline.wait(turn.delay.total_seconds()):
        return deadline.failure(sent=True)
    reply = wire_for(settings).reply({"choices": [turn.as_chat_choice()]}, CallSanitizer(taken_ids, any_name=True))
    if on_text and reply.said.text:
        on_text(reply.said.text)
    return replace(reply, usage=turn.usage)

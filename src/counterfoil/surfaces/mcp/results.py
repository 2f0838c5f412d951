"""Converts results, runs and errors to MCP tool results."""

from typing import Any, Literal

from mcp_types import BlobResourceContents, CallToolResult, EmbeddedResource, ImageContent, TextContent
from pydantic import BaseModel

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import Record, View
from counterfoil.kernel.errors import Error
from counterfoil.kernel.jsontext import portable
from counterfoil.runs.contract.attachments import AttachmentContent
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.surfaces.shared.offered_operations import standing


class Outcome(View):
    run: str
    state: State
    output: Any
    message: str | None


class PendingRun(Record):
    """A run whose result a request is to be answered with."""

    run: str
    shape: Literal["run", "outcome"]
    repeated: bool = False
    """The request named no key, and was taken for an earlier one that was sent again."""
    detached: bool = False
    """The request asked not to wait."""
    as_task: bool = False
    """The request is for a task's result, so it waits through approvals and holds."""


def of_view(view: BaseModel, *, failed: bool = False) -> CallToolResult:
    value = portable(view.model_dump(mode="json", by_alias=True))
    return CallToolResult(content=[_text(value)], structured_content=value, is_error=failed)


def of_error(error: Error) -> CallToolResult:
    return CallToolResult(content=[_text(error.as_json())], is_error=True)


def of_run(run: RunView, pending: PendingRun) -> CallToolResult:
    failed = run.state in (State.FAILED, State.CANCELLED)
    notes = [] if run.state is State.SUCCEEDED else [standing(run)]
    notes += [
        f'Ask the user, and call questions_answer with {{"id": "{each.id}", "text": THEIR_ANSWER}}. They can also '
        f"answer in the console, or with: counterfoil questions answer {each.id} TEXT."
        for each in run.questions
    ]
    if not run.state.final:
        notes.append(f'Do not make the call again. For its result, call runs_wait with {{"id": "{run.id}"}} later.')
    elif pending.repeated:
        notes.append("This is the result of the same call, made earlier. To act again, give a new idempotency_key.")
    message = " ".join(notes) or None
    if pending.shape == "run":
        result = of_view(RunView(**dict(run)), failed=failed)
    else:
        result = of_view(Outcome(run=run.id, state=run.state, output=run.output, message=message), failed=failed)
        result.content = [_text(run.output)] if run.state is State.SUCCEEDED else []
    result.content += [_text(message)] if message else []
    return result


def of_attachment(run: str, attachment: AttachmentContent) -> ImageContent | EmbeddedResource:
    if attachment.media_type.startswith("image/"):
        return ImageContent(data=attachment.base64, mime_type=attachment.media_type)
    uri = f"counterfoil://runs/{run}/attachments/{attachment.id}"
    return EmbeddedResource(
        resource=BlobResourceContents(uri=uri, mime_type=attachment.media_type, blob=attachment.base64)
    )


def dump(result: CallToolResult, *, modern: bool) -> dict[str, Any]:
    return result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=None if modern else {"result_type"})


def _text(value: Any) -> TextContent:
    return TextContent(text=jsontext.well_formed(value) if isinstance(value, str) else jsontext.encode(value).decode())

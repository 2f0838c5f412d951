"""OpenAI Responses, used without server-side state: every request carries the whole history, reasoning included."""

import json
from collections.abc import AsyncIterable, Callable, Sequence

from counterfoil.kernel.attachments import PDF
from counterfoil.models import families
from counterfoil.models.call_sanitizer import CallSanitizer, portable
from counterfoil.models.contract import (
    AssistantMessage,
    Glue,
    Layout,
    OfferedTool,
    ProposedCall,
    Reply,
    Slot,
    StopReason,
    Usage,
)
from counterfoil.models.formats import output_schemas, tool_schemas
from counterfoil.models.formats.base import (
    EndedEarly,
    Json,
    Malformed,
    Reported,
    dump,
    enclose,
    field,
    glue,
    label,
    stop_reason_for,
    tokens,
)
from counterfoil.models.formats.slots import PDF_NAME, content_of, data_url_in, layout_of, text_in
from counterfoil.models.provider import Provider
from counterfoil.models.think_tags import without_thinking
from counterfoil.project.model_settings import ModelSettings

PENDING_STATUSES = ("queued", "in_progress")
_STOPS: dict[str, StopReason] = {"": "end", "completed": "end", "incomplete": "length"}


class ResponsesWire:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    def path(self, base_path: str) -> str:
        return f"{base_path}/responses"

    def headers(self) -> dict[str, str]:
        return {}

    def envelope(
        self, settings: ModelSettings, system: str, tools: Sequence[OfferedTool], output_schema: Json | None
    ) -> tuple[bytes, bytes]:
        system = output_schemas.with_schema_prompt(system, output_schema)
        enforced = self._provider.enforces_schema(settings, bool(tools))
        answer_format = output_schemas.for_openai(output_schema) if enforced else None
        offered = [tool_schemas.offered(tool, self._provider.refused_keywords) for tool in tools]
        functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in offered]
        fields = {
            "model": settings.model,
            "stream": settings.stream,
            "store": settings.background,  # A reply can be retrieved only if the provider keeps it.
            "background": settings.background or None,
            "max_output_tokens": settings.max_output_tokens,
            "temperature": settings.temperature,
            "reasoning": settings.thinking and {"effort": settings.thinking},
            "include": ["reasoning.encrypted_content"] if settings.thinking or families.thinks(settings) else None,
            "text": answer_format and {"format": {"type": "json_schema", **answer_format}},
            "instructions": system,
            # Strict mode would make the model fill in every optional argument.
            "tools": [{"type": "function", **function, "strict": False} for function in functions],
        }
        return enclose(self._provider.amend(settings, fields), settings.options, "input")

    def user(self, *, after_results: bool = False) -> Glue:
        return glue([{"role": "user"}], "content")

    def results(self, calls: Sequence[tuple[str, bool]]) -> Glue:
        return glue(({"type": "function_call_output", "call_id": call_id} for call_id, _ in calls), "output")

    def user_with(self, content: Sequence[Slot], *, after_results: bool = False) -> Layout:
        return layout_of([{"role": "user", "content": content_of(content, _part)}])

    def results_with(self, calls: Sequence[tuple[str, bool]], contents: Sequence[Sequence[Slot]]) -> Layout:
        outputs = [
            {"type": "function_call_output", "call_id": call_id, "output": content_of(content, _part)}
            for (call_id, _), content in zip(calls, contents, strict=True)
        ]
        return layout_of(outputs)

    def read(self, fragment: bytes) -> AssistantMessage:
        items = json.loads(b"[" + fragment + b"]")
        calls = (item for item in items if item["type"] == "function_call")
        return AssistantMessage(
            without_thinking("".join(_text(item) for item in items if item["type"] == "message")),
            tuple(ProposedCall(call["call_id"], call["name"], call["arguments"]) for call in calls),
        )

    def write(self, said: AssistantMessage) -> bytes:
        return _fragment([*([_message(said.text)] if said.text else []), *(_call(portable(c)) for c in said.calls)])

    def unbound(self, fragment: bytes) -> bytes:
        return fragment

    async def gather(self, events: AsyncIterable[Json], on_text: Callable[[str], None]) -> Json:
        finished: list[Json] = []
        midway = False
        async for event in events:
            match kind := field(event, "type", str):
                case "response.output_text.delta" | "response.refusal.delta":
                    on_text(field(event, "delta", str))
                case "response.output_item.added":
                    midway = True
                case "response.output_item.done":
                    finished.append(field(event, "item", dict))
                case "response.failed":
                    raise Reported(field(event, "response", dict).get("error"), midway=midway)
                case "response.completed" | "response.incomplete":
                    document = field(event, "response", dict)
                    status = "incomplete" if kind == "response.incomplete" else document.get("status")
                    output = [_as_finished(item, finished) for item in field(document, "output", list)]
                    return document | {"output": output or finished, "status": status}
                case _ if kind == "error" or event.get("error"):
                    raise Reported(event.get("error") or event, midway=midway)
        raise EndedEarly

    def reply(self, document: Json, sanitizer: CallSanitizer) -> Reply:
        status = field(document, "status", str)
        if document.get("error") or status in ("failed", "cancelled"):
            raise Reported(document.get("error") or {"code": status, "message": f"The response is marked {status}."})
        if status in PENDING_STATUSES or document.get("output") is None:
            raise Malformed("it has no finished output")
        output = field(document, "output", list)
        # The API refuses an item's id without the reasoning that led to it, and reasoning that it cannot read.
        thoughts = [item for item in output if field(item, "type", str) == "reasoning"]
        linked = bool(thoughts) and all(item.get("encrypted_content") or item.get("content") for item in thoughts)
        items = [kept for item in output if (kept := _replayable(item, sanitizer, linked))]
        fragment = _fragment(items)
        return sanitizer.reply(
            self.read(fragment), fragment, _stop(document), _usage(document), label(document.get("id"))
        )


def _part(slot: Slot) -> Json:
    if slot.media_type is None:
        return {"type": "input_text", "text": text_in(slot)}
    if slot.media_type == PDF:
        return {"type": "input_file", "filename": PDF_NAME, "file_data": data_url_in(slot)}
    return {"type": "input_image", "detail": "auto", "image_url": data_url_in(slot)}


def _as_finished(item: Json, finished: list[Json]) -> Json:
    """The API says to send back a streamed thought as its own last event gave it."""
    whole = (each for each in finished if each.get("encrypted_content") and each.get("id") == item.get("id"))
    return next(whole, item) if field(item, "type", str) == "reasoning" and item.get("id") else item


def _replayable(item: Json, sanitizer: CallSanitizer, linked: bool) -> Json | None:
    link = {"id": item["id"]} if linked and field(item, "id", str) else {}
    match item.get("type"):
        case "reasoning" if linked:
            thought = {key: item[key] for key in ("content", "encrypted_content") if item.get(key)}
            return {"type": "reasoning", **link, "summary": field(item, "summary", list), **thought}
        case "message" if text := _text(item):
            message = _message(text) | ({"phase": item["phase"]} if field(item, "phase", str) else {})
            content = [{"type": "output_text", "text": text, "annotations": []}]
            return message | link | {"status": "completed", "content": content} if link else message
        case "function_call":
            return _call(sanitizer.admit(item.get("call_id"), field(item, "name", str), item.get("arguments"))) | link
    return None


def _fragment(items: list[Json]) -> bytes:
    while items and items[-1]["type"] == "reasoning":  # Reasoning that led to nothing is refused.
        items.pop()
    return dump(items or [_message("")])[1:-1]


def _message(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}


def _call(call: ProposedCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _text(message: Json) -> str:
    if isinstance(content := message.get("content"), str):
        return content
    return "".join(field(part, "text", str) or field(part, "refusal", str) for part in field(message, "content", list))


def _stop(document: Json) -> StopReason:
    output = document["output"]
    stop = stop_reason_for(field(document, "status", str), _STOPS)
    if field(document, "incomplete_details", dict).get("reason") == "content_filter":
        return "refusal"
    if stop == "length" or any(item.get("status") == "incomplete" for item in output):
        return "length"
    parts = (part for item in output if isinstance(item.get("content"), list) for part in item["content"])
    return "refusal" if any(field(part, "type", str) == "refusal" for part in parts) else "end"


def _usage(document: Json) -> Usage | None:
    usage = document.get("usage")
    read, written = tokens(usage, "input_tokens"), tokens(usage, "output_tokens")
    if not read and not written:
        return None
    return Usage(
        input=read,
        output=written,
        cache_read=tokens(usage, "input_tokens_details", "cached_tokens"),
        cache_write=tokens(usage, "input_tokens_details", "cache_write_tokens"),
    )

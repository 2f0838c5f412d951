"""The wire format of Anthropic's Messages API."""

import json
from collections import defaultdict
from collections.abc import AsyncIterable, Callable, Sequence

from counterfoil.kernel.attachments import PDF
from counterfoil.kernel.jsontext import encode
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
from counterfoil.models.formats.slots import base64_in, content_of, layout_of, text_in
from counterfoil.models.provider import Provider
from counterfoil.models.think_tags import without_thinking
from counterfoil.project.model_settings import ModelSettings

ANSWER_TOKENS = 8_192
_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(("", "end_turn", "stop_sequence", "tool_use"), "end"),
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_EMPTY_REPLY = "(no reply)"
"""The API refuses an empty message. This stands in as a bare string, which a real reply never is."""


def output_limit(settings: ModelSettings) -> int:
    """The API requires a limit, and thinking counts toward it, so the default leaves room for both."""
    return settings.max_output_tokens or ANSWER_TOKENS + families.thinking_tokens(settings)


class MessagesWire:
    def __init__(self, settings: ModelSettings, provider: Provider) -> None:
        self._settings = settings
        self._provider = provider

    def path(self, base_path: str) -> str:
        return f"{base_path.removesuffix('/v1')}/v1/messages"

    def headers(self) -> dict[str, str]:
        return {"anthropic-version": version} if (version := self._provider.anthropic_version) else {}

    def envelope(
        self, settings: ModelSettings, system: str, tools: Sequence[OfferedTool], output_schema: Json | None
    ) -> tuple[bytes, bytes]:
        system = output_schemas.with_schema_prompt(system, output_schema)
        able = self._provider.enforces_schema(settings, bool(tools)) and families.takes_output_schema(settings.model)
        enforced = output_schemas.for_anthropic(output_schema) if able else None
        offered = [tool_schemas.offered(tool, self._provider.refused_keywords) for tool in tools]
        output: Json = {"format": {"type": "json_schema", "schema": enforced}} if enforced else {}
        thinking: Json | None = None
        if isinstance(settings.thinking, int):
            thinking = {"type": "enabled", "budget_tokens": settings.thinking}
        elif settings.thinking == "none" and families.always_thinks(settings.model):
            output["effort"] = "low"
        elif settings.thinking == "none":
            thinking = {"type": "between_tools" if "claude-sonnet-5-5" in settings.model else "disabled"}
        elif settings.thinking:
            thinking, output["effort"] = {"type": "adaptive"}, settings.thinking
        # Two marks: the one at the top level follows the end of the history, and the one on the system text lets
        # other runs share it and the tools. They agree, since a short-lived mark may not precede a long-lived one.
        mark = {"cache_control": settings.options.get("cache_control", {"type": "ephemeral"})} if settings.cache else {}
        fields = {
            "model": settings.model,
            "stream": settings.stream,
            "max_tokens": output_limit(settings),
            "thinking": thinking,
            "output_config": output,
            **mark,
            "system": [{"type": "text", "text": system, **mark}] if system.strip() else None,
            "tools": [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in offered],
        }
        return enclose(self._provider.amend(settings, fields), settings.options, "messages")

    def user(self, *, after_results: bool = False) -> Glue:
        return glue([{"role": "user"}], "content")

    def results(self, calls: Sequence[tuple[str, bool]]) -> Glue:
        blocks = ({"type": "tool_result", "tool_use_id": call_id, "is_error": failed} for call_id, failed in calls)
        return glue(blocks, "content", '{"role":"user","content":[', "]}")

    def user_with(self, content: Sequence[Slot], *, after_results: bool = False) -> Layout:
        return layout_of([{"role": "user", "content": content_of(content, _block)}])

    def results_with(self, calls: Sequence[tuple[str, bool]], contents: Sequence[Sequence[Slot]]) -> Layout:
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "is_error": failed, "content": content_of(content, _block)}
            for (call_id, failed), content in zip(calls, contents, strict=True)
        ]
        return layout_of([{"role": "user", "content": blocks}])

    def read(self, fragment: bytes) -> AssistantMessage:
        if (blocks := json.loads(fragment)["content"]) == _EMPTY_REPLY:
            return AssistantMessage("")
        uses = (block for block in blocks if block["type"] == "tool_use")
        return AssistantMessage(
            without_thinking("".join(block["text"] for block in blocks if block["type"] == "text")),
            tuple(ProposedCall(use["id"], use["name"], encode(use["input"]).decode()) for use in uses),
        )

    def write(self, said: AssistantMessage) -> bytes:
        text = [{"type": "text", "text": said.text}] if said.text.strip() else []
        return _fragment([*text, *(_use(portable(call)) for call in said.calls)])

    def unbound(self, fragment: bytes) -> bytes:
        if b'thinking"' not in fragment or not families.binds_thinking(self._settings):
            return fragment
        blocks = json.loads(fragment)["content"]
        kept = [block for block in blocks if not block["type"].endswith("thinking")]
        return fragment if kept == blocks else _fragment(kept)

    async def gather(self, events: AsyncIterable[Json], on_text: Callable[[str], None]) -> Json:
        document: Json = {}
        usage: Json = {}
        blocks: list[Json] = []
        places: dict[int, int] = {}  # A server that reuses an index has still begun another block.
        finished = 0
        pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        async for event in events:
            match kind := field(event, "type", str):
                case "message_start":
                    document = field(event, "message", dict)
                    usage = field(document, "usage", dict)
                case "content_block_start":
                    places[field(event, "index", int)] = len(blocks)
                    blocks.append(field(event, "content_block", dict))
                    on_text(field(blocks[-1], "text", str))
                case "content_block_delta":
                    index, delta = places.get(field(event, "index", int)), field(event, "delta", dict)
                    if index is None:
                        raise Malformed("it continues a block that never began")
                    if key := _DELTAS.get(field(delta, "type", str)):
                        pieces[index, key].append(field(delta, key, str))
                        if key == "text":
                            on_text(pieces[index, key][-1])
                case "content_block_stop":
                    finished += 1
                case "message_delta":
                    document["stop_reason"] = field(event, "delta", dict).get("stop_reason")
                    usage |= {key: count for key, count in field(event, "usage", dict).items() if count}
                case "message_stop" if document.get("stop_reason") or 0 < len(blocks) == finished:
                    for (index, key), found in pieces.items():
                        joined = field(blocks[index], key, str) + "".join(found)
                        blocks[index][key] = found[-1] if key == "signature" else joined  # A signature comes whole.
                    return document | {"content": blocks, "usage": usage}
                case _ if kind == "error" or event.get("error"):
                    raise Reported(event.get("error"), midway=bool(blocks))
        raise EndedEarly

    def reply(self, document: Json, sanitizer: CallSanitizer) -> Reply:
        if document.get("error"):
            raise Reported(document["error"])
        if document.get("content") is None:
            raise Malformed("it has no content")
        if document.get("stop_reason") == "schema_enforcement_failed":  # The API says to discard it, calls and all.
            raise Reported("The model's output did not fit the schema.", midway=True)
        fragment = _fragment([kept for block in field(document, "content", list) if (kept := _kept(block, sanitizer))])
        stop = stop_reason_for(field(document, "stop_reason", str), _STOPS)
        return sanitizer.reply(self.read(fragment), fragment, stop, _usage(document), label(document.get("id")))


def _block(slot: Slot) -> Json:
    if slot.media_type is None:
        return {"type": "text", "text": text_in(slot)}
    source = {"type": "base64", "media_type": slot.media_type, "data": base64_in(slot)}
    return {"type": "document" if slot.media_type == PDF else "image", "source": source}


def _kept(block: Json, sanitizer: CallSanitizer) -> Json | None:
    match kind := field(block, "type", str):
        case "text" if field(block, "text", str).strip():  # The API sends blank text, and refuses to take it back.
            return {"type": kind, "text": block["text"]}
        case "thinking":
            return {"type": kind, **{key: field(block, key, str) for key in ("thinking", "signature")}}
        case "redacted_thinking":
            return {"type": kind, "data": field(block, "data", str)}
        case "tool_use":
            arguments = block.get("partial_json") or block.get("input")
            return _use(sanitizer.admit(block.get("id"), field(block, "name", str), arguments))
    return None


def _fragment(blocks: list[Json]) -> bytes:
    while blocks and blocks[-1]["type"].endswith("thinking"):  # A message may not end in thought.
        blocks.pop()
    return dump({"role": "assistant", "content": blocks or _EMPTY_REPLY})


def _use(call: ProposedCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}


def _usage(document: Json) -> Usage | None:
    usage = document.get("usage")
    cached, stored = tokens(usage, "cache_read_input_tokens"), tokens(usage, "cache_creation_input_tokens")
    read, written = tokens(usage, "input_tokens") + cached + stored, tokens(usage, "output_tokens")
    return Usage(input=read, output=written, cache_read=cached, cache_write=stored) if read or written else None

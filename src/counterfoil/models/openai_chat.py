"""OpenAI Chat Completions, as OpenAI and the many servers that copy it speak it."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from counterfoil.models import schemas
from counterfoil.models.contract import Glue, OfferedTool, ProposedCall, Reply, Said, Stop, Usage
from counterfoil.models.dialect import (
    EndedEarly,
    Json,
    Malformed,
    Reported,
    bearer,
    dump,
    enclose,
    field,
    glue,
    label,
    tokens,
)
from counterfoil.models.screening import Screen, portable
from counterfoil.project.model_settings import ModelSettings

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_BROKEN_OFF = ("error", "abort")
_THINKING = ("reasoning_content", "reasoning")
"""Not OpenAI's own fields. A server that sends its model's thinking in one of them expects it back in the same."""


class ChatWire:
    def path(self, base_path: str) -> str:
        return f"{base_path}/chat/completions"

    def headers(self, key: str | None) -> dict[str, str]:
        return bearer(key)

    def envelope(
        self, settings: ModelSettings, system: str, tools: Sequence[OfferedTool], output_schema: Json | None
    ) -> tuple[bytes, bytes]:
        system, answer_format = schemas.in_words(system, output_schema), schemas.for_openai(output_schema)
        functions = [{"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in tools]
        fields = {
            "model": settings.model,
            "stream": settings.stream,
            "stream_options": {"include_usage": True} if settings.stream else None,
            _limit_field(settings): settings.max_output_tokens,
            "temperature": settings.temperature,
            "reasoning_effort": settings.thinking,
            "response_format": answer_format and {"type": "json_schema", "json_schema": answer_format},
            "tools": [{"type": "function", "function": function} for function in functions],
        }
        head, tail = enclose(fields, settings.options, "messages")
        return (head + dump({"role": "system", "content": system}) + b"," if system else head), tail

    def user(self) -> Glue:
        return glue([{"role": "user"}], "content")

    def results(self, calls: Sequence[tuple[str, bool]]) -> Glue:
        return glue(({"role": "tool", "tool_call_id": call_id} for call_id, _ in calls), "content")

    def read(self, fragment: bytes) -> Said:
        message = json.loads(fragment)
        calls = (ProposedCall(call["id"], **call["function"]) for call in message.get("tool_calls", ()))
        return Said(message["content"] or "", tuple(calls))

    def write(self, said: Said) -> bytes:
        return dump(_message(said.text, [_call(portable(call)) for call in said.calls]))

    def unbound(self, fragment: bytes) -> bytes:
        return fragment

    def gather(self, events: Iterable[Json], on_text: Callable[[str], None]) -> Json:
        document: Json = {}
        pieces: dict[str, list[str]] = {key: [] for key in ("content", "refusal", *_THINKING)}
        calls = _StreamedCalls()
        finish = ""
        for event in events:
            if event.get("error"):
                raise Reported(event["error"], midway=bool(calls.found) or any(pieces.values()))
            document |= {key: event[key] for key in ("id", "usage") if event.get(key)}
            for choice in field(event, "choices", list)[:1]:
                delta = field(choice, "delta", dict)
                for key, found in pieces.items():
                    if piece := _text(delta, key):
                        found.append(piece)
                        if key not in _THINKING:
                            on_text(piece)
                for part in field(delta, "tool_calls", list):
                    calls.add(part)
                finish = field(choice, "finish_reason", str) or finish
        if not finish:  # [DONE] is not enough: a proxy sends it even when the stream behind it broke.
            raise EndedEarly
        message = {key: "".join(found) for key, found in pieces.items()} | {"tool_calls": calls.joined()}
        return document | {"choices": [{"message": message, "finish_reason": finish}]}

    def reply(self, document: Json, screen: Screen) -> Reply:
        if document.get("error"):
            raise Reported(document["error"])
        choice: Json = next(iter(field(document, "choices", list)), {})
        if not (given := field(choice, "message", dict)):
            raise Malformed("it has no message")
        if (finish := field(choice, "finish_reason", str)) in _BROKEN_OFF:
            raise Reported(choice.get("error") or "The server gave up on the reply.", midway=True)
        calls = []
        for call in field(given, "tool_calls", list):
            function = field(call, "function", dict)
            admitted = screen.admit(call.get("id"), field(function, "name", str), function.get("arguments"))
            signature = field(call, "extra_content", dict)  # Gemini signs its thinking here, and wants it back.
            calls.append(_call(admitted) | ({"extra_content": signature} if signature else {}))
        refusal = _text(given, "refusal")
        thinking = {key: given[key] for key in _THINKING if _text(given, key)}
        fragment = dump(_message(_text(given, "content") + refusal, calls) | thinking)
        stop = "refusal" if refusal else _STOPS.get(finish, "end")
        return screen.reply(self.read(fragment), fragment, stop, _usage(document), label(document.get("id")))


class _StreamedCalls:
    """Joins the parts of tool calls. Servers that number no parts, or number them all 0, are told apart by content."""

    def __init__(self) -> None:
        self.found: list[Json] = []
        self._latest: dict[int, Json] = {}

    def add(self, part: Json) -> None:
        index, call_id, function = field(part, "index", int), field(part, "id", str), field(part, "function", dict)
        name, arguments = field(function, "name", str), function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._latest.get(index)
        if call is None or (name and call["name"] and self._is_another(call, call_id, name, arguments)):
            call = self._latest[index] = {"id": "", "name": "", "pieces": []}
            self.found.append(call)
        call["id"] = call["id"] or call_id
        call["name"] = call["name"] or name
        call["extra_content"] = call.get("extra_content") or part.get("extra_content")
        call["pieces"].append(arguments)

    @staticmethod
    def _is_another(call: Json, call_id: str, name: str, arguments: str) -> bool:
        if name != call["name"] or (call_id and call["id"] and call_id != call["id"]):
            return True
        # No JSON value goes on with "{" after "}", except inside a string.
        return arguments.startswith("{") and _is_whole("".join(call["pieces"]))

    def joined(self) -> list[Json]:
        return [
            call | {"function": {"name": call["name"], "arguments": "".join(call["pieces"])}} for call in self.found
        ]


def _is_whole(written: str) -> bool:
    try:
        json.loads(written)
    except (ValueError, RecursionError):
        return False
    return True


def _limit_field(settings: ModelSettings) -> str:
    """OpenAI's reasoning models refuse the older name, and some other servers silently ignore the newer."""
    hosted = not settings.base_url or re.match(r"https://[^/?]+\.(openai|azure)\.com([:/?]|$)", settings.base_url)
    return "max_completion_tokens" if hosted else "max_tokens"


def _text(message: Json, key: str) -> str:
    if isinstance(parts := message.get(key), list):
        return "".join(field(part, "text", str) for part in parts)
    return field(message, key, str)


def _message(text: str, calls: list[Json]) -> Json:
    if calls:
        return {"role": "assistant", "content": text or None, "tool_calls": calls}
    return {"role": "assistant", "content": text}


def _call(call: ProposedCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _usage(document: Json) -> Usage | None:
    usage = document.get("usage")
    read, written = tokens(usage, "prompt_tokens"), tokens(usage, "completion_tokens")
    if not read and not written:
        return None
    return Usage(
        input=read,
        output=max(written, tokens(usage, "total_tokens") - read),  # Some count thinking only in the total.
        cache_read=tokens(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write=tokens(usage, "prompt_tokens_details", "cache_write_tokens"),
    )

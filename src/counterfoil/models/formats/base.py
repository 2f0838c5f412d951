"""What the wire formats share: how a request is written, and how a provider's JSON is read without trusting it."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any, Protocol, TypeVar

from counterfoil.kernel.jsontext import encode, portable
from counterfoil.models.call_sanitizer import CallSanitizer
from counterfoil.models.contract import Glue, Reply, StopReason, WireFormat
from counterfoil.models.provider import Json as Json

T = TypeVar("T", str, int, list[Any], dict[str, Any])

DONE: Json = {}
"""Stands among a stream's events for the `[DONE]` that closes it. Compare it by identity."""


class Malformed(Exception):
    """What arrived is not what the API promises. The message says how, and quotes none of it."""


class EndedEarly(Exception):
    """A stream stopped before its last event."""


class Reported(Exception):
    """The provider sent an error where a reply, or the rest of one, should be."""

    def __init__(self, error: object, *, midway: bool = False) -> None:
        self.error = error
        self.midway = midway


class CallFormat(WireFormat, Protocol):
    """A wire format, with the half that only a call needs."""

    def path(self, base_path: str) -> str:
        """Where requests go, given the path of the base URL."""

    def headers(self) -> dict[str, str]:
        """Those that the format requires, apart from credentials."""

    async def gather(self, events: AsyncIterable[Json], on_text: Callable[[str], None]) -> Json:
        """Fold a stream into the document that the API would have sent unstreamed."""

    def reply(self, document: Json, sanitizer: CallSanitizer) -> Reply: ...


def field(source: object, key: str, kind: type[T]) -> T:
    """A field of a known type. One that is absent or null reads as empty, since servers differ in which they send."""
    if not isinstance(source, dict):
        raise Malformed(f"what should hold '{key}' is not an object")
    value = source.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Malformed(f"'{key}' has the wrong type")
    return value


def tokens(usage: object, *path: str) -> int:
    """A count from a usage report. Nonsense reads as 0: it must neither cost the reply nor refund the ledger."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 <= usage <= 10**12 else 0


def label(value: object) -> str | None:
    """A provider's id for something, if it is safe to store and to show."""
    return value if isinstance(value, str) and 0 < len(value) <= 255 and value.isprintable() else None


def dump(value: Any) -> bytes:
    """JSON that a provider accepts, which rules out lone surrogates."""
    written = encode(value)
    return encode(portable(value)) if b"\\ud" in written else written


def enclose(fields: Json, options: Json, history: str) -> tuple[bytes, bytes]:
    """The head and tail around the list called `history`. An option may add to a table of ours, and changes none."""
    body = {key: value for key, value in fields.items() if value not in (None, "", [], {})}
    for key, value in options.items():
        ours = body.setdefault(key, value)
        if isinstance(ours, dict) and isinstance(value, dict):
            body[key] = value | ours
        elif isinstance(ours, list) and isinstance(value, list):
            body[key] = ours + [item for item in value if item not in ours]
    return dump(body | {history: []})[:-2], b"]}"


def glue(openings: Iterable[Json], slot: str, before: str = "", after: str = "") -> Glue:
    """The glue for a row of objects, each with one piece of content as its last field, `slot`."""
    starts = [dump(opening | {slot: 0})[:-2].decode() for opening in openings]
    return (before + starts[0], *("}," + start for start in starts[1:]), "}" + after)


def stop_reason_for(reason: str, known: Mapping[str, StopReason]) -> StopReason:
    """What a finish reason means. A reply that ended for an unknown reason may be unfinished, so it is discarded."""
    if (stop := known.get(reason.lower())) is None:
        raise Reported(f"The reply was broken off, with the reason '{reason}'.", midway=True)
    return stop

"""Reads a response's body as one JSON document or as a stream of events, whichever it turns out to be."""

import zlib
from collections.abc import Iterator
from itertools import chain

from counterfoil.kernel.jsontext import BadJson, decode
from counterfoil.models.formats.base import DONE, EndedEarly, Json, Malformed
from counterfoil.models.http.connection import NetworkError, Response

MAX_REPLY_BYTES = 64 << 20
"""A stream spends some 300 bytes on each token, so this leaves room for the longest replies that models make."""
_MAX_ERROR_BYTES = 64 << 10
_MAX_DEPTH = 128
_PADDING = b"\xef\xbb\xbf \t\r\n"


class Oversized(Exception):
    """The body passed `MAX_REPLY_BYTES`."""


class Body:
    """Servers ignore `stream`, and mislabel what they send, so the first byte decides how a body is read."""

    def __init__(self, response: Response) -> None:
        self._response = response
        chunks = _bounded(response)
        first = next(filter(None, (chunk.lstrip(_PADDING) for chunk in chunks)), b"")
        self._chunks = chain([first], chunks)
        if first.startswith(b"<"):
            raise Malformed("it is a web page")
        labelled = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        self.is_stream = not first.startswith(b"{") and (labelled or first.startswith((b"d", b"e", b":")))

    def document(self) -> Json:
        text = b"".join(self._chunks).decode(errors="replace")
        try:
            return _object(text)
        except Malformed:
            # With no stated length, a body that was cut short ends just as a whole one does.
            if text.startswith("{") and not {"content-length", "transfer-encoding"} & self._response.headers.keys():
                raise EndedEarly from None
            raise

    def events(self) -> Iterator[Json]:
        """Each event's data. One that cannot be read is an error: skipping it could change a call's arguments."""
        import httpx2

        relabelled = httpx2.Response(
            200,
            headers={"content-type": "text/event-stream"},
            content=chain(self._chunks, [b"\n\n"]),  # Some servers omit the blank line after the last event.
            request=httpx2.Request("GET", "/"),
        )
        for event in httpx2.EventSource(relabelled, max_event_size=None):
            if (data := event.data.strip()) == "[DONE]":
                yield DONE
                return
            if data and event.event != "ping":
                found = _object(data)
                yield {"error": found} if event.event == "error" and "error" not in found else found

    def drain(self) -> None:
        """Read to the end, so that the connection can be used again. The reply is whole whatever happens here."""
        try:
            for _ in self._chunks:
                pass
        except (NetworkError, Oversized):
            pass


def error_body(response: Response) -> bytes:
    """As much of an error's body as is worth reading. The status stands even if the rest never comes."""
    found = b""
    try:
        for chunk in _decoded(response):
            if len(found := found + chunk) > _MAX_ERROR_BYTES:
                break
    except NetworkError:
        pass
    return found[:_MAX_ERROR_BYTES]


def _bounded(response: Response) -> Iterator[bytes]:
    size = 0
    for chunk in _decoded(response):
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            raise Oversized
        yield chunk


def _decoded(response: Response) -> Iterator[bytes]:
    """We ask for no compression, but a proxy may add it."""
    if response.headers.get("content-encoding", "").lower() not in ("gzip", "deflate"):
        yield from response.chunks()
        return
    inflating = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        for chunk in response.chunks():
            yield inflating.decompress(chunk)
    except zlib.error as error:
        raise NetworkError(error, sent=True) from None


def _object(text: str) -> Json:
    try:
        found = decode(text, max_depth=_MAX_DEPTH)
    except BadJson:
        raise Malformed("it is not valid JSON") from None
    if not isinstance(found, dict):
        raise Malformed("it is not a JSON object")
    return found

"""One HTTP/1.1 connection, direct or through the environment's proxy. It raises `OSError` or h11's errors."""

import asyncio
from collections.abc import Mapping
from typing import Self

import h11

from counterfoil.net.address import Origin, Proxy, proxy_for
from counterfoil.net.streams import Stream, TcpStream, TlsStream, tls_context

_HANDSHAKE_SECONDS = 30.0
_MAX_HEAD_BYTES = 100 << 10


class Connection:
    def __init__(self, stream: Stream, origin: Origin, forwarder: Proxy | None = None) -> None:
        self.stream = stream
        self._origin = origin
        self._prefix = f"http://{origin.authority}" if forwarder else ""
        self._headers = {"host": origin.authority} | (forwarder.headers if forwarder else {})
        self._http = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)

    @classmethod
    async def open(cls, origin: Origin) -> Self:
        proxy = await proxy_for(origin)
        peer = proxy.origin if proxy else origin
        if "https" in (origin.scheme, peer.scheme):
            await tls_context()  # A server would not wait for it with a connection open.
        stream: Stream = await TcpStream.connect(peer.host, peer.port)
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                if proxy and peer.scheme == "https":
                    stream = await _secured(stream, peer)
                if origin.scheme == "http":
                    return cls(stream, origin, proxy)
                if proxy:
                    await cls(stream, origin)._tunnel(proxy)
                return cls(await _secured(stream, origin), origin)
        except BaseException:
            stream.close()
            raise

    def encode(self, method: str, target: str, headers: Mapping[str, str | bytes], body: bytes | None) -> bytes:
        """The bytes of the next request. The headers' names must be in lower case."""
        fields = {**self._headers, **headers} | ({} if body is None else {"content-length": str(len(body))})
        head = h11.Request(method=method, target=self._prefix + target, headers=list(fields.items()))  # type: ignore[arg-type]
        events = [head, h11.Data(body), h11.EndOfMessage()] if body else [head, h11.EndOfMessage()]
        return b"".join([piece for event in events for piece in self._http.send_with_data_passthrough(event) or ()])

    async def read_head(self) -> h11.Response:
        while not isinstance(event := await self._next_event(), h11.Response):
            pass
        return event

    async def read_body(self) -> bytes:
        """The next piece of the response's body, which is empty only at its end."""
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(event := await self._next_event(), h11.Data) and event.data:
                return bytes(event.data)
        return b""

    def recycle(self) -> bool:
        """Make ready for another request, and return whether it can carry one."""
        if self._http.our_state is self._http.their_state is h11.DONE and self._http.trailing_data == (b"", False):
            self._http.start_next_cycle()
            return True
        return False

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            data = await self.stream.read()
            if not data and self._http.their_state is h11.SEND_RESPONSE:
                raise OSError("the server closed the connection without answering")
            self._http.receive_data(data)
        return event

    async def _tunnel(self, proxy: Proxy) -> None:
        target = self._origin.host_and_port
        await self.stream.write(self.encode("CONNECT", target, {"host": target} | proxy.headers, None))
        if not 200 <= (status := (await self.read_head()).status_code) < 300:
            raise OSError(f"the proxy answered {status} when asked for a tunnel")


async def _secured(stream: Stream, origin: Origin) -> TlsStream:
    secured = TlsStream(stream, await tls_context(), origin.host)
    await secured.handshake()
    return secured

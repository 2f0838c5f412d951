"""The SDK's Streamable HTTP transport, on a client that follows no redirect and bounds what it reads."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from counterfoil.kernel.loopback import may_use_proxy
from counterfoil.net.streams import CONNECT_SECONDS, tls_context
from counterfoil.tools.mcp.config import Endpoint
from counterfoil.tools.mcp.transport_state import MAX_MESSAGE_BYTES, TOO_LARGE, Link

_CLOSE_SECONDS = 2.0
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol)


class _BoundedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, state: Link) -> None:
        self._stream = stream
        self._state = state

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                self._state.problem = TOO_LARGE
                raise httpx2.ReadError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def http_transport(endpoint: Endpoint, state: Link) -> AsyncIterator[Any]:
    async def inspect(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            state.problem = _problem_with(response)
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _BoundedStream(response.stream, state)

    async with (
        httpx2.AsyncClient(
            headers={"accept-encoding": "identity"} | endpoint.headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            verify=await tls_context(),
            trust_env=may_use_proxy(httpx2.URL(endpoint.url).host),
            max_redirects=0,  # The SDK would otherwise send a call again after a 307.
            event_hooks={"response": [inspect]},
        ) as client,
        streamable_http_client(
            endpoint.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        try:
            yield streams
        finally:
            client.timeout = httpx2.Timeout(_CLOSE_SECONDS)  # For the request that ends the session.


def never_sent(error: BaseException) -> bool:
    """A GET that cannot connect is the SDK trying to resume the answer to a message that did arrive."""
    cause = error.__cause__
    return isinstance(cause, _NEVER_CONNECTED) and cause.request.method == "POST"


def _problem_with(response: httpx2.Response) -> str | None:
    status = response.status_code
    if response.is_redirect:
        return f"answered HTTP {status}, a redirect, which is never followed (its url may need or lack a final slash)"
    if status in (401, 403):
        return f"answered HTTP {status}, so it did not accept the credentials in its headers"
    return f"answered HTTP {status}" if response.is_error else None

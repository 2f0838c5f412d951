"""Byte streams on the running event loop: TCP, and TLS over another stream. Every failure is an `OSError`.

asyncio's own transports do not fit. Each holds a 256 KiB buffer for TLS, and one that cannot write discards what the
server has already answered.
"""

import asyncio
import os
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, Self, TypeVar

from counterfoil.net.offload import once, shared

T = TypeVar("T")

CONNECT_SECONDS = 10.0
CHUNK_BYTES = 64 << 10
_RECORD_BYTES = 16 << 10
_MANY_FILES = 128
_MOST_FILES = 1 << 16


class Stream(Protocol):
    async def read(self) -> bytes:
        """What has arrived, which is empty only at the end."""

    async def write(self, data: bytes) -> None: ...

    def is_quiet(self) -> bool:
        """Whether it is open and has nothing to read. All that a server says to an idle client is goodbye."""

    def close(self) -> None: ...


class TcpStream:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    @classmethod
    async def connect(cls, host: str, port: int) -> Self:
        """Try each of the host's addresses in turn."""
        query = (host, port, socket.AF_UNSPEC, socket.SOCK_STREAM)
        try:
            found = socket.getaddrinfo(*query, 0, socket.AI_NUMERICHOST)
        except socket.gaierror:
            found = await shared(socket.getaddrinfo, *query)
        for family, *_, address in found[:-1]:
            with suppress(OSError):
                return cls(await _connected(family, address))
        return cls(await _connected(found[-1][0], found[-1][-1]))

    async def read(self) -> bytes:
        await asyncio.sleep(0)  # sock_recv does not yield while there is data, so a fast server could keep the loop.
        return await asyncio.get_running_loop().sock_recv(self._socket, CHUNK_BYTES)

    async def write(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, data)

    def is_quiet(self) -> bool:
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self._socket.close()


class TlsStream:
    def __init__(self, inner: Stream, context: ssl.SSLContext, host: str) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    async def handshake(self) -> None:
        await self._complete(self._tls.do_handshake)
        await self._flush()

    async def read(self) -> bytes:
        try:
            return await self._complete(self._tls.read, _RECORD_BYTES)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):  # Many servers just close. HTTP's framing shows a cut.
            return b""

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _RECORD_BYTES):  # A MemoryBIO never shrinks, so it gets a record at a time.
            await self._complete(self._tls.write, data[start : start + _RECORD_BYTES])
            await self._flush()

    def is_quiet(self) -> bool:
        return not self._incoming.pending and not self._tls.pending() and self._inner.is_quiet()

    def close(self) -> None:
        self._inner.close()

    async def _complete(self, operation: Callable[..., T], *arguments: Any) -> T:
        while True:
            with suppress(ssl.SSLWantReadError):
                return operation(*arguments)
            await self._flush()
            if data := await self._inner.read():
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._inner.write(self._outgoing.read())


async def tls_context() -> ssl.SSLContext:
    """The process's one context. Loading its authorities is slow, so that is done once, and off the loop."""
    return await once(_tls_context, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


def _tls_context(*cache_key: str | None) -> ssl.SSLContext:
    import httpx2  # So that every client of ours trusts the same authorities.

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise OSError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be used ({error})") from None


async def _connected(family: int, address: Any) -> socket.socket:
    opened = socket.socket(family, socket.SOCK_STREAM)
    try:
        if opened.fileno() >= _MANY_FILES:
            raise_open_file_limit()
        opened.setblocking(False)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with asyncio.timeout(CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(opened, address)
    except BaseException as error:
        opened.close()
        if isinstance(error, OSError) and error.errno:  # asyncio's own words are only "Connect call failed".
            raise OSError(error.errno, os.strerror(error.errno)) from None
        raise
    return opened


@cache
def raise_open_file_limit() -> None:
    """Lift the soft limit, often 256 or 1,024, to the hard one. There is a cap, since child processes inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))

"""One request, sent at most once, and its response."""

import zlib
from collections.abc import Mapping
from typing import Self

import h11

from counterfoil.net.address import Address
from counterfoil.net.connection import Connection
from counterfoil.net.pool import running_pool
from counterfoil.net.streams import CHUNK_BYTES


class NetworkError(Exception):
    """The exchange failed. The text may quote what the server sent, and never quotes the request."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause) or ("timed out" if isinstance(cause, TimeoutError) else type(cause).__name__))
        self.kind = type(cause).__name__


class Response:
    def __init__(self, head: h11.Response, connection: Connection) -> None:
        self.status = head.status_code
        self.headers = {name.decode(): value.decode(errors="replace") for name, value in head.headers}
        """By their names in lower case."""
        self._connection = connection
        compressed = self.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if compressed else None

    async def read(self) -> bytes:
        """The next piece of the body, which is empty only at its end. Raises `NetworkError` if it stops short."""
        try:
            if (inflater := self._inflater) is None:
                return await self._connection.read_body()
            piece = b"" if inflater.eof else inflater.decompress(inflater.unconsumed_tail, CHUNK_BYTES)
            while not piece and (data := await self._connection.read_body()):
                piece = b"" if inflater.eof else inflater.decompress(data, CHUNK_BYTES)
            return piece
        except (OSError, h11.RemoteProtocolError, zlib.error) as error:
            raise NetworkError(error) from None


class Exchange:
    """Leaving the `with` block closes the connection, unless the response was read to its end and it can be kept.

    However it ends, cancellation included, `begun` and `sent` say what the server may have.
    """

    def __init__(self, address: Address, *, keep_alive: bool) -> None:
        self.begun = False
        """Whether any of the request may have left."""
        self.sent = False
        """Whether all of it may have."""
        self._address = address
        self._pool = running_pool() if keep_alive else None
        self._connection: Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection is None:
            return
        if self._pool and self.sent and self._connection.recycle():
            self._pool.put(self._address.origin, self._connection)
        else:
            self._connection.stream.close()

    async def send(self, method: str, headers: Mapping[str, str | bytes], body: bytes | None) -> Response:
        """Returns once the response's head has come. Header names must be in lower case. Raises `NetworkError`."""
        origin, target = self._address
        unsent: OSError | None = None
        try:
            self._connection = connection = (self._pool and self._pool.take(origin)) or await Connection.open(origin)
            request = connection.encode(method, target, headers, body)
            self.begun = self.sent = True
            try:
                await connection.stream.write(request)
            except OSError as error:  # A server may refuse a request without reading it all, and still say why.
                self.sent, unsent = False, error
            del request  # The wait may be long, and this is a copy of the body.
            return Response(await connection.read_head(), connection)
        except h11.LocalProtocolError:  # Its text would quote the header.
            raise NetworkError(ValueError("one of the request's headers is not valid")) from None
        except (OSError, h11.RemoteProtocolError) as error:
            raise NetworkError(unsent or error) from None

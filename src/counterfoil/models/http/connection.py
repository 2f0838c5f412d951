"""One HTTP/1.1 connection, direct or through the environment's proxy, that another thread can cut.

It is `http.client`, because that shows its socket and knows exactly when a request has left. It never resends one.
"""

import base64
import select
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from counterfoil.kernel.loopback import may_use_proxy
from counterfoil.models.deadline import Deadline

_CONNECT_SECONDS = 10.0
_CHUNK_BYTES = 64 << 10
_PORTS = {"http": 80, "https": 443}


class NetworkError(Exception):
    """The network failed. `sent` is whether the whole request had left, so that the server may have acted on it."""

    def __init__(self, cause: object, *, sent: bool) -> None:
        self.cause = str(cause) or type(cause).__name__
        self.sent = sent


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"


class Address(NamedTuple):
    origin: Origin
    target: str


class Response:
    def __init__(self, incoming: HTTPResponse) -> None:
        self._incoming = incoming
        self.status = incoming.status
        self.headers = {name.lower(): value for name, value in incoming.headers.raw_items()}
        self.finished = False

    def chunks(self) -> Iterator[bytes]:
        """The body as it arrives. Raises `NetworkError` if it stops short of its stated end."""
        try:
            while chunk := self._incoming.read1(_CHUNK_BYTES):
                yield chunk
        except (OSError, HTTPException, ValueError) as error:
            raise NetworkError(error, sent=True) from None
        if self._incoming.length:
            raise NetworkError("the server closed the connection before the end of its reply", sent=True)
        self.finished = True

    def close(self) -> bool:
        """Whether its connection can carry another request."""
        self._incoming.close()
        return self.finished and not self._incoming.will_close


class Connection:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._socket: socket.socket | None = None
        self._prefix = ""
        self._headers: dict[str, str] = {}
        proxy = _proxy(origin)
        host, port = (proxy.hostname or "", proxy.port or 80) if proxy else origin[1:]
        if origin.scheme == "https":
            self._http: HTTPConnection = HTTPSConnection(host, port, context=_tls())
            if proxy:
                self._http.set_tunnel(origin.host, origin.port, _credentials(proxy))
        else:
            self._http = HTTPConnection(host, port)
            if proxy:
                self._prefix, self._headers = f"http://{origin.authority}", _credentials(proxy)

    def send(self, target: str, headers: dict[str, str], body: bytes | None, deadline: Deadline) -> Response:
        """POST `body`, or GET when there is none."""
        unsent: OSError | None = None
        try:
            self._open(deadline)
        except (OSError, HTTPException) as error:
            raise NetworkError(error, sent=False) from None
        if deadline.expired():  # Connecting cannot be interrupted, so look again after it.
            raise NetworkError("the call was abandoned", sent=False)
        try:
            self._http.request("GET" if body is None else "POST", self._prefix + target, body, headers | self._headers)
        except OSError as error:
            unsent = error  # A server may refuse a request without reading it all, and still have said why.
        try:
            return Response(self._final_response())
        except (OSError, HTTPException) as error:
            raise NetworkError(unsent or error, sent=unsent is None) from None

    def cut(self) -> None:
        if (held := self._socket) is not None:
            with suppress(OSError):
                # Not SSLSocket's method, which drops the TLS state under the thread that is using it.
                socket.socket.shutdown(held, socket.SHUT_RDWR)

    def close(self) -> None:
        """The next request opens another socket."""
        self._socket = None
        self._http.close()

    def _open(self, deadline: Deadline) -> None:
        if self._socket is not None and not _readable(self._socket):  # An idle socket has nothing to say but goodbye.
            return
        self.close()
        self._http.timeout = min(_CONNECT_SECONDS, deadline.seconds_left() + 0.05)
        self._http.connect()
        self._http.sock.settimeout(None)
        self._socket = self._http.sock

    def _final_response(self) -> HTTPResponse:
        incoming = self._http.getresponse()
        while 101 < incoming.status < 200:  # http.client passes over only 100 Continue.
            incoming.headers = None  # type: ignore[assignment]
            incoming.begin()
        return incoming


@lru_cache(maxsize=64)
def address_of(url: str) -> Address | None:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()  # The resolver raises on an empty or overlong label.
        origin = Origin(parts.scheme, host, _PORTS[parts.scheme] if parts.port is None else parts.port)
        target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?:@!$&'()*+,;=")
    except (ValueError, KeyError):
        return None
    usable = origin.scheme in _PORTS and origin.port and host and host.isprintable() and " " not in host
    return Address(origin, target) if usable else None


def _readable(idle: socket.socket) -> bool:
    poll = select.poll()
    poll.register(idle, select.POLLIN)
    return bool(poll.poll(0))


@cache
def _tls() -> ssl.SSLContext:
    import httpx2  # So that every client of ours trusts the same authorities.

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise NetworkError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be used ({error})", sent=False) from None


def _proxy(origin: Origin) -> SplitResult | None:
    if not may_use_proxy(origin.host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    written = proxies.get(origin.scheme) or proxies.get("all")
    if not written or proxy_bypass(origin.authority):
        return None
    url = written if "://" in written else f"http://{written}"
    if (address := address_of(url)) is None or address.origin.scheme != "http":
        raise NetworkError("the proxy in the environment must be written http://HOST:PORT", sent=False)
    return urlsplit(url)


def _credentials(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"proxy-authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}

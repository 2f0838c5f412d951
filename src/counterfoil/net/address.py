"""Where a request goes: its origin and target, and the proxy that the environment names for it."""

import base64
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from counterfoil.kernel.loopback import may_use_proxy
from counterfoil.net.offload import preload

_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(f":{_PORTS[self.scheme]}")


class Address(NamedTuple):
    origin: Origin
    target: str


class Proxy(NamedTuple):
    origin: Origin
    headers: dict[str, str]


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


async def proxy_for(origin: Origin) -> Proxy | None:
    """Raises `OSError` if the environment names one that cannot be used."""
    if not may_use_proxy(origin.host):
        return None
    await preload("urllib.request")
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    written = proxies.get(origin.scheme) or proxies.get("all")
    if not written or proxy_bypass(origin.authority):
        return None
    url = written if "://" in written else f"http://{written}"
    if (address := address_of(url)) is None:
        raise OSError("the proxy in the environment must be written http://HOST:PORT or https://HOST:PORT")
    parts = urlsplit(url)
    if parts.username is None:
        return Proxy(address.origin, {})
    credentials = basic_credentials(unquote(parts.username), unquote(parts.password or ""))
    return Proxy(address.origin, {"proxy-authorization": credentials})


def basic_credentials(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()

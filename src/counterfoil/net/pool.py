"""Keeps an event loop's idle connections for a few seconds. One that is in use is not tracked at all."""

import asyncio
import time
import weakref
from collections import defaultdict, deque
from contextvars import Context

from counterfoil.net.address import Origin
from counterfoil.net.connection import Connection

_IDLE_SECONDS = 4.0
"""Common servers close a connection after 5 idle seconds. A request that crosses the close looks like a lost one."""


class Pool:
    def __init__(self) -> None:
        self._idle: dict[Origin, deque[tuple[Connection, float]]] = defaultdict(deque)
        self._sweep_is_due = False

    def take(self, origin: Origin) -> Connection | None:
        """The most recently used connection that the server has not closed."""
        idle = self._idle.get(origin)
        while idle:
            connection, expiry = idle.pop()
            if time.monotonic() < expiry and connection.stream.is_quiet():
                return connection
            connection.stream.close()
        return None

    def put(self, origin: Origin, connection: Connection) -> None:
        self._idle[origin].append((connection, time.monotonic() + _IDLE_SECONDS))
        self._sweep_later()

    def close_expired(self, now: float) -> None:
        for origin, idle in list(self._idle.items()):
            while idle and idle[0][1] <= now:
                idle.popleft()[0].stream.close()
            if not idle:
                del self._idle[origin]

    def _sweep_later(self) -> None:
        if self._idle and not self._sweep_is_due:
            self._sweep_is_due = True
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._sweep, context=Context())

    def _sweep(self) -> None:
        self._sweep_is_due = False
        self.close_expired(time.monotonic())
        self._sweep_later()


_pools: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Pool] = weakref.WeakKeyDictionary()


def running_pool() -> Pool:
    """The running loop's pool. A forked child has another loop, and so never uses its parent's connections."""
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        pool = _pools[loop] = Pool()
        weakref.finalize(loop, pool.close_expired, float("inf")).atexit = False
    return pool

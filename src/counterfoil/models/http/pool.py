"""Keeps connections alive between calls, and lends each to one exchange at a time.

A socket's time-out applies to each read, and not to a whole reply. So a watchdog thread cuts the connection of an
exchange whose deadline has expired. That also tells the server to stop generating.
"""

import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.models.deadline import Deadline
from counterfoil.models.http.connection import Address, Connection, Origin, Response

_WATCH_SECONDS = 0.05
_IDLE_SECONDS = 4.0
"""Common servers close a connection after 5 idle seconds. A request that crosses the close looks like a lost one."""


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Origin, deque[tuple[Connection, float]]] = defaultdict(deque)
        self._lent: dict[Connection, Deadline] = {}
        self._watched = False

    def lend(self, origin: Origin, deadline: Deadline) -> Connection:
        with self._lock:
            idle = self._idle[origin].pop()[0] if self._idle[origin] else None
        connection = idle or Connection(origin)
        with self._lock:
            self._lent[connection] = deadline
            if not self._watched:
                threading.Thread(target=self._watch, name="counterfoil-model-watchdog", daemon=True).start()
                self._watched = True
        return connection

    def take_back(self, origin: Origin, connection: Connection, *, reusable: bool) -> None:
        with self._lock:
            self._lent.pop(connection, None)
            if reusable:
                self._idle[origin].append((connection, time.monotonic()))
            else:
                connection.close()

    def _watch(self) -> None:
        """Cut what is overdue and close what is idle, until no connection is left."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                for connection, deadline in self._lent.items():
                    if deadline.expired():
                        connection.cut()
                for idle in self._idle.values():
                    while idle and time.monotonic() - idle[0][1] > _IDLE_SECONDS:
                        idle.popleft()[0].close()
                if not self._lent and not any(self._idle.values()):
                    self._watched = False
                    return


_POOL = _Pool()
os.register_at_fork(after_in_child=_POOL.reset)


@contextmanager
def exchange(address: Address, headers: dict[str, str], body: bytes | None, deadline: Deadline) -> Iterator[Response]:
    """POST `body`, or GET when there is none, exactly once. Raises `Broken`, also while the response is read."""
    connection, response = _POOL.lend(address.origin, deadline), None
    try:
        yield (response := connection.send(address.target, headers, body, deadline))
    finally:
        _POOL.take_back(address.origin, connection, reusable=response is not None and response.close())

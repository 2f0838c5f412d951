"""The signal that tells drivers to stop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Shutdown:
    """Drivers begin no more steps, wait for those under way, and requeue their runs. Any thread may issue it."""

    def __init__(self) -> None:
        self.deadline: float | None = None
        self.interrupted = False
        """It came from Ctrl-C, so runs are held, and steps that change nothing are given up at once."""
        self._listeners: set[Callable[[], None]] = set()

    def issue(self, grace: float, *, interrupted: bool = False) -> None:
        """A step that outlasts `grace` seconds is given up, as if its process had died."""
        self.interrupted |= interrupted
        self.deadline = min(time.monotonic() + grace, self.deadline or float("inf"))
        for wake in self._listeners.copy():
            wake()

    @property
    def issued(self) -> bool:
        return self.deadline is not None

    @property
    def overdue(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    @contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        self._listeners.add(wake)
        try:
            yield
        finally:
            self._listeners.discard(wake)

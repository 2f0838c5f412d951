"""Bounds what one process does at once. Past a bound, work queues."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.kernel.shutdown import Shutdown

MAX_RUNS = 5_000
"""Runs that a process drives for the calls that wait for them. A worker has its own `concurrency`."""
MAX_RUNS_ON_THREADS = 48
"""Runs that have a `def` tool, a check or a hook under way. A thread that has timed out no longer counts."""


class Capacity:
    def __init__(self) -> None:
        self.runs = asyncio.Semaphore(MAX_RUNS)
        self.threads = asyncio.Semaphore(MAX_RUNS_ON_THREADS)
        self._waits: dict[object, Shutdown] = {}
        self._changed = threading.Condition()

    @contextmanager
    def in_use(self, shutdown: Shutdown) -> Iterator[None]:
        """For as long as a call waits for a run, so that closing the project can end the wait."""
        self._waits[key := object()] = shutdown
        try:
            yield
        finally:
            with self._changed:
                del self._waits[key]
                self._changed.notify_all()

    def close(self, grace: float, patience: float) -> None:
        """Hand back the runs that are still being driven, once their steps have ended or `grace` has passed."""
        with self._changed:
            for shutdown in list(self._waits.values()):
                shutdown.issue(grace)
            self._changed.wait_for(lambda: not self._waits, grace + patience)

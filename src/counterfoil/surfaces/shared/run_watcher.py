"""Wakes the waiters of a run when it stops. One query serves them all, so each can poll seldom."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeAlias

PAUSE_SECONDS = 0.1

Stops: TypeAlias = Callable[[Collection[str]], Mapping[str, object]]
"""Of these runs, those that have ended or need a person, each with a value that changes when the run does."""


@dataclass(eq=False)
class Watch:
    """One waiter's. It is woken once for each stop, on another thread, so `wake` must not wait."""

    wake: Callable[[], object]
    last_seen: object = None


class RunWatcher:
    """Only wakes waiters. Each then reads the run with its own credential."""

    def __init__(self, stops: Stops | None) -> None:
        """With no `stops`, as when the store is another server's, nobody is woken."""
        self._stops = stops
        self._lock = threading.Lock()
        self._watches: dict[Watch, str] = {}
        self._polling = False

    @contextmanager
    def watching(self, run: str, watch: Watch) -> Iterator[None]:
        with self._lock:
            self._watches[watch] = run
            if self._stops and not self._polling:
                self._polling = True
                threading.Thread(
                    target=self._poll, args=(self._stops,), name="counterfoil-lookout", daemon=True
                ).start()
        try:
            yield
        finally:
            with self._lock:
                del self._watches[watch]

    def _poll(self, stops: Stops) -> None:
        while runs := self._sleep_and_list():
            with suppress(Exception):  # Whatever is wrong with the store, each waiter's own look will report it.
                self._notify(stops(runs))

    def _sleep_and_list(self) -> set[str]:
        time.sleep(PAUSE_SECONDS)
        with self._lock:
            self._polling = bool(self._watches)
            return set(self._watches.values())

    def _notify(self, stopped: Mapping[str, object]) -> None:
        with self._lock:
            for watch, run in self._watches.items():
                if stopped.get(run, watch.last_seen) != watch.last_seen:
                    watch.last_seen = stopped[run]
                    watch.wake()

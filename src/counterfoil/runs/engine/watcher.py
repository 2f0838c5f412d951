"""One thread that watches the store for all of a process's runs, and renews all its leases with one statement.

It looks when the store announces a change, and otherwise so seldom that looking takes 0.5% of a core.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import bindparam, select

from counterfoil.journal.tables import chains
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import live_output, runs
from counterfoil.store.committer import Committer
from counterfoil.store.prepared_statements import PreparedIn
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Store, Tx

TICK_SECONDS = 0.05
QUICKEST_POLL_SECONDS = 0.1
SLOWEST_POLL_SECONDS = 2.0
LONGEST_DELAY_SECONDS = 0.4
"""Between an announcement and the look that follows it, however many runs there are to look at."""
LINGER_SECONDS = 2.0

_LOOK = PreparedIn(
    select(runs.c.id, runs.c.state, runs.c.due_at, runs.c.holder, chains.c.length)
    .add_columns(live_output.c.followed_until, live_output.c.version)
    .join(chains, chains.c.id == runs.c.id)
    .outerjoin(live_output, live_output.c.run == runs.c.id),
    runs.c.id,
)
_OF_RUNS = runs.c.id.in_(bindparam("runs", expanding=True))
# A row that someone has locked is passed over, so that a renewal neither waits nor deadlocks.
_HELD = (
    select(runs.c.id)
    .where(_OF_RUNS, runs.c.state == State.RUNNING.value, runs.c.holder.in_(bindparam("holders", expanding=True)))
    .with_for_update(skip_locked=True, key_share=True)
)
_RENEW = runs.update().where(runs.c.id.in_(_HELD)).values(due_at=bindparam("until")).returning(runs.c.id)


@dataclass(eq=False)
class Watch:
    runs: Collection[str]
    see: Callable[[Tx, Any], None]
    """Is given each run's row of `_LOOK` at every look. It must not wait."""


@dataclass(eq=False)
class Renewal:
    run: str
    holder: str
    duration: timedelta
    missed: Callable[[], None]
    """Is told if the lease was not renewed, so that its driver can find out why."""


class Watcher:
    def __init__(self, store: Store, committer: Committer) -> None:
        self._store = store
        self._committer = committer
        self._lock = threading.Lock()
        self._watches: set[Watch] = set()
        self._renewals: dict[Renewal, float] = {}
        """With when each was last renewed."""
        self._listeners: set[Callable[[], None]] = set()
        self._thread: threading.Thread | None = None
        self._nudged = threading.Event()
        self._closed = False

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        self._add(partial(self._watches.add, watch))
        try:
            yield
        finally:
            self._watches.discard(watch)

    @contextmanager
    def renewing(self, renewal: Renewal) -> Iterator[None]:
        self._add(partial(self._renewals.__setitem__, renewal, time.monotonic()))
        try:
            yield
        finally:
            with self._lock:
                del self._renewals[renewal]

    @contextmanager
    def listening(self, announced: Callable[[], None]) -> Iterator[None]:
        """`announced` is called whenever the store may have new work. It must not wait."""
        self._add(partial(self._listeners.add, announced))
        try:
            yield
        finally:
            self._listeners.discard(announced)

    def nudge(self) -> None:
        """Say that this process has changed a run, which the store need not announce."""
        if self._watches:
            self._nudged.set()

    def close(self) -> None:
        self._closed = True
        self._nudged.set()
        if thread := self._thread:
            thread.join(LONGEST_DELAY_SECONDS)

    def _add(self, add: Callable[[], None]) -> None:
        with self._lock:
            add()
            if self._thread is None or not self._thread.is_alive():
                self._closed = False
                self._thread = threading.Thread(target=self._run, name="counterfoil-watcher", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        self._nudged.wait(TICK_SECONDS)  # A short run is over by then, and needs no connection of ours.
        while self._is_wanted():
            try:
                with self._store.backend.listening() as announced:
                    self._follow(announced)
            except Exception:  # Whatever is wrong with the store, each driver's own commit will report it.
                time.sleep(LONGEST_DELAY_SECONDS)

    def _is_wanted(self) -> bool:
        with self._lock:
            if self._closed or not (self._watches or self._listeners):
                self._thread = None
            return self._thread is not None

    def _follow(self, announced: Callable[[], bool]) -> None:
        looked_at = busy_at = time.monotonic()
        cost, changed = 0.0, True
        while not self._closed and (now := time.monotonic()) < busy_at + LINGER_SECONDS:
            if announced():
                changed = True
                for listener in self._listeners.copy():
                    listener()
            poll = min(max(200 * cost, QUICKEST_POLL_SECONDS), SLOWEST_POLL_SECONDS)
            if now >= looked_at + (min(20 * cost, LONGEST_DELAY_SECONDS) if changed else poll):
                began = time.thread_time()
                self._look()
                self._renew_if_due()
                looked_at, cost, changed = now, time.thread_time() - began, False
            if self._watches or self._listeners:
                busy_at = time.monotonic()
            if self._nudged.wait(TICK_SECONDS):
                self._nudged.clear()
                changed = True

    def _look(self) -> None:
        if not (watches := self._watches.copy()):
            return
        with suppress(Exception), self._store.read() as tx:
            rows = self._rows(tx, watches)
            for watch in watches:
                for run in rows.keys() & watch.runs:
                    with suppress(Exception):  # Its owner also looks for itself, and will then meet the same error.
                        watch.see(tx, rows[run])

    def _rows(self, tx: Tx, watches: set[Watch]) -> dict[str, Any]:
        return {row.id: row for row in tx.run_in(_LOOK, (run for watch in watches for run in watch.runs))}

    def _renew_if_due(self) -> None:
        now = time.monotonic()
        with self._lock:
            if not any(now - at >= each.duration.total_seconds() / 3 for each, at in self._renewals.items()):
                return
            due = list(self._renewals)
            self._renewals.update(dict.fromkeys(due, now))

        def report(done: Any) -> None:
            renewed = () if done.exception() else done.result()
            for each in due:
                if each.run not in renewed:
                    each.missed()

        self._committer.submit(partial(_renew, due), urgent=True).add_done_callback(report)


def _renew(due: list[Renewal], tx: Tx) -> set[str]:
    until, renewed = tx.now + max(each.duration for each in due), set[str]()
    for batch in batches(due):
        values = {"runs": [each.run for each in batch], "holders": [each.holder for each in batch], "until": until}
        renewed.update(tx.execute(_RENEW, values).scalars())
    return renewed

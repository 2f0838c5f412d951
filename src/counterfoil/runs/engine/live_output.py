"""What a run says between commits: the model's text so far, and its tools' progress. None of it is on the record.

It is kept in memory, where a reader takes what it lacks, so no reader can slow a run. Only while a reader in another
process follows a run is it also copied to the store, a few times a second and for all runs in one commit.
"""

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import bindparam, select

from counterfoil.kernel import jsontext
from counterfoil.kernel.event_loop import ENGINE
from counterfoil.runs.storage.tables import live_output
from counterfoil.store.committer import Committer
from counterfoil.store.prepared_statements import Prepared
from counterfoil.store.transactions import Tx

COPY_SECONDS = 0.1
KEEP_SECONDS = 10.0
"""How long progress outlasts its driver, for a reader who is a moment behind."""
FOLLOW_FOR = timedelta(seconds=90)
MAX_NOTES = 100
MAX_NOTE_CHARACTERS = 1000

_ROW = Prepared(select(live_output).where(live_output.c.run == bindparam("of")))
_COPY = Prepared(
    live_output.update().where(live_output.c.run == bindparam("of")).values(version=live_output.c.version + 1)
)


class Note(NamedTuple):
    """One line of a tool's progress."""

    number: int
    after: int
    """The entry that it follows."""
    call: str
    text: str


class Said(NamedTuple):
    request: int = 0
    text: str = ""
    """The reply to that model request, so far."""
    notes: tuple[Note, ...] = ()


@dataclass(eq=False)
class LiveRun:
    """One driver's output. Any thread may add to it."""

    run: str
    changed: Callable[["LiveRun"], None]
    followed: bool = False
    ended: bool = False
    _reply: tuple[int, list[str]] = (0, [])
    _notes: deque[Note] = field(default_factory=lambda: deque(maxlen=MAX_NOTES))

    def add_text(self, request: int, text: str) -> None:
        if self._reply[0] != request:
            self._reply = request, []
        self._reply[1].append(text)
        self.changed(self)

    def add_note(self, after: int, call: str, text: str) -> None:
        self._notes.append(Note(time.time_ns(), after, call, jsontext.well_formed(text[:MAX_NOTE_CHARACTERS])))
        self.changed(self)

    def set_followed(self, followed: bool, *, copied: bool) -> None:
        self.followed = followed
        if followed and not copied:
            self.changed(self)

    def said(self) -> Said:
        request, pieces = self._reply
        return Said(request, "".join(pieces), tuple(self._notes.copy()))


class LiveOutput:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._driven: dict[str, LiveRun] = {}
        self._ended: dict[str, tuple[Note, ...]] = {}
        self._readers: dict[str, set[Callable[[], None]]] = defaultdict(set)
        self._uncopied: set[LiveRun] = set()
        self._lock = threading.Lock()

    @property
    def readers(self) -> int:
        return len(self._readers)

    def begin(self, run: str) -> LiveRun:
        return LiveRun(run, self._changed)

    def taken(self, live: LiveRun) -> None:
        """Only the driver that gets the run is read. One that lost the race for it must not hide the winner."""
        with self._lock:
            if not live.ended:
                self._driven[live.run] = live

    def end(self, live: LiveRun) -> None:
        with self._lock:
            live.ended = True
            if self._driven.get(live.run) is live:
                if notes := live.said().notes:
                    self._ended[live.run] = notes
                    ENGINE.get().call_later(KEEP_SECONDS, self._ended.pop, live.run, None)
                del self._driven[live.run]
        self.wake(live.run)

    def wake(self, run: str) -> None:
        for wake in list(self._readers.get(run, ())):
            wake()

    @contextmanager
    def reading(self, run: str, wake: Callable[[], None]) -> Iterator[None]:
        self._readers[run].add(wake)
        try:
            yield
        finally:
            self._readers[run].discard(wake)
            if not self._readers[run]:
                del self._readers[run]

    def read(self, tx: Tx, run: str, *, running: bool) -> Said:
        """If another process is driving the run, this also asks it for copies from now on."""
        if live := self._driven.get(run):
            return live.said()
        if not running:
            return Said(notes=self._ended.get(run, ()))
        row = next(iter(tx.run(_ROW, {"of": run})), None)
        if row is None or row.followed_until < tx.now + FOLLOW_FOR / 2:
            self._committer.submit(lambda own: _follow(own, tx.caller.tenant, run))
        if row is None or row.content is None:
            return Said()
        request, text, notes = json.loads(row.content)
        return Said(request, text, tuple(map(Note._make, notes)))

    def _changed(self, live: LiveRun) -> None:
        self.wake(live.run)
        if live.followed:
            with self._lock:
                if not self._uncopied:
                    loop = ENGINE.get()
                    loop.call_soon_threadsafe(loop.call_later, COPY_SECONDS, self._copy)
                self._uncopied.add(live)

    def _copy(self) -> None:
        with self._lock:
            changed, self._uncopied = self._uncopied, set()

        def write(tx: Tx) -> None:
            for live in sorted(changed, key=lambda live: live.run):
                tx.run(_COPY, {"of": live.run, "content": jsontext.encode(live.said())})
            tx.announce()

        self._committer.submit(write)  # If it fails, the reader gets the text when the reply is committed.


def _follow(tx: Tx, tenant: str, run: str) -> None:
    until = {"followed_until": tx.now + FOLLOW_FOR}
    row = tx.insert(live_output).values(run=run, tenant=tenant, version=0, **until)
    tx.execute(row.on_conflict_do_update(index_elements=["run"], set_=until))
    tx.announce()

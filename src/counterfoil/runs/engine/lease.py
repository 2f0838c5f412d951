"""The right to drive a run, and the fenced commits that are made under it."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Row, select

from counterfoil.journal.chains import chain_row
from counterfoil.kernel.errors import Corrupt, Error
from counterfoil.kernel.progress import Notice, Observer, unobserved
from counterfoil.project.folder import Folder
from counterfoil.runs.engine import process_lock, quarantine
from counterfoil.runs.engine.process_lock import Holder
from counterfoil.runs.engine.progress import notices
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.state.entries import RunTaken
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.runs.storage.writer import Known, Pen, edit_run
from counterfoil.store.transactions import Tx


class Replaced(Exception):
    """The run is not, or is no longer, this driver's. It records nothing more."""


def may_take(tx: Tx, folder: Folder, row: Row[*tuple[Any, ...]]) -> bool:
    """A holder that is dead on this host is replaced at once, and any other when its lease lapses."""
    if State(row.state).final:
        return False
    if row.state == State.QUEUED or (row.due_at is not None and row.due_at <= tx.now):
        return True
    return bool(row.state == State.RUNNING and process_lock.liveness(folder, row.holder) == "gone")


class Lease:
    """Taken by its first commit, and renewed by later ones. Any thread of the driver may commit."""

    def __init__(self, runtime: Runtime, run_id: str, observe: Observer) -> None:
        self.runtime = runtime
        self.run_id = run_id
        self.observe = observe
        self.length: timedelta = runtime.folder.settings().workers.lease
        self._witness = runtime.witness()
        self.holder = Holder(runtime.folder)
        self._epoch: int | None = None
        self._known: Known | None = None
        self._renewed = -math.inf
        self._renew_at = datetime.min.replace(tzinfo=UTC)
        """By the database's clock, which runs on while this machine sleeps."""
        self._committing = threading.Lock()

    @contextmanager
    def commit(self) -> Iterator[Pen]:
        """Raises `Replaced` unless the run is still ours. A run that is found to be damaged is held."""
        try:
            with self._commit() as pen:
                yield pen
        except Corrupt as error:
            quarantine.hold(self.runtime, self.run_id, error)
            raise Replaced from error

    @contextmanager
    def _commit(self) -> Iterator[Pen]:
        with self._committing:
            known, self._known = self._known, None  # A commit that fails leaves us to read the run afresh.
            with self.runtime.store.write() as tx, edit_run(tx, self.runtime.keys, self.run_id, known) as pen:
                self._fence(pen)
                yield pen
                if self._renewal_due() or (pen.added and tx.now >= self._renew_at):
                    pen.lease = self.length
                lines = [] if self.observe is unobserved else notices(pen.run, pen.contents, pen.added)
            self._known = pen.known
            self._witness.saw(pen)
            if pen.lease:
                self._renewed, self._renew_at = time.monotonic(), tx.now + self.length / 3
        for line in lines:
            self.observe(Notice(line))

    def needs_commit(self) -> bool:
        """Whether the lease is due for renewal, or someone else has added to the run."""
        known = self._known
        if known is None or self._renewal_due():
            return True
        try:
            with self.runtime.store.read() as tx:
                return bool(chain_row(tx, self.run_id).head != known.hash)
        except Error:
            return True  # Whatever is wrong with the store, a commit will wait it out or report it.

    def release(self) -> None:
        """Let go of the lock, and remove the files of holders that no unsettled call may still be with."""
        run = self._known.run if self._known else None
        if self._epoch is None:
            process_lock.forget(self.runtime.folder, self.holder.token)
        elif run is not None and run.state is not State.RUNNING:
            needed = {call.holder for call in run.open_calls if call.stage in ("running", "unknown")}
            for token in set(run.holders) - needed:
                process_lock.forget(self.runtime.folder, token)
        self.holder.release()
        self._witness.end()

    def _fence(self, pen: Pen) -> None:
        if pen.run.holders[-1:] == [self.holder.token]:
            if pen.chain.epoch != self._epoch or pen.run.state.final:
                raise Replaced
            return
        if self.holder.token in pen.run.holders:
            raise Replaced
        row = pen.tx.execute(select(runs).where(runs.c.id == self.run_id)).one()
        if not may_take(pen.tx, self.runtime.folder, row):
            raise Replaced
        self._epoch = pen.chain.epoch = pen.run.epoch + 1
        pen.add(RunTaken(epoch=self._epoch, holder=self.holder.token))

    def _renewal_due(self) -> bool:
        return time.monotonic() - self._renewed >= self.length.total_seconds() / 3

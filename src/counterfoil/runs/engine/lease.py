"""The lease that lets one process execute a run, and the commits that are fenced by it."""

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
from counterfoil.runs.engine.kinds import RunContext
from counterfoil.runs.engine.process_lock import ProcessLock
from counterfoil.runs.engine.progress import notices
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.state.entries import RunTaken
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.runs.storage.writer import RunSnapshot, RunWriter, edit_run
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
        self._tracer = runtime.tracer()
        self.holder = ProcessLock(runtime.folder)
        self.context = RunContext(runtime.folder, runtime.store, runtime.keys, runtime.toolbox, self.commit)
        self._epoch: int | None = None
        self._snapshot: RunSnapshot | None = None
        self._renewed = -math.inf
        self._renew_at = datetime.min.replace(tzinfo=UTC)
        """By the database's clock, which runs on while this machine sleeps."""
        self._committing = threading.Lock()

    @contextmanager
    def commit(self) -> Iterator[RunWriter]:
        """Raises `Replaced` unless the run is still ours. A run that is found to be damaged is held."""
        try:
            with self._commit() as writer:
                yield writer
        except Corrupt as error:
            quarantine.hold(self.runtime, self.run_id, error)
            raise Replaced from error

    @contextmanager
    def _commit(self) -> Iterator[RunWriter]:
        with self._committing:
            snapshot, self._snapshot = self._snapshot, None  # A commit that fails leaves us to read the run afresh.
            with self.runtime.store.write() as tx, edit_run(tx, self.runtime.keys, self.run_id, snapshot) as writer:
                self._fence(writer)
                yield writer
                if self._renewal_due() or (writer.added and tx.now >= self._renew_at):
                    writer.lease = self.length
                lines = [] if self.observe is unobserved else notices(writer.run, writer.contents, writer.added)
            self._snapshot = writer.snapshot
            self._tracer.saw(writer)
            if writer.lease:
                self._renewed, self._renew_at = time.monotonic(), tx.now + self.length / 3
        for line in lines:
            self.observe(Notice(line))

    def needs_commit(self) -> bool:
        """Whether the lease is due for renewal, or someone else has added to the run."""
        snapshot = self._snapshot
        if snapshot is None or self._renewal_due():
            return True
        try:
            with self.runtime.store.read() as tx:
                return bool(chain_row(tx, self.run_id).head != snapshot.hash)
        except Error:
            return True  # Whatever is wrong with the store, a commit will wait it out or report it.

    def release(self) -> None:
        """Let go of the lock, and remove the files of holders that no unsettled call may still be with."""
        run = self._snapshot.run if self._snapshot else None
        if self._epoch is None:
            process_lock.forget(self.runtime.folder, self.holder.token)
        elif run is not None and run.state is not State.RUNNING:
            needed = {call.holder for call in run.open_calls if call.stage in ("running", "unknown")}
            for token in set(run.holders) - needed:
                process_lock.forget(self.runtime.folder, token)
        self.holder.release()
        self._tracer.end()

    def _fence(self, writer: RunWriter) -> None:
        if writer.run.holders[-1:] == [self.holder.token]:
            if writer.chain.epoch != self._epoch or writer.run.state.final:
                raise Replaced
            return
        if self.holder.token in writer.run.holders:
            raise Replaced
        row = writer.tx.execute(select(runs).where(runs.c.id == self.run_id)).one()
        if not may_take(writer.tx, self.runtime.folder, row):
            raise Replaced
        self._epoch = writer.chain.epoch = writer.run.epoch + 1
        writer.add(RunTaken(epoch=self._epoch, holder=self.holder.token))

    def _renewal_due(self) -> bool:
        return time.monotonic() - self._renewed >= self.length.total_seconds() / 3

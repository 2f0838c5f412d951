"""The lease that lets one process execute a run, and the commits that are fenced by it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from sqlalchemy import Row

from counterfoil.kernel.errors import Corrupt
from counterfoil.kernel.event_loop import blocking
from counterfoil.kernel.progress import Notice, Observer, unobserved
from counterfoil.project.folder import Folder
from counterfoil.runs.engine import process_lock, quarantine
from counterfoil.runs.engine.admission import Admission
from counterfoil.runs.engine.kinds import RunContext
from counterfoil.runs.engine.progress import notices
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.state.entries import RunTaken
from counterfoil.runs.state.fold import Run
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.run_tree import run_row
from counterfoil.runs.storage.writer import RunSnapshot, RunWriter, edit_run
from counterfoil.store.transactions import Tx

T = TypeVar("T")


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
    """Taken by its first commit, and renewed by later ones and by the watcher. A run's steps may commit too."""

    def __init__(self, runtime: Runtime, run_id: str, observe: Observer) -> None:
        self.runtime = runtime
        self.run_id = run_id
        self.observe = observe
        self.duration: timedelta = runtime.folder.settings().workers.lease
        self._tracer = runtime.tracer()
        self.holder = runtime.process_lock.holder()
        self.context = RunContext(runtime.folder, runtime.store, runtime.keys, runtime.toolbox, self.commit_blocking)
        self.live = runtime.live_output.begin(run_id)
        self.length = 0
        """Of the run's chain, after our last commit."""
        self._epoch: int | None = None
        self._snapshot: deque[RunSnapshot] = deque(maxlen=1)
        """A commit takes it, and puts it back if it succeeds. One that finds none reads the run afresh."""
        self._renew_at = datetime.min.replace(tzinfo=UTC)
        """By the database's clock, which runs on while this machine sleeps."""

    @property
    def run(self) -> Run | None:
        """As of our last commit, unless that failed."""
        return self._snapshot[0].run if self._snapshot else None

    def start_from(self, snapshot: RunSnapshot) -> None:
        """Spare the first commit from reading what `read_trusted` has read."""
        self._snapshot.append(snapshot)

    async def commit(self, change: Callable[[RunWriter], T], admission: Admission | None = None) -> T:
        """Raises `Replaced` unless the run is still ours. With an `admission`, the same commit first accepts it."""

        def work(tx: Tx) -> tuple[T, _Commit]:
            if admission:
                self._snapshot.append(admission.write(tx))
            with self._editing(tx, fresh=admission is not None) as commit:
                return change(commit.writer), commit

        committed = self.runtime.committer.submit(work, admission.caller if admission else None)
        try:
            result, commit = await asyncio.wrap_future(committed)
        except Corrupt as error:
            if admission:
                raise
            await blocking(quarantine.hold, self.runtime, self.run_id, error)
            raise Replaced from error
        self._committed(commit)
        return result

    @contextmanager
    def commit_blocking(self) -> Iterator[RunWriter]:
        """The same for a step that has a thread."""
        try:
            with self.runtime.store.write() as tx, self._editing(tx) as commit:
                yield commit.writer
        except Corrupt as error:
            quarantine.hold(self.runtime, self.run_id, error)
            raise Replaced from error
        self._committed(commit)

    def release(self) -> None:
        """Let go of the holder. It leaves word that it has ended if the run, or an unsettled call, is still with it."""
        run = self.run
        if self._epoch is None:
            self.holder.needed = False
        elif run is not None and run.state is not State.RUNNING:
            unsettled = (call for call in run.open_calls if call.stage in ("running", "unknown"))
            self.holder.needed = any(call.holder == self.holder.token for call in unsettled)
        self.holder.release()
        self.runtime.live_output.end(self.live)
        self._tracer.end()
        self._snapshot.clear()  # A driver's parts refer to each other, so this would wait for a full collection.

    @contextmanager
    def _editing(self, tx: Tx, *, fresh: bool = False) -> Iterator["_Commit"]:
        snapshot = None
        with suppress(IndexError):
            snapshot = self._snapshot.pop()
        with edit_run(tx, self.runtime.keys, self.run_id, snapshot) as writer:
            self._fence(writer, fresh)
            commit = _Commit(writer)
            yield commit
            if tx.now >= self._renew_at:
                writer.lease = self.duration
            if self.observe is not unobserved:
                commit.notices = notices(writer.run, writer.contents, writer.added)

    def _committed(self, commit: "_Commit") -> None:
        writer = commit.writer
        self._tracer.saw(writer)
        self.length = max(self.length, writer.snapshot.length)
        if writer.lease:
            self._renew_at = writer.tx.now + self.duration / 3
        self._snapshot.append(writer.snapshot)
        self.runtime.live_output.wake(self.run_id)
        for line in commit.notices:
            self.observe(Notice(line))

    def _fence(self, writer: RunWriter, fresh: bool) -> None:
        if writer.run.holders[-1:] == [self.holder.token]:
            if writer.chain.epoch != self._epoch or writer.run.state.final:
                raise Replaced
            return
        if self.holder.token in writer.run.holders:
            raise Replaced
        if not (fresh or may_take(writer.tx, self.runtime.folder, run_row(writer.tx, self.run_id))):
            raise Replaced
        self.runtime.live_output.taken(self.live)
        self._epoch = writer.chain.epoch = writer.run.epoch + 1
        writer.add(RunTaken(epoch=self._epoch, holder=self.holder.token))


@dataclass
class _Commit:
    writer: RunWriter
    notices: Sequence[str] = ()

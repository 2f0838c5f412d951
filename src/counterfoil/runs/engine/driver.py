"""The loop that executes a run: record what the last steps found, decide the next, commit both, and start them."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from counterfoil.kernel.errors import Corrupt, Error, Invalid, Unavailable
from counterfoil.kernel.progress import Observer
from counterfoil.runs.conversation.history import add_results
from counterfoil.runs.engine import child_runs, finish
from counterfoil.runs.engine.kinds import Kind
from counterfoil.runs.engine.lease import Lease, Replaced
from counterfoil.runs.engine.model_turn import ModelTurns
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.steps import MODEL, Step, StepPool, Stop
from counterfoil.runs.engine.tool_scheduler import ToolScheduler
from counterfoil.runs.state.ledger import OverLimit
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.contents import ContentErased
from counterfoil.runs.storage.writer import RunSnapshot, RunWriter

POLL_SECONDS = 0.5
INTERRUPT_GRACE_SECONDS = 2.0
DATABASE_RETRY_SECONDS = 60.0


@dataclass
class Shutdown:
    """Tells drivers to stop. They begin no more steps, wait for those under way, and requeue their runs."""

    deadline: float | None = None

    def issue(self, grace: float) -> None:
        """A step that outlasts `grace` seconds is given up, as if its process had died."""
        self.deadline = min(time.monotonic() + grace, self.deadline or float("inf"))

    @property
    def issued(self) -> bool:
        return self.deadline is not None

    @property
    def overdue(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline


def drive(runtime: Runtime, run_id: str, observe: Observer, shutdown: Shutdown | None = None) -> None:
    """Take a run, if it can be taken, and carry it on until it stops or another driver replaces this one.

    If this process lacks something that the run needs, such as a key, the run goes back to the queue and the error
    is raised. On Ctrl-C the run is held.
    """
    lease = Lease(runtime, run_id, observe)
    driver = _Driver(lease, shutdown or Shutdown())
    try:
        with suppress(Replaced):
            driver.go()
    except KeyboardInterrupt:
        with suppress(Replaced):
            driver.interrupt()
        raise
    finally:
        driver.close()
        lease.release()


class _Driver:
    def __init__(self, lease: Lease, shutdown: Shutdown) -> None:
        self.lease = lease
        self.shutdown = shutdown
        self.locked_at = 0.0
        self.pool = StepPool(lease.holder)
        self._kind: Kind | None = None
        self.tool_scheduler = ToolScheduler(lease, self.pool, self.kind)
        self.model_turns = ModelTurns(lease, self.pool, self.tool_scheduler.preflight_at_once)

    def kind(self, snapshot: RunSnapshot) -> Kind:
        self._kind = self._kind or self.lease.runtime.kinds(snapshot.run.accepted.run_kind, self.lease.context)
        return self._kind

    def close(self) -> None:
        self.pool.close()
        if self._kind:
            self._kind.close()

    def go(self) -> None:
        while True:
            decided = self._commit_with_retry()
            if isinstance(decided, Stop):
                if decided.state is State.QUEUED and decided.problem:
                    raise decided.problem
                return
            self.pool.start(decided, since=self.locked_at)
            self._wait()
            if self.shutdown.overdue:
                self.pool.abandon()

    def interrupt(self) -> None:
        self.pool.stop()
        give_up = time.monotonic() + INTERRUPT_GRACE_SECONDS
        with suppress(KeyboardInterrupt):  # A second Ctrl-C only cuts the grace short.
            while self.pool and time.monotonic() < give_up:
                self.pool.wait(0.05)
        self.pool.abandon()
        with self.lease.commit() as writer:
            if writer.run.state is State.RUNNING:
                self._record_outcomes(writer)
                writer.move(State.HELD, finish.INTERRUPTED)

    def _commit(self) -> list[Step] | Stop:
        with self.lease.commit() as writer:
            self.locked_at = time.monotonic()
            if writer.run.state is not State.RUNNING:
                raise Replaced  # Our last commit stopped the run, though we never heard that it went through.
            self._record_outcomes(writer)
            decided = self._decide(writer)
            if isinstance(decided, Stop):
                if self.pool:
                    decided = []  # What is under way is recorded first. The reason to stop will still be there.
                else:
                    finish.stop(writer, self._with_advice(writer, decided))
        self.pool.outcomes.clear()
        return decided

    def _with_advice(self, writer: RunWriter, stop: Stop) -> Stop:
        if not isinstance(limit := stop.problem, OverLimit):
            return stop
        advice = self.kind(writer.snapshot).advice.format(limit=limit.code)
        return replace(stop, problem=Error(limit.code, limit.message, advice))

    def _record_outcomes(self, writer: RunWriter) -> None:
        """Record what steps have found, and mark as unknown each intent that no step will answer."""
        for outcome in self.pool.outcomes:
            outcome(writer)
        self.tool_scheduler.recover(writer)
        self.model_turns.recover(writer)

    def _decide(self, writer: RunWriter) -> list[Step] | Stop:
        try:
            if waiting := child_runs.wait_for_child(self.lease.runtime, writer):
                return waiting
        except Corrupt:
            if not writer.run.cancel_requested:  # A child that cannot be read does not keep its parent from ending.
                raise
        if writer.run.cancel_requested:
            self.pool.stop()
            self.tool_scheduler.recover(writer)
            return Stop(State.CANCELLED)
        if writer.run.crashes and writer.run.crashes >= self.lease.runtime.folder.settings().workers.max_attempts:
            return Stop(State.FAILED, finish.crash_loop(writer.run.crashes))
        try:
            return self._advance(writer)
        except ContentErased:
            return Stop(State.HELD, finish.content_erased(writer.run))
        except Corrupt as error:
            return Stop(State.HELD, error)
        except Invalid as error:
            hint = f"{error.hint} The run is kept. Then: counterfoil runs resume {writer.run.id}"
            return Stop(State.QUEUED, Invalid(error.code, error.message, hint))

    def _advance(self, writer: RunWriter) -> list[Step] | Stop:
        run = writer.run
        if self.shutdown.issued and not all(call.settled for call in run.open_calls):
            return Stop(State.QUEUED)
        if run.open_calls:
            decided = self.tool_scheduler.advance(writer)
            if not all(call.settled for call in run.open_calls):
                return decided
            if writer.manifest.model:
                add_results(writer)
        if MODEL in self.pool:
            return []
        if ended := self.kind(writer.snapshot).proceed(writer):
            return ended
        if self.shutdown.issued:
            return Stop(State.QUEUED)
        return self.tool_scheduler.advance(writer) if run.open_calls else self.model_turns.advance(writer)

    def _commit_with_retry(self) -> list[Step] | Stop:
        """A result in hand is worth waiting out a restart of the database for."""
        give_up = time.monotonic() + DATABASE_RETRY_SECONDS
        while True:
            try:
                return self._commit()
            except Unavailable as error:
                if error.code != "database_unavailable" or time.monotonic() > give_up or self.shutdown.overdue:
                    raise
                time.sleep(POLL_SECONDS)

    def _wait(self) -> None:
        pause = min(POLL_SECONDS, self.lease.length.total_seconds() / 6)
        while self.pool and not (self.pool.wait(pause) or self.shutdown.overdue or self.lease.needs_commit()):
            pass

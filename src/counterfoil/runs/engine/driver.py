"""Drives a run: record what the last steps found, decide the next, commit both, and let them go."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from counterfoil.kernel.errors import Corrupt, Error, Invalid, Unavailable
from counterfoil.kernel.progress import Observer
from counterfoil.runs.conversation.history import add_results
from counterfoil.runs.engine import child_runs, finish
from counterfoil.runs.engine.kinds import Kind
from counterfoil.runs.engine.lease import Lease, Replaced
from counterfoil.runs.engine.model_turn import Asking
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.steps import MODEL, Flight, Step, Stop
from counterfoil.runs.engine.tool_scheduler import Calling
from counterfoil.runs.state.ledger import OverLimit
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.contents import ContentErased
from counterfoil.runs.storage.writer import Known, Pen

POLL_SECONDS = 0.5
INTERRUPT_GRACE_SECONDS = 2.0
DATABASE_PATIENCE_SECONDS = 60.0


@dataclass
class Recall:
    """Calls drivers off. They begin no more steps, wait for those under way, and hand their runs back to the queue."""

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


def drive(runtime: Runtime, run_id: str, observe: Observer, recall: Recall | None = None) -> None:
    """Take a run, if it can be taken, and carry it on until it stops or another driver replaces this one.

    If this process lacks something that the run needs, such as a key, the run goes back to the queue and the error
    is raised. On Ctrl-C the run is held.
    """
    lease = Lease(runtime, run_id, observe)
    driver = _Driver(lease, recall or Recall())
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
    def __init__(self, lease: Lease, recall: Recall) -> None:
        self.lease = lease
        self.recall = recall
        self.locked_at = 0.0
        self.flight = Flight(lease.holder)
        self._kind: Kind | None = None
        self.calling = Calling(lease, self.flight, self.kind)
        self.asking = Asking(lease, self.flight, self.calling.screen_at_once)

    def kind(self, known: Known) -> Kind:
        self._kind = self._kind or self.lease.runtime.kinds(known.run.accepted.run_kind, self.lease)
        return self._kind

    def close(self) -> None:
        self.flight.close()
        if self._kind:
            self._kind.close()

    def go(self) -> None:
        while True:
            decided = self._commit_patiently()
            if isinstance(decided, Stop):
                if decided.state is State.QUEUED and decided.problem:
                    raise decided.problem
                return
            self.flight.start(decided, since=self.locked_at)
            self._wait()
            if self.recall.overdue:
                self.flight.abandon()

    def interrupt(self) -> None:
        self.flight.stop()
        give_up = time.monotonic() + INTERRUPT_GRACE_SECONDS
        with suppress(KeyboardInterrupt):  # A second Ctrl-C only cuts the grace short.
            while self.flight and time.monotonic() < give_up:
                self.flight.wait(0.05)
        self.flight.abandon()
        with self.lease.commit() as pen:
            if pen.run.state is State.RUNNING:
                self._catch_up(pen)
                pen.move(State.HELD, finish.INTERRUPTED)

    def _commit(self) -> list[Step] | Stop:
        with self.lease.commit() as pen:
            self.locked_at = time.monotonic()
            if pen.run.state is not State.RUNNING:
                raise Replaced  # Our last commit stopped the run, though we never heard that it went through.
            self._catch_up(pen)
            decided = self._decide(pen)
            if isinstance(decided, Stop):
                if self.flight:
                    decided = []  # What is under way is recorded first. The reason to stop will still be there.
                else:
                    finish.stop(pen, self._advised(pen, decided))
        self.flight.outcomes.clear()
        return decided

    def _advised(self, pen: Pen, stop: Stop) -> Stop:
        if not isinstance(limit := stop.problem, OverLimit):
            return stop
        advice = self.kind(pen.known).advice.format(limit=limit.code)
        return replace(stop, problem=Error(limit.code, limit.message, advice))

    def _catch_up(self, pen: Pen) -> None:
        """Record what steps have found, and mark as unknown each intent that no step will answer."""
        for outcome in self.flight.outcomes:
            outcome(pen)
        self.calling.recover(pen)
        self.asking.recover(pen)

    def _decide(self, pen: Pen) -> list[Step] | Stop:
        try:
            if waiting := child_runs.catch_up(self.lease.runtime, pen):
                return waiting
        except Corrupt:
            if not pen.run.cancel_requested:  # A child that cannot be read does not keep its parent from ending.
                raise
        if pen.run.cancel_requested:
            self.flight.stop()
            self.calling.recover(pen)
            return Stop(State.CANCELLED)
        if pen.run.deaths and pen.run.deaths >= self.lease.runtime.folder.settings().workers.max_attempts:
            return Stop(State.FAILED, finish.keeps_dying(pen.run.deaths))
        try:
            return self._advance(pen)
        except ContentErased:
            return Stop(State.HELD, finish.content_erased(pen.run))
        except Corrupt as error:
            return Stop(State.HELD, error)
        except Invalid as error:
            hint = f"{error.hint} The run is kept. Then: counterfoil runs resume {pen.run.id}"
            return Stop(State.QUEUED, Invalid(error.code, error.message, hint))

    def _advance(self, pen: Pen) -> list[Step] | Stop:
        run = pen.run
        if self.recall.issued and not all(call.settled for call in run.open_calls):
            return Stop(State.QUEUED)
        if run.open_calls:
            decided = self.calling.advance(pen)
            if not all(call.settled for call in run.open_calls):
                return decided
            if pen.manifest.model:
                add_results(pen)
        if MODEL in self.flight:
            return []
        if ended := self.kind(pen.known).proceed(pen):
            return ended
        if self.recall.issued:
            return Stop(State.QUEUED)
        return self.calling.advance(pen) if run.open_calls else self.asking.advance(pen)

    def _commit_patiently(self) -> list[Step] | Stop:
        """A result in hand is worth waiting out a restart of the database for."""
        give_up = time.monotonic() + DATABASE_PATIENCE_SECONDS
        while True:
            try:
                return self._commit()
            except Unavailable as error:
                if error.code != "database_unavailable" or time.monotonic() > give_up or self.recall.overdue:
                    raise
                time.sleep(POLL_SECONDS)

    def _wait(self) -> None:
        pause = min(POLL_SECONDS, self.lease.length.total_seconds() / 6)
        while self.flight and not (self.flight.wait(pause) or self.recall.overdue or self.lease.needs_commit()):
            pass

"""Executes a run that the queue hands to this worker, or postpones it with backoff."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from counterfoil.context import code_agents
from counterfoil.kernel.errors import Corrupt
from counterfoil.kernel.event_loop import ENGINE, Job
from counterfoil.kernel.progress import unobserved
from counterfoil.kernel.shutdown import Shutdown
from counterfoil.models.client import check_ready
from counterfoil.observability import logs
from counterfoil.runs.engine import quarantine
from counterfoil.runs.engine.driver import Driver
from counterfoil.runs.engine.lease import may_take
from counterfoil.runs.engine.process_lock import live_workers
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.runs.storage.writer import RunSnapshot, read_unchecked
from counterfoil.tools.toolbox import Changed
from counterfoil.workers import heartbeat

FIRST_PAUSE_SECONDS = 1.0
MAX_PAUSE_SECONDS = 60.0
SUSPECT_AFTER_DEATHS = 2


class Executor:
    def __init__(self, runtime: Runtime, worker: str) -> None:
        self.shutdown = Shutdown()
        self.taken = 0
        self._runtime = runtime
        self.worker = worker
        self._changed = threading.Condition()
        self._active = 0
        self._last_ended = float("-inf")
        self._postponed: dict[str, tuple[float, float]] = {}
        """By run: until when, and for how long that was."""
        self._suspect = threading.Lock()

    def take(self, run_id: str) -> None:
        """Never raises: a run that cannot be driven here stays due, and is offered again after a growing pause."""
        with self._counted():
            try:
                if not self.shutdown.issued:
                    self._take_unless_damaged(run_id)
            except BaseException as error:
                logs.failure("run.put_off", error, run=run_id, seconds=self._postpone(run_id))

    def wants(self, run_id: str) -> bool:
        return self._postponed.get(run_id, (0, 0))[0] <= time.monotonic()

    def busy(self) -> bool:
        return self._active > 0 or self.freed_a_slot()

    def freed_a_slot(self) -> bool:
        """Whether it did so lately. DBOS counts the slot as free only some time after `take` has returned."""
        return time.monotonic() - self._last_ended < 0.5

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._active, seconds)

    def forget_pauses(self) -> None:
        """Drop the backoff of runs that were not offered again, since another worker must have taken them."""
        with self._changed:
            long_ago = time.monotonic() - 10 * MAX_PAUSE_SECONDS
            self._postponed = {run: pause for run, pause in self._postponed.items() if pause[0] > long_ago}

    def _take_unless_damaged(self, run_id: str) -> None:
        try:
            self._take(run_id)
        except Corrupt as error:
            quarantine.hold(self._runtime, run_id, error)
            logs.failure("run.damaged", error, run=run_id)

    def _take(self, run_id: str) -> None:
        with self._runtime.store.read() as tx:
            row = tx.execute(select(runs).where(runs.c.id == run_id)).first()
            if row is None or not may_take(tx, self._runtime.folder, row):
                return
            snapshot = read_unchecked(tx, run_id, row.tenant)
        run, model = snapshot.run, snapshot.manifest.model and snapshot.model
        if model and run.state is State.QUEUED and run.last_move.reason and not run.cancel_requested:
            # Its record already says what is lacking, and would say so again at every try.
            check_ready(model, self._runtime.folder)
        if better := self._better_worker(snapshot):
            logs.info("run.left", run=run_id, to=better, seconds=self._postpone(run_id))
        elif run.crashes + (run.state is State.RUNNING) < SUSPECT_AFTER_DEATHS:
            self._drive(run_id)
        # A run that crashes its worker interrupts the others. Suspects run one at a time, to isolate the cause.
        elif self._suspect.acquire(blocking=False):
            try:
                self._drive(run_id)
            finally:
                self._suspect.release()
        else:
            self._postpone(run_id, longest=FIRST_PAUSE_SECONDS)

    def _drive(self, run_id: str) -> None:
        began = time.monotonic()
        logs.info("run.taken", run=run_id)

        async def drive() -> None:
            with Driver(self._runtime, run_id, unobserved, self.shutdown) as driver:
                await driver.drive()

        Job(ENGINE.get(), drive()).result()
        with self._changed:
            self.taken += 1
            self._postponed.pop(run_id, None)
        with self._runtime.store.read() as tx:
            row = tx.execute(select(runs.c.state, runs.c.last_move).where(runs.c.id == run_id)).one()
        seconds = round(time.monotonic() - began, 3)
        logs.info("run.released", run=run_id, state=row.state, reason=row.last_move.get("reason"), seconds=seconds)

    def _better_worker(self, snapshot: RunSnapshot) -> str | None:
        """A live worker that has the run's agents, or every tool as the run pinned it, if this one does not."""
        runtime, run, pinned = self._runtime, snapshot.run, heartbeat.local_tools(snapshot.manifest.tools)
        settings, agents = runtime.folder.settings(), code_agents.missing(snapshot.manifest, runtime.folder)
        if not (agents or any(isinstance(runtime.toolbox.live(settings, spec), Changed) for spec in pinned)):
            return None
        needed = agents or {spec.version() for spec in pinned}
        with runtime.store.read() as tx:
            others = [each for each in live_workers(tx, runtime.folder) if each.id != self.worker]
        better = next((each.id for each in others if needed <= set(each.tools)), None)
        if not better and run.last_move.reason == "agent_not_loaded" and not run.cancel_requested:
            code_agents.require(snapshot.manifest, runtime.folder)  # Its record says so already.
        return better

    def _postpone(self, run_id: str, longest: float = MAX_PAUSE_SECONDS) -> float:
        with self._changed:
            pause = min(2 * self._postponed.get(run_id, (0, 0))[1] or FIRST_PAUSE_SECONDS, longest)
            self._postponed[run_id] = time.monotonic() + pause, pause
        return pause

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._changed:
            self._active += 1
        try:
            yield
        finally:
            with self._changed:
                self._active -= 1
                self._last_ended = time.monotonic()
                self._changed.notify_all()

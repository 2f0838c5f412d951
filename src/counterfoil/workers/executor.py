"""Executes a run that the queue hands to this worker, or postpones it with backoff."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from contextvars import Context

from sqlalchemy import bindparam, select

from counterfoil.context import code_agents
from counterfoil.kernel.errors import Corrupt
from counterfoil.kernel.event_loop import ENGINE, Job, blocking
from counterfoil.kernel.progress import unobserved
from counterfoil.kernel.shutdown import Shutdown
from counterfoil.models.client import check_ready
from counterfoil.observability import logs
from counterfoil.runs.engine import quarantine
from counterfoil.runs.engine.driver import Driver
from counterfoil.runs.engine.lease import Replaced, may_take
from counterfoil.runs.engine.process_lock import live_workers
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.runs.storage.writer import RunSnapshot, read_trusted
from counterfoil.store.prepared_statements import Prepared
from counterfoil.tools.toolbox import Changed
from counterfoil.workers import heartbeat

FIRST_PAUSE_SECONDS = 1.0
MAX_PAUSE_SECONDS = 60.0
SUSPECT_AFTER_DEATHS = 2
MAX_READERS = 2
MAX_STARTING = 32
"""Runs that are short of their first commit. Thousands at once would hold up the commits of those under way."""

_STANDING = Prepared(
    select(runs.c.tenant, runs.c.state, runs.c.due_at, runs.c.holder).where(runs.c.id == bindparam("run"))
)


class Executor:
    def __init__(self, runtime: Runtime, worker: str) -> None:
        self.shutdown = Shutdown()
        self.taken = 0
        self._runtime = runtime
        self.worker = worker
        self._changed = threading.Condition()
        self._active = 0
        self._postponed: dict[str, tuple[float, float]] = {}
        """By run: until when, and for how long that was."""
        self._readers = asyncio.Semaphore(MAX_READERS)
        self._starting = asyncio.Semaphore(MAX_STARTING)
        self._suspect = asyncio.Lock()

    def take(self, run_id: str) -> Future[None]:
        """Never fails: a run that cannot be driven here stays due, and is offered again after a growing pause."""
        with self._changed:
            self._active += 1
        # In a fresh context, nothing of the run's is taken for a step of the DBOS workflow that waits for it.
        job = Job(ENGINE.get(), self._take_or_postpone(run_id), Context())
        job.add_done_callback(self._ended)
        return job

    def wants(self, run_id: str) -> bool:
        return self._postponed.get(run_id, (0, 0))[0] <= time.monotonic()

    def postponed(self) -> int:
        """At most this many runs are not wanted."""
        return len(self._postponed)

    def wait_until_idle(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._active, seconds)

    def forget_pauses(self) -> None:
        """Drop the backoff of runs that were not offered again, since another worker must have taken them."""
        with self._changed:
            long_ago = time.monotonic() - 10 * MAX_PAUSE_SECONDS
            self._postponed = {run: pause for run, pause in self._postponed.items() if pause[0] > long_ago}

    async def _take_or_postpone(self, run_id: str) -> None:
        try:
            try:
                await self._take(run_id)
            except Corrupt as error:
                await blocking(quarantine.hold, self._runtime, run_id, error)
                logs.failure("run.damaged", error, run=run_id)
        except GeneratorExit:
            raise
        except BaseException as error:
            logs.failure("run.put_off", error, run=run_id, seconds=self._postpone(run_id))

    async def _take(self, run_id: str) -> None:
        run = None
        async with AsyncExitStack() as stack:
            async with self._starting:
                async with self._readers:
                    snapshot = None if self.shutdown.issued else await blocking(self._read_if_ours, run_id)
                if snapshot is None:
                    return
                # A run that crashes its worker interrupts the others. Suspects run one at a time, to isolate the cause.
                if snapshot.run.crashes + (snapshot.run.state is State.RUNNING) >= SUSPECT_AFTER_DEATHS:
                    if self._suspect.locked():
                        self._postpone(run_id, longest=FIRST_PAUSE_SECONDS)
                        return
                    await stack.enter_async_context(self._suspect)
                began = time.monotonic()
                logs.info("run.taken", run=run_id)
                driver = stack.enter_context(Driver(self._runtime, run_id, unobserved, self.shutdown))
                stack.enter_context(suppress(Replaced))
                await driver.take(snapshot)
            await driver.drive()
            run = driver.lease.run  # `None` if another driver has replaced this one.
        with self._changed:
            self.taken += 1
            self._postponed.pop(run_id, None)
        how = {"state": run and run.state.value, "reason": run and run.last_move.reason}
        logs.info("run.released", run=run_id, **how, seconds=round(time.monotonic() - began, 3))

    def _read_if_ours(self, run_id: str) -> RunSnapshot | None:
        """The run, if it is free and this is the worker for it. Raises if this process lacks what it needs."""
        runtime = self._runtime
        with runtime.store.read() as tx:
            rows = tx.run(_STANDING, {"run": run_id})
            if not (rows and may_take(tx, runtime.folder, rows[0])):
                return None
            snapshot = read_trusted(tx, runtime.keys, run_id, rows[0].tenant)
        run, model = snapshot.run, snapshot.manifest.model and snapshot.model
        if model and run.state is State.QUEUED and run.last_move.reason and not run.cancel_requested:
            # Its record already says what is lacking, and would say so again at every try.
            check_ready(model, runtime.folder)
        if better := self._better_worker(snapshot):
            logs.info("run.left", run=run_id, to=better, seconds=self._postpone(run_id))
            return None
        return snapshot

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

    def _ended(self, _: object) -> None:
        with self._changed:
            self._active -= 1
            self._changed.notify_all()

"""Waits until a run has ended or needs a person, driving it and its children if nobody else is."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeVar

from counterfoil.context import code_agents
from counterfoil.journal import outbox
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Error, Interrupted, Invalid
from counterfoil.kernel.event_loop import blocking
from counterfoil.kernel.progress import Observer, notices_only, unobserved
from counterfoil.kernel.threads import ThreadPool
from counterfoil.kernel.waiter import Waiter
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.engine.admission import Admission, AlreadyStarted
from counterfoil.runs.engine.driver import Driver
from counterfoil.runs.engine.finish import INTERRUPTED
from counterfoil.runs.engine.lease import may_take
from counterfoil.runs.engine.process_lock import live_workers
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.steps import sharing_context
from counterfoil.runs.engine.watcher import Watch
from counterfoil.runs.handlers.lists import run_views
from counterfoil.runs.handlers.start import enqueue
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import run_tree
from counterfoil.runs.storage.writer import EPISODE, RunWriter, edit_run, read_unchecked
from counterfoil.store.transactions import Tx

BACKSTOP_SECONDS = 10.0
"""A wait looks for itself this often. The watcher wakes it sooner."""
OUTAGE_PAUSE_SECONDS = 0.5
OUTAGE_PATIENCE_SECONDS = 60.0

T = TypeVar("T")

_DELIVERIES = ThreadPool("outbox", 8)


async def start_and_wait(
    runtime: Runtime,
    caller: Caller,
    waiter: Waiter,
    admission: Admission | str,
    *,
    detach: bool,
    observe: Observer | None = None,
) -> RunView:
    """The reply to the call that asked for a run."""
    wait = partial(RunWait, runtime, waiter, observe=observe, requested=True)
    if isinstance(admission, Admission) and waiter.drives and not (detach or runtime.capacity.runs.locked()):
        try:
            return await wait(admission.id).view(caller, admission)
        except AlreadyStarted as earlier:
            admission = earlier.id
    id = await asyncio.wrap_future(enqueue(runtime, admission))
    return await (wait(id).view_now(caller) if detach else wait(id).view(caller))


class _Look(NamedTuple):
    line: list[Any]
    """The rows of the run and of its unfinished descendants."""
    free: list[str]
    """Those that a driver may take, and that have no such child."""
    stopped: bool
    has_messages: bool
    view: RunView | None


class RunWait:
    def __init__(
        self, runtime: Runtime, waiter: Waiter, id: str, *, observe: Observer | None = None, requested: bool = False
    ) -> None:
        """`requested` says that this very call asked for the run, so that its tools may see its context variables."""
        self._runtime = runtime
        self._waiter = waiter
        self._id = id
        self._observe = observe or waiter.observe
        self._requested = requested

    async def view(self, caller: Caller, admission: Admission | None = None) -> RunView:
        """The run, once it has stopped. With an `admission`, this accepts it too."""
        try:
            return await self.until_stopped(admission, viewer=caller) or await self.view_now(caller)
        except KeyboardInterrupt:
            if (held := await self.view_now(caller)).state is State.HELD:
                raise Interrupted(held) from None
            raise

    async def view_now(self, caller: Caller) -> RunView:
        def read() -> RunView:
            with self._runtime.store.read(caller) as tx:
                return run_views(tx, [run_tree.run_row(tx, self._id)])[0]

        return await self._retrying_outages(partial(blocking, read))

    async def after_signal(self, what: str, read: Callable[[], T]) -> T:
        """Wait for the run after recording something that it waited for, and then `read` the reply."""
        try:
            await self.until_stopped()
        except KeyboardInterrupt:
            raise Interrupted(await blocking(read)) from None
        except Error as error:
            raise type(error)(error.code, f"The {what} is recorded. {error.message}", error.hint) from error
        return await blocking(read)

    async def until_stopped(
        self, admission: Admission | None = None, *, patience: float = inf, viewer: Caller | None = None
    ) -> RunView | None:
        """Returns the run as `viewer` sees it, if the last look at it could give that too."""
        with self._runtime.capacity.in_use(self._waiter.shutdown):
            try:
                if admission:
                    await self._drive(self._id, admission)
                return await self._retrying_outages(partial(self._follow, time.monotonic() + patience, viewer))
            except KeyboardInterrupt:
                # A driver holds its own run. This is for a run that nobody is driving, as in a back-off.
                await blocking(change_branch, self._runtime, self._id, _hold_if_idle)
                raise

    async def _follow(self, give_up: float, viewer: Caller | None) -> RunView | None:
        waiter, driving = self._waiter, dict[str, asyncio.Task[None]]()
        try:
            while True:
                waiter.raise_if_interrupted()
                for id in [id for id, task in driving.items() if task.done()]:
                    driving.pop(id).result()
                look = await blocking(self._look, viewer)
                for id in look.free if waiter.drives and not waiter.shutdown.issued else ():
                    if id not in driving:
                        driving[id] = asyncio.create_task(self._drive_or_leave(id))
                        driving[id].add_done_callback(lambda _: waiter.wake())
                if not driving and (look.stopped or time.monotonic() >= give_up):
                    break
                if not await self._pause(look, inf if driving else give_up, driving):
                    if not driving:
                        break
                    await asyncio.wait(driving.values())
        finally:
            await asyncio.gather(*driving.values(), return_exceptions=True)
        if look.has_messages:
            drain = partial(outbox.drain, self._runtime.store, self._runtime.consumers, subject=self._id)
            await asyncio.wrap_future(_DELIVERIES.submit(partial(drain, overtake=[EPISODE])))
        return look.view

    def _look(self, viewer: Caller | None) -> _Look:
        with self._runtime.store.read(viewer) as tx:
            line = run_tree.active_branch(tx, self._id)
            row = line[0]
            free = [each for each in line if row.state != State.HELD and may_take(tx, self._runtime.folder, each)]
            parents = {each.parent for each in free}
            if not (stopped := State(row.state).stopped and not free):
                return _Look(line, [each.id for each in free if each.id not in parents], stopped, False, None)
            view = run_views(tx, [row])[0] if viewer else None
            return _Look(line, [], stopped, outbox.has_messages(tx, self._id), view)

    async def _drive_or_leave(self, id: str) -> None:
        """If this process lacks the run's agent and a worker has it, wait for that worker instead."""
        try:
            await self._drive(id)
        except Invalid as error:
            if error.code != "agent_not_loaded" or not await blocking(self._a_worker_has_the_agents, id):
                raise
            self._waiter.drives = False

    def _a_worker_has_the_agents(self, id: str) -> bool:
        with self._runtime.store.read() as tx:
            needed = code_agents.needed_by(read_unchecked(tx, id, run_tree.run_row(tx, id).tenant).manifest)
            return any(needed <= set(worker.tools) for worker in live_workers(tx, self._runtime.folder))

    async def _drive(self, id: str, admission: Admission | None = None) -> None:
        waiter, observe = self._waiter, self._observe if id == self._id else notices_only(self._observe)
        async with nullcontext() if waiter.nested else self._runtime.capacity.runs:
            with (
                sharing_context(self._requested),
                Driver(self._runtime, id, observe, waiter.shutdown, nested=waiter.nested) as driver,
            ):
                if admission:
                    await driver.admit(admission)
                with self._naming_the_run():
                    await driver.drive()

    async def _pause(self, look: _Look, give_up: float, driven_here: Collection[str]) -> bool:
        """Sleep until the watcher sees something that would make the next look differ from this one."""
        waiter, states = self._waiter, {row.id: row.state for row in look.line}

        def see(tx: Tx, row: Any) -> None:
            moved = row.state != states[row.id]
            if waiter.drives:
                wakes = moved or may_take(tx, self._runtime.folder, row)
            else:  # A run may have been driven and have stopped again, in the same state, since the last look.
                wakes = State(row.state).stopped and (moved or not may_take(tx, self._runtime.folder, row))
            if wakes:
                waiter.wake()

        watched = states.keys() - driven_here if waiter.drives else {self._id, *look.free}
        with self._runtime.watcher.watching(Watch(watched, see)):
            return await waiter.pause(min(BACKSTOP_SECONDS, give_up - time.monotonic()))

    async def _retrying_outages(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work`, waiting out a restart of the database."""
        give_up = inf
        with self._naming_the_run():
            while True:
                try:
                    return await work()
                except Error as error:
                    give_up = min(give_up, time.monotonic() + OUTAGE_PATIENCE_SECONDS)
                    in_outage = error.code == "database_unavailable" and time.monotonic() < give_up
                    if not (in_outage and await self._waiter.pause(OUTAGE_PAUSE_SECONDS)):
                        raise

    @contextmanager
    def _naming_the_run(self) -> Iterator[None]:
        """Any error names the run, or its caller would start another."""
        try:
            yield
        except Error as error:
            error.name_run(self._id)
            raise
        except Exception as error:
            logging.getLogger("counterfoil").exception("The wait for %s failed.", self._id)
            unexpected = Error("internal_error", "The wait failed unexpectedly.", "The log has the cause.")
            unexpected.name_run(self._id)
            raise unexpected from error


def root_wait(runtime: Runtime, waiter: Waiter, id: str, *, observed: bool) -> RunWait:
    """For the whole family of a run, which may be a child."""
    with runtime.store.read() as tx:
        return RunWait(runtime, waiter, run_tree.root_of(tx, id), observe=None if observed else unobserved)


def change_branch(runtime: Runtime, id: str, change: Callable[[RunWriter], None]) -> None:
    """Change a run and its unfinished descendants in one commit. The first lock keeps them all as they are."""
    with runtime.store.write() as tx:
        with edit_run(tx, runtime.keys, id) as writer:
            change(writer)
        for child in run_tree.active_branch(tx, id)[1:]:
            with edit_run(tx, runtime.keys, child.id) as writer:
                change(writer)
    runtime.watcher.nudge()


def _hold_if_idle(writer: RunWriter) -> None:
    if writer.run.state in (State.QUEUED, State.RETRY_WAIT):
        writer.move(State.HELD, INTERRUPTED)

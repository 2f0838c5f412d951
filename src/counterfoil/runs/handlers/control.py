"""Waits for, resumes, cancels and forks runs."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from counterfoil.journal import outbox
from counterfoil.kernel import waiter
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Conflict, Error, Interrupted
from counterfoil.kernel.ids import new_id
from counterfoil.kernel.progress import Observer, notices_only, unobserved
from counterfoil.runs.contract.runs import CalledTool, CallTool, ForkRun, OneRun, RunAgent, RunView
from counterfoil.runs.engine import quarantine
from counterfoil.runs.engine.driver import drive
from counterfoil.runs.engine.finish import INTERRUPTED
from counterfoil.runs.engine.lease import may_take
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.steps import sharing_context
from counterfoil.runs.handlers import start
from counterfoil.runs.handlers.lists import view_of
from counterfoil.runs.state.entries import CancelRequested
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import projections, run_tree
from counterfoil.runs.storage.access import find_run
from counterfoil.runs.storage.writer import EPISODE, RunWriter, edit_run

FIRST_POLL_SECONDS = 0.02
LAST_POLL_SECONDS = 0.5
CANCEL_PATIENCE_SECONDS = 5.0
OUTAGE_PATIENCE_SECONDS = 60.0

T = TypeVar("T")


def run(runtime: Runtime, caller: Caller, observe: Observer, request: RunAgent) -> RunView:
    id = start.admit_agent(runtime, caller, observe, request, drives=not request.detach)
    return wait_and_view(runtime, caller, id, observe, detach=request.detach)


def call_tool(runtime: Runtime, caller: Caller, observe: Observer, request: CallTool) -> CalledTool:
    fresh = new_id("run")
    id = start.admit_call(runtime, caller, request, fresh)
    return CalledTool(**dict(wait_and_view(runtime, caller, id, observe, detach=request.detach)), repeated=id != fresh)


def fork(runtime: Runtime, caller: Caller, observe: Observer, request: ForkRun) -> RunView:
    id = start.admit_fork(runtime, caller, observe, request)
    return wait_and_view(runtime, caller, id, observe, detach=request.detach)


def wait(runtime: Runtime, caller: Caller, observe: Observer, request: OneRun) -> RunView:
    with runtime.store.read(caller) as tx:
        id = find_run(tx, request.id).id
    return wait_and_view(runtime, caller, id, observe, requested=False)


def resume(runtime: Runtime, caller: Caller, observe: Observer, request: OneRun) -> RunView:
    """If the cause of the hold is still there, the driver finds it, and holds the run again."""

    def lift(writer: RunWriter) -> None:
        if writer.run.state is State.HELD:
            writer.move(State.QUEUED, by=caller)
        else:
            projections.restate(writer.tx, writer.run)

    with runtime.store.read(caller) as tx:
        row = find_run(tx, request.id)
    if row.state == State.HELD:
        _change_branch(runtime, row.id, lift)
    return wait_and_view(runtime, caller, row.id, observe, requested=False)


def cancel(runtime: Runtime, caller: Caller, request: OneRun) -> RunView:
    """Returns the run as cancelled, or as still running if its driver is waiting for a write to end."""
    with runtime.store.read(caller) as tx:
        id = find_run(tx, request.id).id

    def request_cancel(writer: RunWriter) -> None:
        state = writer.run.state
        if state.final and state is not State.CANCELLED:
            raise Conflict("run_finished", f"{id} has already {state}.", "A final state is final.")
        if not writer.run.cancel_requested:
            writer.add(CancelRequested(), caller)
        if state in (State.RETRY_WAIT, State.WAITING, State.HELD):
            writer.move(State.QUEUED, by=caller)

    if readable := quarantine.cancel_unreadable(runtime, caller, id):
        _change_branch(runtime, readable, request_cancel)
        with waiter.as_waiter(waiter.Waiter()):  # Ending a run starts nothing, so it needs no worker.
            wait_until_stopped(runtime, readable, unobserved, patience=CANCEL_PATIENCE_SECONDS)
    return _view(runtime, caller, id)


def wait_until_stopped(
    runtime: Runtime, id: str, observe: Observer, *, patience: float = float("inf"), requested: bool = False
) -> None:
    """Return when the run has ended or needs a person, driving it and its children if nobody else is.

    A server only waits, and leaves the driving to workers. `requested` says that this very call asked for the run, so
    that its tools may see the caller's context variables.
    """
    give_up, pause = time.monotonic() + patience, FIRST_POLL_SECONDS

    def goes_on() -> bool:
        with runtime.store.read() as tx:
            row, *below = run_tree.active_branch(tx, id)
            line = [] if row.state == State.HELD else [*reversed(below), row]
            free = next((each.id for each in line if may_take(tx, runtime.folder, each)), None)
        if free and waiter.may_drive():
            with sharing_context(requested):
                drive(runtime, free, observe if free == id else notices_only(observe))
        elif (State(row.state).stopped and not free) or time.monotonic() > give_up or not waiter.pause(id, pause):
            outbox.drain(runtime.store, runtime.consumers, subject=id, overtake=[EPISODE])
            return False
        return True

    try:
        while _retrying_outages(id, goes_on):
            pause = min(pause * 1.2, LAST_POLL_SECONDS)
    except KeyboardInterrupt:
        # A driver holds its own run. This is for a run that nobody is driving, as in a back-off.
        _change_branch(runtime, id, _hold_if_idle)
        raise


def wait_and_view(
    runtime: Runtime, caller: Caller, id: str, observe: Observer, *, detach: bool = False, requested: bool = True
) -> RunView:
    """The reply to the call that asked for a run or, without `requested`, to one that only waits for it."""
    try:
        if not detach:
            wait_until_stopped(runtime, id, observe, requested=requested)
    except KeyboardInterrupt:
        if (held := view_of(runtime, caller, id)).state is State.HELD:
            raise Interrupted(held) from None
        raise
    return _view(runtime, caller, id)


def _view(runtime: Runtime, caller: Caller, id: str) -> RunView:
    return _retrying_outages(id, lambda: view_of(runtime, caller, id))


def _retrying_outages(id: str, work: Callable[[], T]) -> T:
    """Do `work`, waiting out a restart of the database. Any error names the run, or its caller would start another."""
    give_up = float("inf")
    while True:
        try:
            return work()
        except Error as error:
            give_up = min(give_up, time.monotonic() + OUTAGE_PATIENCE_SECONDS)
            in_outage = error.code == "database_unavailable" and time.monotonic() < give_up
            if not (in_outage and waiter.pause(id, LAST_POLL_SECONDS)):
                error.name_run(id)
                raise
        except Exception as error:
            logging.getLogger("counterfoil").exception("The wait for %s failed.", id)
            unexpected = Error("internal_error", "The wait failed unexpectedly.", "The log has the cause.")
            unexpected.name_run(id)
            raise unexpected from error


def _change_branch(runtime: Runtime, id: str, change: Callable[[RunWriter], None]) -> None:
    """Change a run and its unfinished descendants in one commit. The first lock keeps them all as they are."""
    with runtime.store.write() as tx:
        with edit_run(tx, runtime.keys, id) as writer:
            change(writer)
        for child in run_tree.active_branch(tx, id)[1:]:
            with edit_run(tx, runtime.keys, child.id) as writer:
                change(writer)


def _hold_if_idle(writer: RunWriter) -> None:
    if writer.run.state in (State.QUEUED, State.RETRY_WAIT):
        writer.move(State.HELD, INTERRUPTED)

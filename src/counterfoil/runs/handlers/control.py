"""Waits for, resumes, cancels and forks runs."""

import shlex

from counterfoil.journal.keys import Keyring
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Conflict, Forbidden, Invalid
from counterfoil.kernel.waiter import Deferred, Waiter
from counterfoil.runs.contract.runs import CalledTool, CallTool, ForkRun, OneRun, RunAgent, RunView, SendMessage
from counterfoil.runs.engine import quarantine
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.handlers import start
from counterfoil.runs.handlers.lists import run_views
from counterfoil.runs.handlers.wait import RunWait, change_branch, start_and_wait
from counterfoil.runs.state.entries import CancelRequested, MessageSent
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import projections, run_tree
from counterfoil.runs.storage.access import find_run
from counterfoil.runs.storage.writer import RunWriter, edit_run
from counterfoil.store.transactions import Tx

CANCEL_PATIENCE_SECONDS = 5.0
MAX_UNREAD_MESSAGES = 100


def run(runtime: Runtime, caller: Caller, waiter: Waiter, request: RunAgent) -> Deferred[RunView]:
    admission = start.admit_agent(runtime, caller, waiter, request, waited_for=not request.detach)
    return start_and_wait(runtime, caller, waiter, admission, detach=request.detach)


def call_tool(runtime: Runtime, caller: Caller, waiter: Waiter, request: CallTool) -> Deferred[CalledTool]:
    admission = start.admit_call(runtime, caller, request)

    async def called() -> CalledTool:
        view = await start_and_wait(runtime, caller, waiter, admission, detach=request.detach)
        return CalledTool(**dict(view), repeated=isinstance(admission, str) or view.id != admission.id)

    return called()


def fork(runtime: Runtime, caller: Caller, waiter: Waiter, request: ForkRun) -> Deferred[RunView]:
    admission = start.admit_fork(runtime, caller, waiter, request)
    return start_and_wait(runtime, caller, waiter, admission, detach=request.detach)


def wait(runtime: Runtime, caller: Caller, waiter: Waiter, request: OneRun) -> Deferred[RunView]:
    with runtime.store.read(caller) as tx:
        id = find_run(tx, request.id).id
    return RunWait(runtime, waiter, id).view(caller)


def resume(runtime: Runtime, caller: Caller, waiter: Waiter, request: OneRun) -> Deferred[RunView]:
    """If the cause of the hold is still there, the driver finds it, and holds the run again."""

    def lift(writer: RunWriter) -> None:
        if writer.run.state is State.HELD:
            writer.move(State.QUEUED, by=caller)
        else:
            projections.restate(writer.tx, writer.run)

    with runtime.store.read(caller) as tx:
        row = find_run(tx, request.id)
    if row.state == State.HELD:
        change_branch(runtime, row.id, lift)
    return RunWait(runtime, waiter, row.id).view(caller)


def send(tx: Tx, keys: Keyring, request: SendMessage) -> RunView:
    row = find_run(tx, request.id)
    if row.owner != tx.caller.id or tx.caller.via == "run":
        raise Forbidden("not_the_owner", "Only a run's owner can add to it.", "The model takes a message as theirs.")
    if row.kind != "agent" or row.parent:
        hint = "Send it to the agent's run that you started."
        raise Invalid("no_conversation", f"{row.id} has no conversation with you.", hint)
    with edit_run(tx, keys, row.id) as writer:
        if writer.run.state.final or writer.run.cancel_requested:
            hint = (
                f"Nothing was added. Start the next turn: counterfoil run --thread {shlex.quote(row.thread or '')} TEXT"
            )
            raise Conflict("run_finished", f"{row.id} has ended.", hint)
        if len(writer.run.inbox) >= MAX_UNREAD_MESSAGES:
            message = f"{row.id} has {MAX_UNREAD_MESSAGES} messages that its model has not seen yet."
            raise Conflict("too_many_messages", message, "Wait for it to carry on.")
        writer.add(MessageSent(text=writer.put_text(request.text)), tx.caller)
    return run_views(tx, [run_tree.run_row(tx, row.id)])[0]


def cancel(runtime: Runtime, caller: Caller, request: OneRun) -> Deferred[RunView]:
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

    for each in (readable := quarantine.cancel_unreadable(runtime, caller, id)):
        change_branch(runtime, each, request_cancel)

    async def cancelled() -> RunView:
        waiter = Waiter()  # Ending a run starts nothing, so it needs no worker.
        for each in readable:
            await RunWait(runtime, waiter, each).until_stopped(patience=CANCEL_PATIENCE_SECONDS)
        return await RunWait(runtime, waiter, id).view_now(caller)

    return cancelled()

"""Settles a pending call with an event from outside: once, however early or however often the event comes."""

from typing import Any

from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller, Role
from counterfoil.kernel.errors import Conflict, Forbidden, Invalid, NotFound
from counterfoil.kernel.waiter import Deferred, Waiter
from counterfoil.runs.contract.call_events import SCOPE, CompleteCall, EventReceipt, FailCall
from counterfoil.runs.engine import deferred_calls
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.handlers.wait import root_wait
from counterfoil.runs.state.fold import Call
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import event_keys
from counterfoil.runs.storage.event_keys import Event
from counterfoil.runs.storage.writer import RunWriter, edit_run
from counterfoil.store.transactions import Tx

MAX_RESULT_BYTES = 1024 * 1024


def deliver(
    runtime: Runtime, caller: Caller, waiter: Waiter, request: CompleteCall | FailCall
) -> EventReceipt | Deferred[EventReceipt]:
    # A requester can read their call's key, and must not be able to speak for the bank.
    if caller.via == "run" or not (
        caller.role is Role.ADMIN or (caller.via == "token" and SCOPE in (caller.scopes or ()))
    ):
        hint = f"An admin can make one: counterfoil tokens create USER --scope {SCOPE}"
        raise Forbidden("missing_scope", f"Only an admin, or a token made for {SCOPE}, can settle a call.", hint)
    if isinstance(request, FailCall):
        event = Event("failed", request.reason, caller)
    else:
        event = Event("succeeded", _as_json(request.result), caller)
    with runtime.store.write(caller) as tx:
        found = _call_or_receipt(tx, request.key, event)
    if isinstance(found, EventReceipt):
        return found
    with runtime.store.write(caller) as tx:
        receipt, resumes = _record(runtime, tx, found, event)
    if request.detach or not (waiter.drives and resumes and receipt.run):
        return receipt
    wait = root_wait(runtime, waiter, receipt.run, observed=False)
    return wait.after_signal("event", lambda: receipt)


def _call_or_receipt(tx: Tx, key: str, event: Event) -> Any:
    """The row of the call that the key names, or else the receipt for an early event."""
    if row := event_keys.call_named(tx, key):
        return row
    if (outcome := event_keys.keep_early(tx, key, event)) in ("kept", "repeated"):
        return EventReceipt(state="early", repeated=outcome == "repeated")
    if outcome == "taken" and (row := event_keys.call_named(tx, key)):
        return row
    hint = "Check the key: it is the one that the tool gave to Pending, or else ctx.idempotency_key."
    raise NotFound("key_not_found", "No call is waiting under that key.", hint)


def _record(runtime: Runtime, tx: Tx, row: Any, event: Event) -> tuple[EventReceipt, bool]:
    """Also says whether that has queued the run."""
    with edit_run(tx, runtime.keys, row.run) as writer:
        call = writer.run.calls[row.id]
        receipt = EventReceipt(state=event.ending, call=call.id, run=row.run)
        if call.finished and (call.stage, writer.contents.value(call.finished.result)) == (event.ending, event.value):
            return receipt.model_copy(update={"repeated": True}), False
        _require_open(writer, call)
        if problem := deferred_calls.misfit(writer, call, event):
            message = f"The result is not what {call.proposal.tool} returns: {problem}."
            raise Invalid("invalid_result", message, "Nothing was changed. Correct it, and send it again.")
        deferred_calls.settle(runtime, writer, call, event)
        if writer.run.state is State.HELD and writer.run.last_move.reason == "outcome_unknown":
            writer.move(State.QUEUED, by=event.sender)
        else:
            writer.signal(by=event.sender)
    return receipt, writer.run.state is State.QUEUED


def _require_open(writer: RunWriter, call: Call) -> None:
    """A call that was cut off before it could return is open too: the event tells what became of it."""
    deferred = call.deferred
    if call.finished:
        raise Conflict("call_settled", f"{call.id} has already ended otherwise.", "Nothing was changed.")
    overdue = deferred is not None and (call.stage != "pending" or writer.tx.now >= deferred.deadline)
    if overdue or writer.run.state.final or call.stage not in ("running", "pending", "unknown"):
        hint = f"Nothing was changed. If its outcome is unknown, a person says: counterfoil calls resolve {call.id}"
        raise Conflict("call_not_pending", f"{call.id} is no longer waiting for its result.", hint)


def _as_json(result: Any) -> Any:
    try:
        jsontext.check_depth(result)
        written = jsontext.encode(result)
    except (ValueError, TypeError) as error:
        raise Invalid("invalid_request", f"The result is not JSON: {error}.", "Use only JSON values.") from None
    if len(written) > MAX_RESULT_BYTES:
        raise Invalid("invalid_request", f"The result is over {MAX_RESULT_BYTES:,} bytes.", "Send a reference to it.")
    return jsontext.decode(written)

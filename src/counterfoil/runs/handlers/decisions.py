"""Approves, denies and resolves calls. Each decision is made under the run's lock, so of two that race, one wins."""

from contextlib import suppress
from typing import Any, Literal

from sqlalchemy import Row

from counterfoil.journal.entries import Actor, damaged
from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Conflict, Error, Forbidden, Interrupted, Invalid
from counterfoil.kernel.event_loop import blocking
from counterfoil.kernel.progress import unobserved
from counterfoil.kernel.waiter import Deferred, Waiter
from counterfoil.runs.contract.approvals_and_calls import (
    ApprovalView,
    ApproveCall,
    CallRecord,
    DenyCall,
    OneCall,
    ResolveCall,
)
from counterfoil.runs.engine import approval_gate, unknown_outcome
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.tool_executor import reconciled_result
from counterfoil.runs.handlers import calls, lists
from counterfoil.runs.handlers.wait import RunWait
from counterfoil.runs.state.entries import ApprovalDecided, CallResolved
from counterfoil.runs.state.fold import Approval
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import run_tree
from counterfoil.runs.storage.access import find_approval, find_call, may_act, may_decide, may_read, may_resolve
from counterfoil.runs.storage.separation_of_duties import Separation
from counterfoil.runs.storage.writer import RunWriter, edit_run
from counterfoil.store.transactions import Tx


def approve(runtime: Runtime, caller: Caller, waiter: Waiter, request: ApproveCall) -> Deferred[ApprovalView]:
    approval, owner = _decide(runtime, caller, request.id, "approved", None)
    with runtime.store.read() as tx:
        root = run_tree.root_of(tx, approval.run)
    # An approver may see the call and the request that led to it, but not the rest of the run.
    wait = RunWait(runtime, waiter, root, observe=None if may_read(caller, owner) else unobserved)

    async def carried_out() -> ApprovalView:
        if approval.state == "expired":
            if not request.detach:
                with suppress(Error):
                    await wait.until_stopped()
            raise _expired(approval.id)
        if request.detach:
            return approval
        try:
            await wait.until_stopped()
        except KeyboardInterrupt:
            raise Interrupted(await blocking(_now, runtime, caller, approval.id)) from None
        except Error as error:
            raise type(error)(error.code, f"The approval is recorded. {error.message}", error.hint) from error
        return await blocking(_now, runtime, caller, approval.id)

    return carried_out()


def deny(runtime: Runtime, caller: Caller, request: DenyCall) -> ApprovalView:
    approval, _ = _decide(runtime, caller, request.id, "denied", request.reason)
    if approval.state == "expired":
        raise _expired(approval.id)
    return approval


def resolve(tx: Tx, runtime: Runtime, request: ResolveCall) -> CallRecord:
    row, caller = find_call(tx, request.id), tx.caller
    try:
        jsontext.check_depth(request.result)
        jsontext.encode(request.result)
    except (ValueError, TypeError) as error:
        raise Invalid("invalid_request", f"The result is not JSON: {error}.", "Use only JSON values.") from None
    with edit_run(tx, runtime.keys, row.run) as writer:
        run, call = writer.run, writer.run.calls[row.id]
        groups = [approval.request.group for approval in call.approvals if approval.request.group]
        if not may_resolve(caller, run.accepted.owner, groups, row.issuers):
            who = f"a member of {' or '.join(groups)} other than the requester" if groups else "an admin"
            hint = "Ask one of them. A token also counts as whoever issued it." if groups else "Ask one of them."
            raise Forbidden("not_a_resolver", f"Only {who} can resolve {call.id}.", hint)
        if not call.in_doubt:
            raise Conflict("call_not_unknown", f"{call.id} is {call.state}.", "Only an unknown outcome is resolved.")
        if request.did_not_happen and unknown_outcome.still_running(runtime.folder, call):
            hint = "Wait for that attempt to end, or stop its process, and look again."
            raise Conflict("call_in_flight", f"The process that made {call.id} is alive, and may yet send it.", hint)

        writer.add(CallResolved(call=call.id, happened=request.happened, reason=writer.put(request.reason)), caller)
        if request.happened:
            result = reconciled_result(request.result)
            writer.finish(call, "succeeded", result.text, structured=result.structured, by=caller)
        elif run.state.final:
            writer.finish(call, "failed", "The call did not take effect.", by=caller)
        if run.state is State.HELD and run.last_move.reason == "outcome_unknown":
            writer.move(State.QUEUED, by=caller)
    return calls.show(tx, OneCall(id=row.id))


def _decide(
    runtime: Runtime, caller: Caller, id: str, verdict: Literal["approved", "denied"], reason: str | None
) -> tuple[ApprovalView, str]:
    """Record a decision or, if it comes too late, the expiry. Returns the approval and its requester's id."""
    with runtime.store.read(caller) as tx:
        row = find_approval(tx, id)
    if row.state == "cancelled":  # Its chain may not say so, if that was damaged when the run was cancelled.
        raise _decided(row.id, row.state)
    with runtime.store.write(caller) as tx:
        with edit_run(tx, runtime.keys, row.run) as writer:
            approval, owner = writer.run.approvals[row.id], writer.run.accepted.owner
            request, decider = approval.request, may_act(tx, caller.id)
            if decider is None or not may_decide(decider, owner, request.group):
                raise _not_an_approver(row.id, request.group)
            if approval.state == "expired":
                raise _expired(row.id)
            if approval.state != "pending":
                raise _decided(row.id, approval.state)

            if tx.now >= request.expires_at:
                approval_gate.expire(writer, approval)
            else:
                if verdict == "approved":
                    _check_shown(row, writer, approval)
                    if objection := Separation(tx, [row]).objection(row, Actor.of(caller)):
                        raise objection
                said = None if reason is None else writer.put(reason)
                writer.add(
                    ApprovalDecided(approval=row.id, verdict=verdict, digest=request.digest, reason=said), caller
                )
            writer.signal("approval", by=caller)
        return lists.approval_by_id(tx, row.id), owner


def _check_shown(row: Row[*tuple[Any, ...]], writer: RunWriter, approval: Approval) -> None:
    """The approver read the index, which is not signed. What they read must be what will run."""
    call = writer.run.calls[approval.request.call]
    assert call.accepted is not None
    if (row.call, row.tool, row.arguments) != (call.id, call.proposal.tool, call.accepted.arguments.model_dump()):
        raise damaged(f"What is listed for {row.id} is not what its run recorded.")
    if damage := writer.contents.damage([call.accepted.arguments, writer.run.accepted.prompt]):
        raise damaged(damage)


def _now(runtime: Runtime, caller: Caller, id: str) -> ApprovalView:
    with runtime.store.read(caller) as tx:
        return lists.approval_by_id(tx, id)


def _not_an_approver(id: str, group: str | None) -> Forbidden:
    who = f"a member of {group} other than the requester" if group else "its requester"
    return Forbidden("not_an_approver", f"Only {who} can decide {id}.", "Locally, name them with --as.")


def _decided(id: str, state: str) -> Conflict:
    return Conflict("approval_decided", f"{id} is already {state}.", "It is decided once.")


def _expired(id: str) -> Conflict:
    return Conflict("approval_expired", f"{id} has expired, so the call will not run.", "The model is told so.")

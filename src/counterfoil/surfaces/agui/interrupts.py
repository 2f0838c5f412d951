"""Describes what a run waits for as interrupts, and carries out a client's answers to them."""

from contextlib import suppress
from typing import NamedTuple, Self

from ag_ui import core as ag
from pydantic import StrictBool, ValidationError

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.contract import Contract, problems
from counterfoil.kernel.errors import Conflict, Invalid, NotFound
from counterfoil.kernel.jsontext import well_formed
from counterfoil.runs.contract.approvals_and_calls import ApprovalView, Reason, signature
from counterfoil.runs.contract.runs import RunView
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.offered_operations import standing
from counterfoil.surfaces.shared.run_follower import find_run, poll

_WHICH = "Answer the interrupts of this thread's last RUN_FINISHED, by their ids."


class Decision(Contract):
    """Whether the call may run."""

    approved: StrictBool
    reason: Reason | None = None
    """With a denial, what to tell the model."""


class InterruptId(NamedTuple):
    """Says where the stream stopped, so that any server can go on from there. It grants nothing."""

    run: str
    cursor: str
    call: str = ""
    approval: str = ""

    def __str__(self) -> str:
        return ":".join(self)

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(parts := text.split(":")) != len(cls._fields):
            raise Invalid("invalid_request", "That is not the id of an interrupt.", _WHICH)
        return cls(*parts)


def interrupts_of(run: RunView, cursor: str) -> list[ag.Interrupt]:
    if run.approvals:
        return [_of_approval(InterruptId(run.id, cursor, each.call, each.id), each) for each in run.approvals]
    id = InterruptId(run.id, cursor)
    return [ag.Interrupt(id=str(id), reason=run.reason or run.state, message=well_formed(standing(run)))]


def _of_approval(id: InterruptId, approval: ApprovalView) -> ag.Interrupt:
    who = f"A member of {approval.group}" if approval.group else approval.requester
    return ag.Interrupt(
        id=str(id),
        reason="tool_call",
        message=well_formed(f"{who} must approve {signature(approval.tool, approval.arguments)}."),
        tool_call_id=approval.call,
        response_schema=Decision.model_json_schema() if approval.may_decide else None,
        expires_at=approval.expires_at.isoformat(),
        metadata={"approval": approval.id, "group": approval.group, "mayDecide": approval.may_decide},
    )


async def resume(
    dispatcher: AsyncDispatcher, credential: Credential, agent: str, thread: str, answers: list[ag.ResumeEntry]
) -> list[InterruptId]:
    """Carry out the answers, all of which are checked first. An approval that is already decided stays as it is."""
    ids = [InterruptId.parse(answer.interrupt_id) for answer in answers]
    decisions = [_decision(answer) for answer in answers]
    if len({(id.run, id.cursor) for id in ids}) > 1:
        raise Invalid("invalid_request", "Those interrupts did not come together.", _WHICH)
    run = await find_run(dispatcher, credential, ids[0].run, retry=False)
    if run is None or (run.agent, run.thread) != (agent, thread):
        raise NotFound("run_not_found", f"There is no run {ids[0].run[:40]}.", _WHICH)
    await poll(dispatcher, credential, "runs.updates", {"id": run.id, "cursor": ids[0].cursor})  # Checks the cursor.

    pending = {approval.id: approval for approval in run.approvals}
    for id, answer, decision in zip(ids, answers, decisions, strict=True):
        approval = pending.get(id.approval)
        with suppress(Conflict):  # Someone else was first, or time has run out. The stream tells what followed.
            if approval and decision and decision.approved:
                await dispatcher.call(credential, "approvals.approve", {"id": approval.id, "detach": True})
            elif approval and (decision or (answer.status == "cancelled" and approval.may_decide)):
                reason = (decision and decision.reason) or "The user declined."
                await dispatcher.call(credential, "approvals.deny", {"id": approval.id, "reason": reason})
            elif answer.status == "cancelled" and (approval or not id.approval):
                await dispatcher.call(credential, "runs.cancel", {"id": run.id})
    return ids


def _decision(answer: ag.ResumeEntry) -> Decision | None:
    if answer.status == "cancelled" or answer.payload is None:
        return None
    try:
        return Decision.model_validate(answer.payload)
    except ValidationError as error:
        hint = 'Send {"approved": true} or {"approved": false, "reason": "..."}. Send none to see how the run stands.'
        raise Invalid("invalid_request", f"The payload is no decision: {problems(error)}.", hint) from None

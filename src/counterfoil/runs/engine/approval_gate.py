"""The gate between a screened call and its dispatch. Everything here is judged in the commit that dispatches."""

from datetime import timedelta

from counterfoil.journal import outbox
from counterfoil.journal.entries import Actor
from counterfoil.kernel.digests import canonical, digest
from counterfoil.kernel.errors import Error
from counterfoil.kernel.ids import new_id
from counterfoil.project.folder import Folder
from counterfoil.runs.state.entries import ApprovalDecided, ApprovalRequested
from counterfoil.runs.state.fold import Approval, Call
from counterfoil.runs.storage.access import may_act, may_decide
from counterfoil.runs.storage.projections import issuers_of
from counterfoil.runs.storage.separation_of_duties import as_requester, same_person
from counterfoil.runs.storage.writer import Pen

Needs = dict[str | None, timedelta]

APPROVAL_REQUESTED = "approval.requested"


def approval_digest(pen: Pen, call: Call) -> str:
    """Binds all that an approver agrees to. The arguments' digest is salted, so this confirms no guess at them."""
    run, accepted, spec = pen.run, call.accepted, pen.manifest.tool(call.proposal.tool)
    assert accepted is not None
    assert spec is not None
    bound = {
        "tenant": run.tenant,
        "requester": run.accepted.owner,
        "run": run.id,
        "call": call.id,
        "arguments": accepted.arguments.digest,
        "contract": spec.digest(),
        "idempotency_key": accepted.idempotency_key,
    }
    return digest(canonical(bound))


def ask_for(pen: Pen, folder: Folder, call: Call, needs: Needs) -> None:
    """Request each approval that is needed and has not been asked for yet."""
    asked = {approval.request.group for approval in call.approvals}
    for group, ttl in needs.items():
        if group not in asked:
            id, bound = new_id("apr"), approval_digest(pen, call)
            pen.add(
                ApprovalRequested(approval=id, call=call.id, group=group, digest=bound, expires_at=pen.tx.now + ttl)
            )
            if _may_notify(folder):
                outbox.post(pen.tx, pen.run.tenant, APPROVAL_REQUESTED, id)


def _may_notify(folder: Folder) -> bool:
    try:
        return folder.settings().notify is not None
    except Error:
        return True  # The file is broken for now. The consumer reads it again.


def expire(pen: Pen, approval: Approval) -> None:
    pen.add(ApprovalDecided(approval=approval.request.approval, verdict="expired", digest=approval.request.digest))


def obstacle(pen: Pen, call: Call, needs: Needs | None = None) -> str | None:
    """Why the call's approvals rule it out for good, in words for the model. Records any expiry that it finds."""
    for approval in call.approvals:
        request, decision = approval.request, approval.decision
        deadline = request.expires_at
        if needs and request.group in needs:
            deadline = min(deadline, approval.at + needs[request.group])
        if approval.state in ("pending", "approved") and pen.tx.now >= deadline:  # The deadline is already too late.
            expire(pen, approval)
        if approval.state == "expired":
            return "The call did not run: its approval expired."
        if approval.state == "denied":
            return f"The call did not run: it was denied. The reason given: {pen.contents.shown(approval.reason)}"
        if decision is not None and decision.by is not None:
            assert isinstance(decision.entry, ApprovalDecided)
            approver = may_act(pen.tx, decision.by.user)
            if approver is None or not may_decide(approver, pen.run.accepted.owner, request.group):
                return "The call did not run: its approver may no longer approve it."
            if request.group and any(same_person(decision.by, other) for other in _others(pen, call, approval)):
                return "The call did not run: each approval needs a different person, who is not its requester."
            if decision.entry.digest != approval_digest(pen, call):
                return "The call did not run: it is not the call that was approved."
    return None


def _others(pen: Pen, call: Call, approval: Approval) -> list[Actor]:
    """The requester, and those who approved the call for other groups."""
    decisions = (each.decision for each in call.approvals if each is not approval and each.request.group)
    requester = as_requester(pen.run.accepted.owner, issuers_of(pen.tx, pen.run.id))
    return [requester, *(decision.by for decision in decisions if decision and decision.by)]

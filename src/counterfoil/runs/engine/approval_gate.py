"""Requests the approvals that a call needs, and checks in the dispatching commit that they still hold."""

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
from counterfoil.runs.storage.writer import RunWriter

RequiredApprovals = dict[str | None, timedelta]

APPROVAL_REQUESTED = "approval.requested"


def approval_digest(writer: RunWriter, call: Call) -> str:
    """Binds all that an approver agrees to. The arguments' digest is salted, so this confirms no guess at them."""
    run, accepted, spec = writer.run, call.accepted, writer.manifest.tool(call.proposal.tool)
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


def request_approvals(writer: RunWriter, folder: Folder, call: Call, needs: RequiredApprovals) -> None:
    """Request each approval that is needed and has not been asked for yet."""
    asked = {approval.request.group for approval in call.approvals}
    for group, ttl in needs.items():
        if group not in asked:
            id, bound = new_id("apr"), approval_digest(writer, call)
            writer.add(
                ApprovalRequested(approval=id, call=call.id, group=group, digest=bound, expires_at=writer.tx.now + ttl)
            )
            if _may_notify(folder):
                outbox.post(writer.tx, writer.run.tenant, APPROVAL_REQUESTED, id)


def _may_notify(folder: Folder) -> bool:
    try:
        return folder.settings().notify is not None
    except Error:
        return True  # The file is broken for now. The consumer reads it again.


def expire(writer: RunWriter, approval: Approval) -> None:
    writer.add(ApprovalDecided(approval=approval.request.approval, verdict="expired", digest=approval.request.digest))


def refusal_reason(writer: RunWriter, call: Call, needs: RequiredApprovals | None = None) -> str | None:
    """Why the call's approvals rule it out for good, in words for the model. Records any expiry that it finds."""
    for approval in call.approvals:
        request, decision = approval.request, approval.decision
        deadline = request.expires_at
        if needs and request.group in needs:
            deadline = min(deadline, approval.at + needs[request.group])
        if approval.state in ("pending", "approved") and writer.tx.now >= deadline:  # The deadline is already too late.
            expire(writer, approval)
        if approval.state == "expired":
            return "The call did not run: its approval expired."
        if approval.state == "denied":
            return f"The call did not run: it was denied. The reason given: {writer.contents.shown(approval.reason)}"
        if decision is not None and decision.by is not None:
            assert isinstance(decision.entry, ApprovalDecided)
            approver = may_act(writer.tx, decision.by.user)
            if approver is None or not may_decide(approver, writer.run.accepted.owner, request.group):
                return "The call did not run: its approver may no longer approve it."
            if request.group and any(same_person(decision.by, other) for other in _others(writer, call, approval)):
                return "The call did not run: each approval needs a different person, who is not its requester."
            if decision.entry.digest != approval_digest(writer, call):
                return "The call did not run: it is not the call that was approved."
    return None


def _others(writer: RunWriter, call: Call, approval: Approval) -> list[Actor]:
    """The requester, and those who approved the call for other groups."""
    decisions = (each.decision for each in call.approvals if each is not approval and each.request.group)
    requester = as_requester(writer.run.accepted.owner, issuers_of(writer.tx, writer.run.id))
    return [requester, *(decision.by for decision in decisions if decision and decision.by)]

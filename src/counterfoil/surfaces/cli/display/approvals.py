from counterfoil.kernel.contract import Page
from counterfoil.runs.contract.approvals_and_calls import ApprovalView, signature
from counterfoil.runs.state.states import State
from counterfoil.surfaces.cli.formatting import until
from counterfoil.surfaces.cli.terminal import Screen


def on_list(screen: Screen, page: Page[ApprovalView]) -> None:
    rows = [
        (
            each.id,
            _standing(each),
            each.requester,
            each.group or "confirmation",
            signature(each.tool, each.arguments),
        )
        for each in page.items
    ]
    screen.page(page, ("ID", "STATE", "ASKED BY", "NEEDS", "CALL"), rows, empty="No approvals to show.")
    for each in page.items:
        if each.damage:
            screen.line(f"{each.id}: {each.hint or each.damage}")
        like_calls(screen, each)


def on_show(screen: Screen, approval: ApprovalView) -> None:
    screen.fields(
        {
            "Approval": f"{approval.id} ({approval.state})",
            "Call": signature(approval.tool, approval.arguments),
            "Asked by": approval.requester,
            "Request": approval.prompt,
            "Needs": approval.group or "the requester's confirmation",
            "Expires": approval.expires_at,
            "Decided by": approval.decided_by and f"{approval.decided_by} ({approval.decided_via})",
            "Token issued by": ", ".join(approval.token_issued_by) or None,
            "Damage": approval.damage,
            "Reason": approval.reason,
            "Run": f"{approval.run} ({approval.run_state})",
            "Digest": approval.digest,
        }
    )
    like_calls(screen, approval)
    if approval.state == "pending":
        screen.line(approval.hint or f"Next: {screen.command(f'approvals approve {approval.id}')}")


def on_approve(screen: Screen, approval: ApprovalView) -> None:
    screen.line(f"Approved {signature(approval.tool, approval.arguments)}.")
    run_standing(screen, approval.run, approval.run_state, approval.requester, approval.run_reason)


def on_deny(screen: Screen, approval: ApprovalView) -> None:
    screen.line(f"Denied {signature(approval.tool, approval.arguments)}. The model will be told why.")
    run_standing(screen, approval.run, approval.run_state, approval.requester, approval.run_reason)


def like_calls(screen: Screen, approval: ApprovalView) -> None:
    """What its approver must know has been done already."""
    if approval.like_calls:
        screen.line(f"Before you approve {approval.id}: this conversation has already called {approval.tool}.")
    for call in approval.like_calls:
        made = f"{call.created_at:%Y-%m-%d %H:%M} UTC  {signature(approval.tool, call.arguments)} {call.outcome}"
        screen.line(f"  {made}{', with IDENTICAL arguments' * call.identical} ({call.id})")
    if approval.more_like_calls:
        screen.line(f"  and {approval.more_like_calls} more")


def _standing(approval: ApprovalView) -> str:
    if approval.state != "pending":
        return approval.state
    return "damaged" if approval.damage else f"expires {until(approval.expires_at)}"


def run_standing(screen: Screen, run: str, state: State, owner: str, reason: str | None = None) -> None:
    screen.line(f"Run {run}: {state}" + (f" ({reason})." if reason else "."))
    verb = "wait" if state is State.QUEUED else "show"
    screen.line(f"Next: {screen.command(f'runs {verb} {run}', user=owner)}")

"""Terminal output of the `approvals` commands."""

from counterfoil.kernel.contract import Page
from counterfoil.runs.contract.approvals_and_calls import ApprovalView, signature
from counterfoil.runs.state.states import State
from counterfoil.surfaces.cli.formatting import until
from counterfoil.surfaces.cli.terminal import Terminal


def on_list(terminal: Terminal, page: Page[ApprovalView]) -> None:
    rows = [
        (
            each.id,
            _status(each),
            each.requester,
            each.group or "confirmation",
            signature(each.tool, each.arguments),
        )
        for each in page.items
    ]
    terminal.page(page, ("ID", "STATE", "ASKED BY", "NEEDS", "CALL"), rows, empty="No approvals to show.")
    for each in page.items:
        if each.damage:
            terminal.line(f"{each.id}: {each.hint or each.damage}")
        print_similar_calls(terminal, each)


def on_show(terminal: Terminal, approval: ApprovalView) -> None:
    terminal.fields(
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
    print_similar_calls(terminal, approval)
    if approval.state == "pending":
        terminal.line(approval.hint or f"Next: {terminal.command(f'approvals approve {approval.id}')}")


def on_approve(terminal: Terminal, approval: ApprovalView) -> None:
    terminal.line(f"Approved {signature(approval.tool, approval.arguments)}.")
    print_run_status(terminal, approval.run, approval.run_state, approval.requester, approval.run_reason)


def on_deny(terminal: Terminal, approval: ApprovalView) -> None:
    terminal.line(f"Denied {signature(approval.tool, approval.arguments)}. The model will be told why.")
    print_run_status(terminal, approval.run, approval.run_state, approval.requester, approval.run_reason)


def print_similar_calls(terminal: Terminal, approval: ApprovalView) -> None:
    """Warn the approver of earlier calls to the same tool in this conversation."""
    if approval.like_calls:
        terminal.line(f"Before you approve {approval.id}: this conversation has already called {approval.tool}.")
    for call in approval.like_calls:
        made = f"{call.created_at:%Y-%m-%d %H:%M} UTC  {signature(approval.tool, call.arguments)} {call.outcome}"
        terminal.line(f"  {made}{', with IDENTICAL arguments' * call.identical} ({call.id})")
    if approval.more_like_calls:
        terminal.line(f"  and {approval.more_like_calls} more")


def _status(approval: ApprovalView) -> str:
    if approval.state != "pending":
        return approval.state
    return "damaged" if approval.damage else f"expires {until(approval.expires_at)}"


def print_run_status(terminal: Terminal, run: str, state: State, owner: str, reason: str | None = None) -> None:
    terminal.line(f"Run {run}: {state}" + (f" ({reason})." if reason else "."))
    verb = "wait" if state is State.QUEUED else "show"
    terminal.suggest(f"runs {verb} {run}", user=owner)

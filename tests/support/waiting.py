"""One run that passes through every kind of wait, and the people and the bank who see it through."""

from decimal import Decimal

from pydantic import BaseModel

from counterfoil import Approval, DidNotHappen, Pending, ToolContext
from counterfoil.kernel import crash_points
from counterfoil.testing import call, say, together
from tests.support.shop_tools import note, notes, tool_options

MESSAGE = "Quote order 77."
TOOLS = ["agent:checker", "questions.ask", "timers.sleep", "pay"]
CHECKER = 'agents.checker = { tools = ["look_up"] }'


class Receipt(BaseModel):
    amount: Decimal


def find_payment(ctx):
    return Pending() if any(each["key"] == ctx.idempotency_key for each in notes("pay")) else DidNotHappen()


@tool_options(approval=Approval(group="managers", count=2, may_edit=["amount"]), reconcile=find_payment)
def pay(ctx: ToolContext, amount: int) -> Receipt | Pending:
    """Pay."""
    note("pay", amount=amount, key=ctx.idempotency_key, run=ctx.run_id)
    return Pending()


def model(request):
    if request.tools == ["look_up"]:
        return say("Checked.")
    if not request.calls:
        children = (call("agent_checker", prompt=what) for what in ("The order", "The supplier"))
        return together(*children, call("questions_ask", text="Which?"), call("timers_sleep", duration="1m"))
    return call("pay", amount=100) if len(request.calls) == 4 else say("Done.")


def see_through_until_killed(key, project):
    """A kill just before a commit leaves what one at the boundary before it does, so those are passed over."""
    (kill,) = crash_points.listeners
    crash_points.listeners[:] = [lambda point: point == "before_commit" or kill(point)]
    see_through(key, project)


def see_through(key, project):
    """Does whatever is next, so it can take over from a process that was killed doing the same."""
    clerk = project.as_user("clerk")
    run = clerk.run("Pay it", key=key)
    while run.state == "waiting":
        if run.questions:
            if not any(event.kind == "message.sent" for event in clerk.runs.show(run.id).events):
                clerk.runs.send(run.id, MESSAGE)
            clerk.questions.answer(run.questions[0].id, "Sales", detach=True)
        elif run.approvals and run.approvals[0].given:
            project.as_user("max").approvals.approve(run.approvals[0].id, detach=True)
        elif run.approvals:
            project.as_user("mia").approvals.approve(run.approvals[0].id, arguments={"amount": 90}, detach=True)
        elif run.reason == "timer":
            project._services.store._clock.set(run.wake_at)
        else:
            sent = notes("pay", project._services.folder.root)[-1]
            project.calls.complete(sent["key"], result={"amount": "90"}, detach=True)
        run = clerk.runs.wait(run.id)
    return run

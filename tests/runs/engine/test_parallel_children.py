"""The agent calls of one reply run together, on one budget."""

import threading

from counterfoil import Agent, Approval, Model, tool
from counterfoil.runs.engine import tool_scheduler
from counterfoil.testing import call, together


def scripted(*replies):
    return Model(api="scripted", script=list(replies))


def boss_of(shop, *calls, **limits):
    """Runs an agent whose one reply calls each of these agents."""
    reply = together(*(call(f"agent_{each.name}", prompt=f"Task {n}") for n, each in enumerate(calls)))
    boss = Agent("boss", model=scripted(reply, "Done."), tools=list(dict.fromkeys(calls)), **limits)
    shop.restart(agents=[boss])
    return shop.run("Go", agent=boss)


def children(shop, run):
    return [each for each in shop.runs.list().items if each.parent == run.id]


def test_children_are_under_way_at_once(shop):
    all_four = threading.Barrier(4)

    @tool(effect="read")
    def meet() -> str:
        """Wait for the others."""
        all_four.wait(20)
        return "Met."

    helper = Agent("helper", model=scripted(call("meet"), "Ready."), tools=[meet])
    run = boss_of(shop, *[helper] * 4)

    assert (run.state, shop.told(run), all_four.broken) == ("succeeded", ["Ready."] * 4, False)
    assert (run.usage.steps, shop.verify().ok) == (2 + 4 * 2, True)


def test_one_that_waits_holds_up_no_other_even_past_the_limit_and_a_cancel_ends_them_all(shop, monkeypatch):
    monkeypatch.setattr(tool_scheduler, "MAX_CHILDREN_AT_ONCE", 1)

    @tool(approval=Approval())
    def pay() -> str:
        """Pay."""
        return "Paid."

    payer, quick = (
        Agent("payer", model=scripted(call("pay"), "Paid."), tools=[pay]),
        Agent("quick", model=scripted("Hi.")),
    )
    run = boss_of(shop, payer, quick, payer)

    assert (run.state, len(run.approvals)) == ("waiting", 2)
    assert sorted(each.state for each in children(shop, run)) == ["succeeded", "waiting", "waiting"]
    shop.approvals.approve(run.approvals[0].id)
    assert shop.runs.cancel(run.id).state == "cancelled"
    assert sorted(each.state for each in children(shop, run)) == ["cancelled", "succeeded", "succeeded"]


def test_children_overdraw_nothing_between_them_and_one_may_use_what_another_leaves(shop):
    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "Nothing."

    def taking(steps):
        return Agent(f"takes_{steps}", model=scripted(*[call("look")] * (steps - 1), "Found."), tools=[look])

    greedy = boss_of(shop, *[taking(20)] * 3, max_steps=12)
    assert (greedy.state, greedy.reason, greedy.usage.steps) == ("failed", "max_steps", 12)

    uneven = boss_of(shop, taking(9), taking(1), max_steps=12)
    assert (uneven.state, uneven.usage.steps) == ("succeeded", 12)

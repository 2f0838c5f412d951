"""The agent calls of one reply run together, on one budget."""

import threading
from datetime import timedelta

import pytest

from counterfoil import Agent, Approval, Model, tool
from counterfoil.runs.engine import model_turn, tool_scheduler
from counterfoil.testing import LoopbackProvider, call, say, together
from tests.support.fleet import SCRIPTS, reaches, worker_in


def scripted(*replies):
    return Model(api="scripted", script=list(replies))


def priced(provider, **more):
    """A thousand tokens cost 1."""
    return Model(api="openai-chat", model="m", base_url=provider.url, price={"input": 1000, "output": 1000}, **more)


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


@pytest.mark.parametrize("limit", [{"max_tokens": 1_500}, {"max_cost": 1.5}])
def test_a_child_waits_for_what_another_has_reserved_and_will_not_use(sqlite_shop, monkeypatch, limit):
    monkeypatch.setattr(model_turn, "BUDGET_PAUSE", timedelta(milliseconds=50))
    with LoopbackProvider([say("Ready.") | {"delay": "200ms"}]) as provider:
        helper = Agent("helper", model=priced(provider, max_output_tokens=1_000))
        three = together(*(call("agent_helper", prompt=f"Task {n}") for n in range(3)))
        with LoopbackProvider([three, "Done."]) as own:
            boss = Agent("boss", model=priced(own, max_output_tokens=100), tools=[helper], **limit)
            sqlite_shop.restart(agents=[boss])
            run = sqlite_shop.run("Go", agent=boss)

    assert sqlite_shop.told(run) == ["Ready."] * 3


@pytest.mark.parametrize(("limit", "most", "used"), [("max_tokens", 3_000, "total_tokens"), ("max_cost", 3, "cost")])
def test_grandchildren_overdraw_neither_tokens_nor_cost(shop, monkeypatch, limit, most, used):
    monkeypatch.setattr(model_turn, "BUDGET_PAUSE", timedelta(milliseconds=50))

    def model(request):
        name = request.tools[0]
        if name == "look":
            return call("look")
        return "Done." if request.calls else together(*(call(name, prompt=f"Task {n}") for n in range(2)))

    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "Nothing."

    with LoopbackProvider(model) as provider:
        small = priced(provider, max_output_tokens=100)
        middle = Agent("middle", model=small, tools=[Agent("leaf", model=small, tools=[look])])
        boss = Agent("boss", model=small, tools=[middle], max_steps=500, **{limit: most})
        shop.restart(agents=[boss])
        run = shop.run("Go", agent=boss)

    assert len(shop.runs.list().items) == 1 + 2 + 4
    assert most * 0.7 < getattr(run.usage, used) <= most


def test_two_workers_share_families_and_lose_no_wake_up(world, fleet):
    both = together(*(call(f"agent_{name}", prompt=name) for name in ("default", "refund", "nap")))
    scripts = SCRIPTS | {"nap": [call("timers_sleep", duration="50ms"), say("Rested.")], "boss": [both, say("Done.")]}
    fleet.configure(scripts=scripts)
    settings = fleet.root / "counterfoil.toml"
    text = settings.read_text().replace('model = "nap"', 'model = "nap"\ntools = ["timers.sleep"]')
    settings.write_text(f'{text}\ntools = ["agent:default", "agent:refund", "agent:nap"]')
    other = fleet.start()

    with worker_in(world):
        runs = [world.runs.start("Go", agent="boss") for _ in range(6)]
        assert [reaches(world, run, "succeeded").usage.steps for run in runs] == [7] * 6

    assert (list(fleet.noted("refunds").values()), fleet.events(other, "run.put_off")) == ([1] * 6, [])
    assert world.verify().ok

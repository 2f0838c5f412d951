"""Whoever is asked to approve a write is shown those like it that the conversation has made."""

import re

import pytest

from counterfoil import Approval, ToolError, tool
from counterfoil.runs.handlers import like_calls
from counterfoil.testing import LoopbackProvider, call
from tests.support.shop import Shop


def model(request):
    """Refunds the order that was last named, and insists if it is told that it has done so before."""
    said = request.json["messages"]
    if said[-1]["role"] == "tool" and "Not sent" not in said[-1]["content"]:
        return "Done."
    asked = " ".join(each["content"] for each in said if each["role"] == "user")
    return call("refund", order=re.findall(r"(?:Privately refund|Refund) (\w+)", asked)[-1])


@pytest.fixture
def till(world):
    @tool(approval=Approval(group="managers"))
    def refund(order: str) -> str:
        """Refund an order."""
        if order == "closed":
            raise ToolError("That order is closed.")
        if order == "lost":
            raise TimeoutError
        return "a secret receipt"

    till = Shop(world)
    world.write("tools.py", "")
    with LoopbackProvider(model) as provider:
        till.configure(provider=provider)
        world.restart(tools=[refund])
        till.clerk, till.manager = till.staff()
        yield till


def refund(till, order, thread="t"):
    return till.manager.approvals.approve(till.clerk.run(f"Privately refund {order}", thread=thread).approvals[0].id)


def test_an_approver_sees_the_threads_earlier_writes_and_nothing_else_of_their_runs(till):
    first, second = refund(till, "A1"), refund(till, "B2")
    refund(till, "closed")
    refund(till, "A1", thread="another")

    (pending,) = till.clerk.run("Refund A1", thread="t").approvals
    seen = till.manager.approvals.show(pending.id)

    assert [(each.id, each.arguments, each.identical, each.state) for each in seen.like_calls] == [
        (first.call, {"order": "A1"}, True, "succeeded"),
        (second.call, {"order": "B2"}, False, "succeeded"),
    ]
    assert not any(word in seen.model_dump_json() for word in ("secret", "Privately", first.run))
    assert set(seen.quotes()) > {first.quotes()[0], second.quotes()[0]}
    for command in (["list"], ["show", pending.id]):
        shown = till.cli("approvals", *command, "--as", "manager").text
        assert 'refund(order="A1") succeeded, with IDENTICAL arguments' in shown


def test_the_command_that_starts_a_run_shows_them_with_its_approval(sqlite_shop):
    sqlite_shop.stock(approval=Approval())
    sqlite_shop.approvals.approve(sqlite_shop.run("Refund A1", thread="t").approvals[0].id)

    assert "IDENTICAL" in sqlite_shop.cli("run", "Again", "--thread", "t").text


def test_a_fork_shows_the_write_of_the_run_that_it_came_from(till):
    paid = refund(till, "A1")

    (pending,) = till.clerk.runs.fork(paid.run, at=0).approvals

    assert [(each.id, each.identical) for each in pending.like_calls] == [(paid.call, True)]


def test_identical_calls_and_those_in_doubt_are_never_crowded_out(till, monkeypatch):
    monkeypatch.setattr(like_calls, "MAX_SHOWN", 2)
    refund(till, "A1")
    till.clerk.runs.cancel(refund(till, "lost").run)
    refund(till, "B2")

    (pending,) = till.clerk.run("Refund A1", thread="t").approvals

    shown = [(each.arguments["order"], each.outcome) for each in pending.like_calls]
    assert (shown, pending.more_like_calls) == ([("A1", "succeeded"), ("lost", "may have taken effect")], 1)


def test_an_erased_write_is_still_shown_without_its_arguments(till):
    paid = refund(till, "A1")
    (pending,) = till.clerk.run("Refund B2", thread="t").approvals
    till.runs.erase(paid.run)

    (like,) = till.manager.approvals.show(pending.id).like_calls
    assert (like.id, like.arguments, like.identical) == (paid.call, None, False)

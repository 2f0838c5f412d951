"""One run's damaged record is that run's trouble alone."""

import json

import pytest
from sqlalchemy import select

from counterfoil import Conflict, Corrupt
from counterfoil.journal.tables import chains, entries, parts
from counterfoil.runs.storage.tables import calls, runs
from counterfoil.testing import call
from counterfoil.workers.executor import Executor
from tests.support.shop import MANAGERS, REFUND_A1


@pytest.fixture
def pair(shop):
    """Two refunds that wait for a manager. The tests damage the first."""
    shop.stock(approval=MANAGERS)
    shop.clerk, shop.manager = shop.staff()
    shop.bad, shop.good = shop.clerk.run("Refund A1"), shop.clerk.run("Refund it")
    return shop


def damage(shop, run, what):
    with shop.tx() as tx:
        prompt = tx.execute(select(runs.c.prompt).where(runs.c.id == run.id)).scalar_one()["part"]
        arguments = tx.execute(select(calls.c.arguments).where(calls.c.run == run.id)).scalar()
        tx.execute(
            {
                "prompt": lambda: parts.delete().where(parts.c.id == prompt),
                "arguments": lambda: parts.update().where(parts.c.id == arguments["part"]).values(content=b"{}"),
                "entry": lambda: entries.update().where(entries.c.chain == run.id, entries.c.seq == 1).values(body="?"),
                "seal": lambda: chains.update().where(chains.c.id == run.id).values(seal="?"),
            }[what]()
        )


def written(shop, run):
    with shop.tx() as tx:
        return tx.execute(select(entries).where(entries.c.chain == run.id).order_by(entries.c.seq)).all()


@pytest.mark.parametrize("what", ["prompt", "arguments"])
def test_a_run_with_a_damaged_part_is_named_in_lists_cannot_be_approved_and_can_be_cancelled(pair, what):
    damage(pair, pair.bad, what)

    listed = {run.id: run for run in pair.runs.list().items}
    assert (listed[pair.bad.id].reason, listed[pair.good.id].reason) == ("record_damaged", "approval")
    assert pair.bad.id in listed[pair.bad.id].detail
    assert len(pair.calls.list().items) == len(pair.clerk.runs.recent().items) == 2
    asked = {each.run: (each.may_decide, bool(each.damage)) for each in pair.manager.approvals.list().items}
    assert asked == {pair.bad.id: (False, True), pair.good.id: (True, False)}
    assert f"runs cancel {pair.bad.id}" in pair.cli("approvals", "list").text

    assert (pair.bad.id in pair.cli("calls", "list").text) == (what == "arguments")

    with pytest.raises(Corrupt):
        pair.manager.approvals.approve(pair.bad.approvals[0].id)
    assert pair.clerk.runs.cancel(pair.bad.id).state == "cancelled"
    pair.manager.approvals.approve(pair.good.approvals[0].id)
    assert len(pair.effects()) == 1


def test_a_call_that_is_damaged_after_its_approval_is_held_and_never_sent(pair):
    pair.manager.approvals.approve(pair.bad.approvals[0].id, detach=True)
    damage(pair, pair.bad, "arguments")

    held = pair.clerk.runs.wait(pair.bad.id)

    assert (held.state, held.reason, pair.effects()) == ("held", "record_damaged", [])
    assert "does not match its digest" in held.detail
    assert pair.clerk.runs.cancel(pair.bad.id).state == "cancelled"


@pytest.mark.parametrize("what", ["entry", "seal"])
def test_a_driver_holds_a_run_whose_chain_is_damaged_and_adds_nothing_to_it(pair, what):
    pair.manager.approvals.approve(pair.bad.approvals[0].id, detach=True)
    damage(pair, pair.bad, what)
    before = written(pair, pair.bad)

    held = pair.clerk.runs.wait(pair.bad.id)

    assert (held.state, held.reason, pair.effects()) == ("held", "record_damaged", [])
    assert written(pair, pair.bad) == before


def test_a_worker_holds_such_a_run_and_it_goes_on_once_it_is_mended(pair):
    pair.manager.approvals.approve(pair.bad.approvals[0].id, detach=True)
    first = written(pair, pair.bad)[0]
    damage(pair, pair.bad, "entry")

    Executor(pair.services.runtime, "worker").take(pair.bad.id).result()
    assert [run.id for run in pair.runs.list(state="held").items] == [pair.bad.id]

    with pair.tx() as tx:
        tx.execute(entries.update().where(entries.c.chain == first.chain, entries.c.seq == 1).values(body=first.body))
    assert (pair.runs.resume(pair.bad.id).state, len(pair.effects())) == ("succeeded", 1)
    assert pair.verify().ok


@pytest.mark.parametrize("what", ["entry", "seal"])
def test_a_run_whose_chain_is_damaged_is_cancelled_without_adding_to_it(pair, what):
    damage(pair, pair.bad, what)
    before = written(pair, pair.bad)

    assert pair.clerk.runs.cancel(pair.bad.id).state == "cancelled"

    assert [each.run for each in pair.manager.approvals.list().items] == [pair.good.id]
    with pytest.raises(Conflict):
        pair.manager.approvals.approve(pair.bad.approvals[0].id)
    assert (written(pair, pair.bad), pair.effects()) == (before, [])


@pytest.mark.parametrize("victim", [0, 1], ids=["parent", "child"])
def test_a_family_with_one_damaged_chain_is_cancelled_whole(shop, victim):
    shop.stock(approval=MANAGERS)
    shop.write("teller.json", json.dumps([REFUND_A1]))
    teller = """
        models.teller = {api = "scripted", script = "teller.json"}
        agents.teller = {description = "Refunds.", model = "teller", tools = ["refund"]}
    """
    shop.configure([call("agent:teller", prompt="A1")], agent={"tools": ["agent:teller"]}, more=teller)
    parent = shop.run("Refund A1")
    damage(shop, [parent, shop.runs.show(parent.approvals[0].run)][victim], "seal")

    shop.runs.cancel(parent.id)

    assert [run.state for run in shop.runs.list().items] == ["cancelled", "cancelled"]

"""One run's damaged record is that run's trouble alone."""

import pytest
from sqlalchemy import select

from counterfoil import Corrupt
from counterfoil.journal.tables import chains, entries, parts
from counterfoil.runs.tables import calls, runs
from tests.support.shop import MANAGERS


@pytest.fixture
def pair(shop):
    """Two refunds that wait for a manager. The tests damage the first."""
    shop.stock(MANAGERS)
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
    assert (listed[pair.bad.id].reason, listed[pair.good.id].reason) == ("record_damaged", None)
    assert pair.bad.id in listed[pair.bad.id].detail
    assert len(pair.calls.list().items) == len(pair.clerk.runs.recent().items) == 2
    asked = {each.run: (each.may_decide, bool(each.damage)) for each in pair.manager.approvals.list().items}
    assert asked == {pair.bad.id: (False, True), pair.good.id: (True, False)}
    assert f"runs cancel {pair.bad.id}" in pair.cli("approvals", "list").text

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

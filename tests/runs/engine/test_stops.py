"""Stops, with which an admin halts acts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text

from counterfoil import Forbidden
from counterfoil.journal.tables import entries
from counterfoil.runs.storage import stops
from counterfoil.testing import call, together
from tests.support.fleet import reaches, until, worker_in
from tests.support.shop import MANAGERS, REFUND_A1, toml
from tests.support.shop_tools import note, tool_options


@tool_options(effect="read", outbound=True, check=lambda ctx: None)
def fetch(page: int) -> int:
    note("fetch")
    return page


def test_a_stop_holds_acts_lets_reads_go_on_and_its_release_carries_the_runs_on(shop):
    shop.configure([call("look_up", order="A1"), REFUND_A1, "Done."])
    clerk, _ = shop.staff()
    stop = shop.cli("--json", "stops", "add", "--reason", "The clerk is suspected.").json["id"]

    run = clerk.run("Go")

    assert (run.state, run.reason, shop.effects(), len(shop.effects("look_up"))) == ("held", "stopped", [], 1)
    assert "suspected" not in run.model_dump_json()
    assert "suspected" in shop.cli("stops", "list").text
    assert clerk.runs.resume(run.id).reason == "stopped"

    assert shop.cli("stops", "release", stop).status == 0
    assert (shop.runs.show(run.id).state, len(shop.effects()), shop.stops.list().items) == ("succeeded", 1, [])
    assert shop.stops.release(stop).runs == []
    with shop.tx() as tx:
        chain = "".join(tx.execute(select(entries.c.body).where(entries.c.chain == "tenant:default")).scalars())
    assert (chain.count('"stop.added"'), chain.count('"stop.released"'), chain.count(stop)) == (1, 1, 2)
    assert shop.verify().ok


def test_only_an_admin_of_the_tenant_has_a_say(sqlite_shop):
    shop = sqlite_shop
    clerk, _ = shop.staff()
    shop.tenants.add("other")
    stop, other = shop.stops.add(reason="Why not."), shop.as_user("operator", tenant="other")

    for attempt in (lambda: clerk.stops.add(reason="No."), clerk.stops.list, lambda: clerk.stops.release(stop.id)):
        with pytest.raises(Forbidden):
            attempt()
    assert (other.stops.list().items, other.run("Go").state) == ([], "succeeded")


@pytest.mark.parametrize(
    ("named", "state", "warned"),
    [
        ({"tool": "ref*"}, "held", False),
        ({"agent": "default", "tool": "refund"}, "held", False),
        ({"agent": "till", "tool": "refund"}, "succeeded", True),
        ({"tool": "refnd"}, "succeeded", True),
        ({"tool": "look_up"}, "succeeded", True),
    ],
)
def test_a_stop_covers_what_it_names_and_warns_if_that_is_nothing(sqlite_shop, named, state, warned):
    stop = sqlite_shop.stops.add(**named, reason="Checking.")

    assert (sqlite_shop.run("Go").state, bool(stop.warnings)) == (state, warned)


def test_an_agents_stop_covers_its_children_and_a_worker_carries_both_on(sqlite_shop):
    shop = sqlite_shop
    till = toml({"api": "scripted", "script": [REFUND_A1, "Refunded."]})
    tables = f'models.till = {till}\nagents.till = {{ model = "till", tools = ["refund"] }}'
    shop.configure([call("agent_till", prompt="Refund A1"), "Done."], agent={"tools": ["agent:till"]}, more=tables)
    shop.stock(approval=MANAGERS)
    clerk, manager = shop.staff()
    run = clerk.run("Go")
    first, second = shop.stops.add(agent="default", reason="One."), shop.stops.add(agent="till", reason="Two.")
    manager.approvals.approve(manager.approvals.list().items[0].id)

    shop.stops.release(second.id)
    assert (shop.runs.show(run.id).reason, shop.effects()) == ("stopped", [])
    shop.stops.release(first.id, detach=True)
    with worker_in(shop):
        reaches(shop, run, "succeeded")
    assert len(shop.effects()) == 1


def test_outbound_reads_that_run_together_are_held_together(sqlite_shop):
    shop = sqlite_shop
    shop.stock(more=[fetch])
    shop.configure([together(*(call("fetch", page=page) for page in range(3))), "Done."])
    stop = shop.stops.add(tool="fetch", reason="It leaks.")

    assert (shop.run("Go").reason, shop.effects("fetch")) == ("stopped", [])
    shop.stops.release(stop.id)
    assert len(shop.effects("fetch")) == 3


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_stop_waits_for_an_intent_that_is_being_committed(shop, monkeypatch):
    """Or that intent, which saw no stop, would be committed after it. One that comes later waits for the stop."""
    looked, go, covering = threading.Event(), threading.Event(), stops.covering

    def look_and_stall(*arguments):
        found = covering(*arguments)
        looked.set()
        assert go.wait(60)
        return found

    def waiting():
        with shop.services.store.read() as tx:
            locks = "SELECT count(*) FROM pg_locks WHERE relation = 'stops'::regclass AND NOT granted"
            return tx.execute(text(locks)).scalar_one()

    clerk, manager = shop.staff()
    monkeypatch.setattr(stops, "covering", look_and_stall)
    with ThreadPoolExecutor() as pool:
        try:
            before = pool.submit(clerk.run, "Go")
            assert looked.wait(60)
            pool.submit(shop.stops.add, reason="Now.")
            until(lambda: waiting() == 1)
            after = pool.submit(manager.run, "Go")
            until(lambda: waiting() == 2)
        finally:
            go.set()

    assert (before.result().state, after.result().reason, len(shop.effects())) == ("succeeded", "stopped", 1)


def test_a_restore_lifts_no_stop(shop, tmp_path):
    released = shop.stops.add(tool="wire", reason="Before.")
    shop.backup(backup := str(tmp_path / "monday.zip"))
    shop.stops.release(released.id)
    stop = shop.stops.add(tool="refund", reason="Since.")

    for _ in range(2):
        shop.restore(backup, overwrite=True)

    assert ([each.id for each in shop.stops.list().items], shop.run("Go").reason) == ([stop.id], "stopped")
    assert shop.verify().ok

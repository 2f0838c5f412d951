import pytest

from counterfoil import Forbidden, Unauthenticated
from counterfoil.erasure.retention import expire
from counterfoil.testing import call
from tests.support.knowledge import embedding_endpoint, found
from tests.support.memory import holding, texts
from tests.support.shop import MANAGERS, REFUND_A1

MARKER = "qzjxkvwmarker"


def test_erasing_a_user_leaves_nothing_of_theirs_and_touches_nobody_elses(shop):
    shop.stock(approval=MANAGERS)
    shop.configure([REFUND_A1, "Done."], agent={"memory": True})
    _, manager = shop.staff()
    user = shop.as_user(shop.users.add(MARKER, group=["sales"]).name)
    token = shop.tokens.create(MARKER).token
    user.memory.add(f"I am {MARKER}.", thread=MARKER, speaker=MARKER)
    user.knowledge.upload(f"{MARKER}.md", text=f"# {MARKER}\n\nAbout {MARKER}.", collection=f"{MARKER}s")
    manager.approvals.approve(user.run(f"Refund {MARKER}", thread=MARKER, key=MARKER).approvals[0].id)
    waiting = user.run(f"Refund {MARKER} again")
    shop.schedules.add(prompt=f"Remind {MARKER}", cron="0 9 * * *", user=MARKER)
    manager.memory.add("Mine.")
    with pytest.raises(Forbidden):
        manager.users.erase(MARKER)
    assert shop.cli("users", "erase", MARKER).status == 2

    receipt = shop.cli("users", "erase", MARKER, "--yes", "--json").json

    assert holding(shop, MARKER) == []
    assert receipt["verified"]
    assert {"memories": 2, "documents": 1, "runs": 2, "tokens": 1}.items() <= receipt["erased"].items()
    with pytest.raises(Unauthenticated):
        shop.as_token(token).memory.list()
    assert (shop.runs.show(waiting.id).state, manager.approvals.list().items) == ("cancelled", [])
    assert (texts(manager), shop.outbox.list().items, shop.verify().ok) == (["Mine."], [], True)
    assert texts(shop.as_user(shop.users.add(MARKER).name)) == []


def test_purging_a_document_follows_it_into_other_users_runs_without_naming_them(shop):
    shop.configure(
        [call("knowledge_search", query="leave"), "See the policy."],
        agent={"memory": True, "tools": ["knowledge.search"]},
    )
    clerk, manager = shop.staff()
    clerk.knowledge.upload("leave.md", text=f"Leave is {MARKER}.", allow=["user:manager"])
    theirs = manager.run("How much leave?")
    clerk.knowledge.upload("leave.md", text=f"Leave is now twice {MARKER}.")
    own = clerk.run("How much leave?")
    assert clerk.knowledge.remove("leave.md").receipt is None
    assert "passages" in holding(shop, MARKER)
    with pytest.raises(Forbidden, match="Another user's run"):
        clerk.knowledge.remove("leave.md", purge=True, with_runs=True)

    receipt = shop.cli("knowledge", "remove", "leave.md", "--purge", "--as", "clerk", "--json").json

    assert holding(shop, MARKER) == []
    assert (receipt["verified"], receipt["runs_exposed"], receipt["receipt"]["other_runs_exposed"]) == (
        True,
        [own.id],
        1,
    )
    assert shop.erasures.show(receipt["id"]).runs_exposed == sorted([own.id, theirs.id])
    assert (len(texts(manager)), found(manager, "leave"), shop.knowledge.check().problems) == (1, [], [])
    assert (manager.runs.show(theirs.id).output, shop.verify().ok) == ("See the policy.", True)


def test_a_forgotten_memory_loses_its_vector(sqlite_world):
    with embedding_endpoint(sqlite_world):
        memory = sqlite_world.memory.add("annual leave")
        sqlite_world.memory.embed()
        assert len(sqlite_world.memory.recall("holiday").items) == 1

        sqlite_world.memory.forget(memory.id)

        assert sqlite_world.memory.recall("holiday").items == []
    with sqlite_world.tx() as tx:
        assert tx.connection.exec_driver_sql("SELECT count(*) FROM search_vectors").scalar() == 0


def test_retention_erases_old_runs_but_not_held_ones_nor_their_episodes(shop):
    clock = shop.stop_the_clock()
    shop.configure(["Hi."], agent={"memory": {"recall": False}}, more='retention.runs = "30d"')
    old, held, carried_on = shop.run("old"), shop.run("held"), shop.run("carried on", thread="t")
    shop.holds.add(held.id, reason="Case 12.")
    clock.advance("29d")
    recent, queued = shop.run("recent"), shop.runs.start("queued", thread="t")
    clock.advance("1d")

    expire(shop.services.store, shop.services.keys, shop.services.folder)

    prompts = [shop.runs.show(run.id).prompt for run in (old, held, carried_on, recent)]
    assert prompts == ["[erased]", "held", "carried on", "recent"]
    assert [(each.cause, each.verified) for each in shop.erasures.finish().items] == [("retention", True)]
    assert shop.erasures.finish().items == []
    assert (shop.runs.wait(queued.id).state, len(texts(shop)), shop.verify().ok) == ("succeeded", 5, True)

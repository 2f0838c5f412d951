"""Keys, threads and forks: the ways in which one run relates to another."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from counterfoil import Conflict, Forbidden, Invalid, NotFound
from counterfoil.testing import LoopbackProvider, call
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.shop_tools import fail, shop_file


def conversation(shop, run):
    return [(message["role"], message["content"]) for message in shop.sent(run)["messages"]]


def test_a_key_gives_one_run_per_owner_and_other_input_is_a_conflict(shop):
    clerk, manager = shop.staff()
    first = clerk.run("Refund A1", key="ticket")
    shop.write("tools.py", "raise RuntimeError")

    assert clerk.runs.start(prompt="Refund A1", key="ticket").id == clerk.run("Refund A1", key="ticket").id == first.id
    for other in ({"prompt": "Refund B2"}, {"prompt": "Refund A1", "thread": "t"}):
        with pytest.raises(Conflict) as refusal:
            clerk.run(**other, key="ticket")
        assert refusal.value.code == "key_conflict"
    assert len(shop.effects()) == 1
    shop.stock()
    assert manager.runs.start(prompt="Refund B2", key="ticket").id != first.id


def test_racing_requests_with_one_key_make_one_run_and_one_refund(shop):
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: shop.run("Refund A1", key="ticket"), range(6)))

    assert {(run.id, run.state) for run in runs} == {(runs[0].id, "succeeded")}
    assert len(shop.effects()) == len(shop.runs.list().items) == 1


def test_a_thread_continues_its_owners_conversation_and_nobody_elses(shop):
    shop.configure(["Hello."])
    clerk, manager = shop.staff()
    clerk.run("One", thread="support")
    other = manager.run("Mine", thread="support")

    second = shop.runs.show(id=shop.cli("run", "Two", "-c", "--as", "clerk", "--json").json["id"])

    assert conversation(shop, second) == [("user", "One"), ("assistant", "Hello."), ("user", "Two")]
    assert conversation(shop, other) == [("user", "Mine")]
    assert conversation(shop, clerk.run("Three")) == [("user", "Three")]
    assert len(clerk.runs.list(thread="support").items) == 2
    with pytest.raises(NotFound):
        shop.run("Four", continue_last=True)


def test_a_thread_takes_one_run_at_a_time_and_is_told_what_a_cancel_left_undone(shop):
    shop.stock(approval=MANAGERS)
    waiting = shop.run("Refund A1", thread="t")
    with pytest.raises(Conflict, match=waiting.id):
        shop.run("Hurry", thread="t")

    assert shop.runs.cancel(id=waiting.id).state == shop.runs.cancel(id=waiting.id).state == "cancelled"
    shop.configure(["Nothing was paid."])
    after = shop.run("What happened?", thread="t")

    assert [role for role, _ in conversation(shop, after)] == ["user", "assistant", "tool", "user"]
    assert "cancelled" in shop.told(after)[0]
    assert shop.approvals.show(id=waiting.approvals[0].id).state == "cancelled"
    with pytest.raises(Conflict, match="already succeeded"):
        shop.runs.cancel(id=after.id)


def test_a_thread_can_move_to_another_api(sqlite_shop):
    shop = sqlite_shop
    with LoopbackProvider([call("look_up", order="A1") | {"thinking": "Private."}, "It cost 40."]) as provider:
        shop.configure(provider=provider, model={"api": "anthropic"})
        shop.run("What did A1 cost?", thread="t")
    shop.configure(["Yes."])

    run = shop.run("Sure?", thread="t")

    _, asked, result, answer, _ = shop.sent(run)["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"order": "A1"}
    assert (result["tool_call_id"], answer["content"]) == (asked["tool_calls"][0]["id"], "It cost 40.")
    assert "Private." not in json.dumps(shop.sent(run))


def test_a_fork_keeps_earlier_effects_without_repeating_them(shop):
    shop.write("AGENTS.md", "Old.")
    shop.configure([REFUND_A1, call("look_up", order="A1"), "Done."])
    source = shop.run("Refund A1")
    shop.write("AGENTS.md", "New.")

    pinned, repinned = shop.runs.fork(id=source.id, at=1), shop.runs.fork(id=source.id, repin=True)

    assert shop.runs.request(id=pinned.id, number=1).body == shop.runs.request(id=source.id, number=2).body
    assert conversation(shop, repinned) == [("system", "New."), *conversation(shop, source)[1:]]
    assert (len(shop.effects()), len(shop.effects("look_up"))) == (1, 2)
    assert shop.runs.fork(id=pinned.id, at=2).usage.steps == 1
    with pytest.raises(Invalid):
        shop.runs.fork(id=source.id, at=4)
    assert shop.verify().ok


def break_the_settings(ctx):
    shop_file("counterfoil.toml").write_text("broken")


def test_a_fork_that_meets_a_broken_file_midway_keeps_its_key(sqlite_shop):
    shop, settings = sqlite_shop, sqlite_shop.root / "counterfoil.toml"
    source, sound = shop.runs.cancel(shop.runs.start("Refund A1").id), settings.read_bytes()
    shop.stock(after=break_the_settings)
    with pytest.raises(Invalid, match="The run is kept"):
        shop.with_key("k").runs.fork(id=source.id, at=0)
    shop.stock()
    settings.write_bytes(sound)

    with pytest.raises(Conflict) as refusal:
        shop.with_key("k").runs.fork(id=source.id, at=0)

    assert (refusal.value.code, len(shop.runs.list().items), len(shop.effects())) == ("key_in_use", 2, 1)


def test_a_fork_inherits_no_approval_and_is_only_its_owners_to_make(shop):
    shop.stock(approval=MANAGERS)
    clerk, manager = shop.staff()
    source = clerk.run("Refund A1")
    manager.approvals.approve(id=source.approvals[0].id)

    fork = clerk.runs.fork(id=source.id, at=0)

    assert fork.state == "waiting"
    assert fork.approvals[0].digest != source.approvals[0].digest
    assert len(shop.effects()) == 1
    with pytest.raises(Forbidden):
        shop.runs.fork(id=source.id)


def test_a_run_with_an_unknown_write_is_not_forked_until_that_is_resolved(sqlite_shop):
    shop = sqlite_shop
    shop.stock(after=partial(fail, error=OSError("reset")))
    source = shop.runs.cancel(id=shop.run("Refund A1").id)
    with pytest.raises(Conflict, match="might repeat"):
        shop.runs.fork(id=source.id)

    shop.calls.resolve(id=source.unknown_calls[0], happened=True, reason="In the ledger")

    assert "took effect" in shop.told(shop.runs.fork(id=source.id))[0]
    assert len(shop.effects()) == 1
    assert shop.verify().ok


def test_a_run_is_absent_to_other_members_and_tenants_and_read_only_to_an_auditor(shop):
    clerk, manager = shop.staff()
    shop.users.add(name="auditor", role="auditor")
    shop.tenants.add(name="acme")
    run = clerk.run("Refund A1")
    call_id = clerk.calls.list().items[0].id

    for stranger in (manager, shop.as_user("operator", tenant="acme")):
        assert stranger.runs.list().items == stranger.calls.list().items == []
        for verb in ("show", "watch", "wait", "resume", "cancel", "fork", "context", "replay", "export"):
            with pytest.raises(NotFound) as hidden:
                stranger.call(f"runs.{verb}", id=run.id)
            assert hidden.value.message == f"There is no run {run.id}."
        with pytest.raises(NotFound):
            stranger.calls.show(id=call_id)

    auditor = shop.as_user("auditor")
    assert auditor.runs.export(id=run.id).entries
    assert auditor.verify().ok
    for attempt in (lambda: auditor.run("Hello"), lambda: auditor.runs.cancel(id=run.id), clerk.verify):
        with pytest.raises(Forbidden):
            attempt()


def test_a_call_that_a_fork_took_over_is_not_also_made_by_the_held_run(sqlite_shop):
    shop = sqlite_shop
    held = shop.runs.start(prompt="Refund A1")
    shop.stock(revision=2)
    assert shop.runs.wait(id=held.id).reason == "tool_changed"

    shop.runs.fork(id=held.id, at=0, repin=True)
    shop.stock()

    assert (shop.runs.resume(id=held.id).state, len(shop.effects())) == ("succeeded", 1)

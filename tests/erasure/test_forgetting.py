import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from counterfoil import Conflict, Forbidden, NotFound
from counterfoil.app.dispatch import dispatch
from counterfoil.erasure.verification import finish_deferred
from counterfoil.journal import outbox, part_erasure
from counterfoil.journal.tables import lineage, parts
from counterfoil.kernel import crash_points
from counterfoil.kernel.caller import Local
from counterfoil.memory.contract import ADD
from counterfoil.testing import call
from counterfoil.testing.provider import LoopbackProvider
from tests.support.forking import killed_at
from tests.support.memory import holding, recalled, texts
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.world import eventually

MARKER = "qzjxkvwmarker"
SECRET = f'My "door code" is {MARKER}, café'
TOOLS = ["memory.add", "memory.recall", "refund"]
BYSTANDER = f"""
    import counterfoil
    with counterfoil.open() as project:
        for line in range(2):
            print(len(project.memory.recall({MARKER!r}).items), flush=True)
            sys.stdin.readline()
    sys.exit()
"""


@pytest.fixture
def play():
    """Sets the model's replies. They come over HTTP, since a script in the settings would be kept in the manifest."""
    providers = []

    def play(shop, script, **agent):
        providers.append(LoopbackProvider(script).__enter__())
        shop.configure(provider=providers[-1], agent={"memory": True, "tools": TOOLS} | agent)

    yield play
    for provider in providers:
        provider.__exit__(None, None, None)


def test_a_marker_that_was_recalled_into_a_run_is_in_no_file_once_forgotten(shop, play):
    play(shop, [call("memory_recall", query="door code"), f"You said: {SECRET.upper()}"])
    kept, memory = shop.memory.add("An unrelated note."), shop.memory.add(SECRET)
    run = shop.run("What is my door code?")
    bystander = shop.spawn(before=BYSTANDER, stdin=subprocess.PIPE)
    try:
        assert bystander.stdout.readline() == b"2\n"
        assert {"memories", "parts", "search_pages"} <= set(holding(shop, MARKER))

        receipt = shop.memory.forget(memory.id)

        assert holding(shop, MARKER) == []
        assert bystander.communicate(b"\n", timeout=60)[0] == b"0\n"
    finally:
        bystander.kill()
    assert (receipt.verified, receipt.runs_exposed, receipt.erased["memories"]) == (True, [run.id], 2)
    assert ("WAL" in str(receipt.not_covered)) == bool(shop.database_url)
    assert texts(shop) == [kept.text]
    assert shop.runs.show(run.id).prompt == "What is my door code?"
    assert [request.erased for request in shop.runs.replay(run.id).requests] == [True, True]
    shop.runs.export(run.id, out=str(shop.root / "run.jsonl"))
    assert shop.verify().ok
    assert shop.verify(str(shop.root / "run.jsonl")).ok


def test_a_restatement_in_other_words_loses_its_episode_and_with_runs_its_runs(shop, play):
    play(shop, [f"It is {MARKER}."])
    memory = shop.memory.add(SECRET)
    first = shop.run("What is my door code?", thread="t")
    play(shop, [f"Still {MARKER}."], memory={"recall": False})
    turn, fork, unrelated = shop.run("Again?", thread="t"), shop.runs.fork(first.id, repin=True), shop.runs.start("Hi")
    exposed = sorted([first.id, turn.id, fork.id])

    preview = shop.memory.forget(memory.id, dry_run=True)
    assert (preview.runs_exposed, preview.erased["memories"], preview.erased["runs"]) == (exposed, 4, 0)
    assert (len(texts(shop)), shop.erasures.list().items) == (4, [])

    receipt = shop.memory.forget(memory.id, with_runs=True)

    assert (receipt.verified, receipt.runs_exposed, receipt.erased["runs"]) == (True, exposed, 3)
    assert holding(shop, MARKER) == []
    assert [shop.runs.show(each.id).prompt for each in (first, unrelated)] == ["[erased]", "Hi"]
    assert shop.verify().ok


def test_exposure_follows_an_episode_into_the_runs_that_recalled_it(sqlite_shop, play):
    play(sqlite_shop, [f"The penguin knows {MARKER}."])
    memory = sqlite_shop.memory.add(SECRET)
    first, second = sqlite_shop.run("door"), sqlite_shop.run("penguin")

    receipt = sqlite_shop.memory.forget(memory.id)

    assert (receipt.runs_exposed, texts(sqlite_shop)) == (sorted([first.id, second.id]), [])


def test_exposure_follows_a_prompt_into_a_child_run(sqlite_shop):
    with (
        LoopbackProvider([call("agent_helper", prompt=f"Spell {MARKER}"), "Done."]) as parent,
        LoopbackProvider([f"It is {MARKER}."]) as child,
    ):
        helper = f"""
            models.helper = {{ api = "openai-chat", model = "m", base_url = "{child.url}" }}
            agents.helper = {{ model = "helper" }}
        """
        sqlite_shop.configure(provider=parent, agent={"memory": True, "tools": ["agent:helper"]}, more=helper)
        memory = sqlite_shop.memory.add(SECRET)
        assert sqlite_shop.run("door").output == "Done."

    receipt = sqlite_shop.memory.forget(memory.id, with_runs=True)

    assert (receipt.verified, len(receipt.runs_exposed), holding(sqlite_shop, MARKER)) == (True, 2, [])


def test_the_call_that_stored_a_memory_is_erased_with_it_and_other_facts_are_left(sqlite_shop, play):
    facts = [f"The user's door code: {MARKER}", "The user likes golf.", f"Door code {MARKER} opens it."]
    play(sqlite_shop, [*(call("memory_add", text=text) for text in facts), "Noted."])
    clerk, _ = sqlite_shop.staff()
    run = clerk.run("Remember what I told you.")
    ids = {memory.text: memory.id for memory in clerk.memory.list().items}

    receipt = clerk.memory.forget(ids[facts[0]])

    assert (receipt.verified, receipt.runs_exposed, receipt.memories_exposed) == (True, [run.id], [ids[facts[1]]])
    assert (holding(sqlite_shop, MARKER), texts(clerk)[1:]) == ([], [facts[1]])


def test_a_memory_stored_by_a_single_call_or_under_a_key_leaves_no_copy(sqlite_shop, play):

    play(sqlite_shop, [])
    sqlite_shop.tools.call("memory.add", arguments={"subject": "door", "predicate": "code", "value": MARKER})
    repeat = dispatch(
        sqlite_shop.services, Local(), ADD, {"subject": "door", "predicate": "code", "value": MARKER}, key="k"
    )

    assert sqlite_shop.memory.forget(repeat.id).verified
    assert holding(sqlite_shop, MARKER) == []


def test_forgetting_an_episode_erases_the_prompt_and_answer_that_it_copied(sqlite_shop, play):
    play(sqlite_shop, [f"Noted, {MARKER}."])
    sqlite_shop.run(SECRET)

    assert sqlite_shop.memory.forget(sqlite_shop.memory.list().items[0].id).verified
    assert holding(sqlite_shop, MARKER) == []


def test_nothing_comes_back_when_the_outbox_drains(sqlite_shop, play):
    play(sqlite_shop, [f"It is {MARKER}."])
    memory = sqlite_shop.memory.add(SECRET)
    consumers = sqlite_shop.services.consumers
    write_episode = consumers.pop("memory.episode")
    consumers["memory.episode"] = lambda message: 1 / 0
    sqlite_shop.run("What is my door code?")
    consumers["memory.episode"] = write_episode

    sqlite_shop.memory.forget(memory.id)

    assert sqlite_shop.outbox.retry(sqlite_shop.outbox.list().items[0].id).state == "done"
    assert texts(sqlite_shop) == []
    assert outbox.drain(sqlite_shop.services.store, consumers) == 0


def test_an_unfinished_run_and_its_thread_carry_on_without_it(sqlite_shop, play):
    sqlite_shop.stock(approval=MANAGERS)
    play(sqlite_shop, [REFUND_A1, "Done."])
    clerk, manager = sqlite_shop.staff()
    memory = clerk.memory.add(SECRET)
    run = clerk.run("Refund my door", thread="t")

    clerk.memory.forget(memory.id)
    manager.approvals.approve(run.approvals[0].id)

    assert (clerk.runs.show(run.id).output, len(sqlite_shop.effects())) == ("Done.", 1)
    assert sqlite_shop.sent(run)["messages"][0]["content"] == "[erased]"
    play(sqlite_shop, ["Yes."])
    later = clerk.run("Is my door refunded?", thread="t")
    assert (later.output, sqlite_shop.sent(later)["messages"][0]["content"]) == ("Yes.", "[erased]")
    assert holding(sqlite_shop, MARKER) == []


@pytest.mark.parametrize("point", ["after_tool", "after_model"])
def test_a_driver_in_the_middle_of_a_step_neither_keeps_nor_sends_it(sqlite_shop, play, monkeypatch, point):
    automatic = point == "after_model"
    script = [call("memory_recall", query="golf" if automatic else "door"), "Done."]
    play(sqlite_shop, script, memory=automatic)
    memory, receipts = sqlite_shop.memory.add(SECRET), []

    def forget(name):
        if name == point and not receipts:
            with sqlite_shop.open() as other:
                receipts.append(other.memory.forget(memory.id))

    monkeypatch.setattr(crash_points, "listeners", [forget])
    run = sqlite_shop.run("door")

    if automatic:
        assert (run.output, sqlite_shop.sent(run)["messages"][0]["content"]) == ("Done.", "[erased]")
    else:
        assert "has been erased" in sqlite_shop.told(run)[0]
    assert holding(sqlite_shop, MARKER) == []


def test_a_reply_that_lands_after_its_run_was_erased_is_erased_in_its_turn(shop, play, monkeypatch):
    play(shop, [f"It is {MARKER}."])
    memory, receipts = shop.memory.add(SECRET), []

    def forget(name):
        if name == "after_model":
            receipts.append(shop.memory.forget(memory.id, with_runs=True))

    monkeypatch.setattr(crash_points, "listeners", [forget])
    shop.run("door")

    assert (receipts[0].state, receipts[0].kept[0].reason) == ("pending", "still_running")
    finish_deferred(shop.services.store, shop.services.keys, shop.services.folder)
    assert shop.erasures.list().items[0].verified
    assert holding(shop, MARKER) == []


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_an_erasure_waits_for_a_copy_that_is_being_committed_beside_it(world):
    memory = world.memory.add(SECRET)
    world.memory.forget(world.memory.add("This makes the tenant's chain.").id)

    with ThreadPoolExecutor(1) as pool:
        with world.tx() as tx:
            assert not part_erasure.any_erased(tx, "default", [memory.id])
            forgetting = pool.submit(world.memory.forget, memory.id)
            eventually(lambda: not texts(world))
            copy = {"id": "prt_copy", "tenant": "default", "owner": tx.caller.id, "chain": "elsewhere"}
            tx.execute(parts.insert().values(**copy, salt=b"", content=SECRET.encode()))
            tx.execute(lineage.insert().values(tenant="default", source=memory.id, part="prt_copy"))
            assert not wait([forgetting], timeout=0.3).done
        assert forgetting.result().erased["parts"] == 1

    assert holding(world, MARKER) == []


def test_a_member_cannot_erase_what_a_run_that_made_a_write_said(sqlite_shop, play):
    play(sqlite_shop, [call("refund", order=MARKER, amount=40), "Done."])
    clerk, _ = sqlite_shop.staff()
    memory = clerk.memory.add(MARKER)
    run = clerk.run(f"Refund {MARKER}")

    for attempt in (lambda: clerk.memory.forget(memory.id, with_runs=True), lambda: clerk.runs.erase(run.id)):
        with pytest.raises(Forbidden, match=f"{run.id} made a write"):
            attempt()
    assert len(texts(clerk)) == 2
    receipt = clerk.memory.forget(memory.id)

    assert (receipt.state, [(each.id, each.reason) for each in receipt.kept]) == (
        "incomplete",
        [(run.id, "made_a_write")],
    )
    assert sqlite_shop.calls.list().items[0].arguments["order"] == MARKER
    assert sqlite_shop.runs.erase(run.id).verified
    assert clerk.erasures.show(receipt.id).verified
    assert holding(sqlite_shop, MARKER) == []


def test_a_legal_hold_stops_everyone_until_it_is_lifted(shop, play):
    play(shop, [f"It is {MARKER}."])
    memory = shop.memory.add(SECRET)
    first = shop.run("door", thread="t")
    held = shop.run("Again?", thread="t")
    sent = shop.runs.request(held.id, 1).body
    shop.holds.add(held.id, reason="Case 12.")

    with pytest.raises(Conflict, match="legal hold"):
        shop.runs.erase(held.id)
    receipt = shop.memory.forget(memory.id, with_runs=True)
    shop.runs.erase(first.id)
    shop.users.erase("operator")

    assert (receipt.state, [(each.id, each.reason) for each in receipt.kept]) == (
        "incomplete",
        [(held.id, "legal_hold")],
    )
    assert (recalled(shop, "door"), shop.runs.request(held.id, 1).body) == ([], sent)
    assert "Case 12." in shop.cli("holds", "list").text
    assert shop.cli("holds", "release", held.id).status == 0
    assert [each.verified for each in shop.erasures.list().items] == [True] * 3
    assert holding(shop, MARKER) == []
    assert shop.verify().ok


def test_the_same_words_elsewhere_are_reported_only_if_they_are_the_callers_own(sqlite_shop):
    clerk, manager = sqlite_shop.staff()
    manager.memory.add(SECRET)
    first, second = (clerk.memory.add(SECRET, kind=kind) for kind in ("semantic", "working"))

    receipt = clerk.memory.forget(first.id)

    assert (receipt.verified, [(each.id, each.reason) for each in receipt.kept]) == (
        False,
        [(second.id, "separate_copy")],
    )
    assert clerk.memory.forget(second.id).verified
    assert clerk.erasures.show(receipt.id).verified
    assert texts(manager) == [SECRET]
    with pytest.raises(NotFound):
        manager.erasures.show(receipt.id)


def test_an_erasure_killed_at_any_commit_is_absent_or_is_finished_later(shop, play):
    play(shop, [f"It is {MARKER}."])
    memory = None

    for boundary in itertools.count(1):
        if memory is None:
            memory, run = shop.memory.add(SECRET), shop.run("door")
        before = len(shop.erasures.list().items)
        killed = killed_at(boundary, shop.root, "memory.forget", {"id": memory.id, "with_runs": True})
        if len(shop.erasures.list().items) == before:
            assert (len(recalled(shop, MARKER)), shop.runs.show(run.id).prompt) == (2, "door")
            continue
        finish_deferred(shop.services.store, shop.services.keys, shop.services.folder)
        receipt, memory = shop.erasures.list().items[0], None
        assert (receipt.verified, receipt.erased["memories"], receipt.erased["runs"]) == (True, 2, 1)
        assert holding(shop, MARKER) == []
        if not killed:
            break

    assert boundary > 6
    assert shop.verify().ok

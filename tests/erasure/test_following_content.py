"""Erasure goes where the words went, and nowhere else."""

import io
import json
import os
import re
import sys
from contextlib import ExitStack

import pytest
from sqlalchemy import select

from counterfoil.erasure.restatements import Statements
from counterfoil.journal.tables import entries, lineage, parts
from counterfoil.kernel import crash_points
from counterfoil.testing import call
from counterfoil.testing.provider import LoopbackProvider
from tests.support.memory import holding, recalled, texts

CODE = "4821397760154"
SENTENCE = "The zanzibarish subsidiary will be wound up before the autumn audit."
REPORT = f"Sales were steady in every region. {SENTENCE} Hiring resumes in spring."


@pytest.fixture
def serve():
    """Gives a shop's agent a model that reacts to what it is sent, and returns its provider."""
    with ExitStack() as stack:

        def serve(shop, model, more="", **agent):
            provider = stack.enter_context(LoopbackProvider(model))
            shop.configure(provider=provider, agent={"memory": True} | agent, more=more)
            return provider

        yield serve


def prompt_of(request):
    return next(message.text for message in reversed(request.messages) if message.role == "user")


def reader(request):
    """Searches when asked to, and quotes the sentence whenever it can see it."""
    if prompt_of(request).startswith("Search") and not request.step:
        return call("knowledge_search", query="subsidiary")
    return f'It says "{SENTENCE}"' if SENTENCE in request.text and "quote" in prompt_of(request) else "Nothing to add."


def test_forgetting_one_note_after_sixty_chats_loses_only_what_repeats_it(sqlite_shop, serve):
    def model(request):
        told = re.search(r"locker code is (\d+)", request.text)
        return f"It is {told[1]}." if told and "code" in prompt_of(request) else "I have noted that down for later."

    provider = serve(sqlite_shop, model)
    note = sqlite_shop.memory.add(f"My gym locker code is {CODE}.")
    for number in range(60):
        sqlite_shop.run("What is my locker code?" if number == 30 else f"I went to the gym on day {number}.")

    receipt = sqlite_shop.memory.forget(note.id)

    assert (receipt.verified, receipt.erased["memories"], len(receipt.runs_exposed) > 1) == (True, 2, True)
    assert (len(texts(sqlite_shop)), holding(sqlite_shop, CODE)) == (59, [])
    assert sqlite_shop.memory.forget(sqlite_shop.memory.list(limit=100).items[-1].id).erased["memories"] == 1
    sqlite_shop.run("What is my locker code?")
    assert CODE not in provider.requests[-1].text


@pytest.mark.parametrize("secret", [CODE, "marzipanfox"])
@pytest.mark.parametrize(
    "prompts", [["Remember that my door code is {}"], ["The code of my door is {}", "Remember it"]]
)
def test_the_words_that_a_memory_was_made_from_go_with_it(shop, serve, secret, prompts):
    def model(request):
        if not prompt_of(request).startswith("Remember"):
            return "Fine."
        return f"Saved: {secret}." if request.step else call("memory_add", text=f"User's door code: {secret}")

    provider = serve(shop, model, tools=["memory.add"])
    unrelated = shop.run("I like trains.", thread="t")
    for prompt in prompts:
        shop.run(prompt.format(secret), thread="t")

    receipt = shop.memory.forget(shop.memory.list(kind="semantic").items[0].id)

    assert (receipt.verified, holding(shop, secret), len(texts(shop))) == (True, [], 1)
    assert shop.runs.show(unrelated.id).prompt == "I like trains."
    assert shop.run("What is my door code?", thread="t").state == "succeeded"
    assert secret.encode() not in provider.requests[-1].body


@pytest.mark.parametrize(
    ("note", "prompt", "reply", "repeated"),
    [
        ("My password is swordfish.", "What is my password?", "Swordfish.", True),
        ("My password is swordfish.", "What is my password?", "I cannot tell you your password.", False),
        ("The user is allergic to penicillin.", "Any risks?", "Mind your penicillin allergy.", True),
        ("The user earns 91,250 a year.", "Can I afford it?", "On 91250, yes.", True),
        ("The customer wants to be called Dr Okafor.", "Refund A1", "Dear Dr Okafor, it is done.", True),
        ("The user lives in Lyon.", "Trains to Lyon?", "Lyon is two hours away.", False),
        ("The user Alice plays golf on Mondays.", "Hello", "Hello Alice, it is Monday.", False),
        ("The user drinks coffee in the morning.", "Hello", "Good morning!", False),
        ("The user moved house on 2024-03-08.", "When is Easter?", "In 2024, on 31 March.", False),
        ("我对青霉素过敏", "要注意什么", "你对青霉素过敏，请小心。", True),  # noqa: RUF001
    ],
)
def test_a_reply_repeats_a_note_if_it_gives_away_what_the_note_says(note, prompt, reply, repeated):
    statements = Statements()
    statements.add_note(note, others=["Her name is Alice."])

    assert statements.repeated_in(json.dumps(reply), prompt) is repeated


def test_the_command_line_first_lists_the_other_memories_that_would_go(sqlite_shop, serve, monkeypatch):
    serve(sqlite_shop, lambda request: f"It is {CODE}.")
    note, alone = sqlite_shop.memory.add(f"My door code is {CODE}."), sqlite_shop.memory.add("I like trains.")
    sqlite_shop.run("What is my door code?")
    monkeypatch.setattr(sys, "stdin", io.StringIO())

    asked = sqlite_shop.cli("memory", "forget", note.id)

    assert (asked.status, "User: What is my door code?" in asked.stderr, len(texts(sqlite_shop))) == (2, True, 3)
    assert sqlite_shop.cli("memory", "forget", alone.id).status == 0
    assert "Verified." in sqlite_shop.cli("memory", "forget", note.id, "--yes").text
    assert texts(sqlite_shop) == []


def test_a_purged_documents_sentence_goes_wherever_it_was_quoted(shop, serve):
    provider = serve(shop, reader, tools=["knowledge.search"])
    shop.knowledge.upload("report.md", text=REPORT)
    silent = shop.run("Search for the plan.", thread="t")
    quoting = [shop.run("Now quote it.", thread="t"), shop.run("Can you quote that again?")]
    assert all(SENTENCE in run.output for run in quoting)
    assert shop.knowledge.remove("report.md", purge=True, dry_run=True).erased["memories"] == 2

    removed = shop.knowledge.remove("report.md", purge=True)

    assert (removed.verified, holding(shop, "zanzibarish"), len(texts(shop))) == (True, [], 1)
    assert shop.runs.show(silent.id).output == "Nothing to add."
    shop.run("Please quote it once more.", thread="t")
    assert SENTENCE not in provider.requests[-1].text


def test_a_quotation_that_the_purger_may_not_erase_is_not_verified(sqlite_shop, serve):
    serve(sqlite_shop, reader, tools=["knowledge.search"])
    clerk, manager = sqlite_shop.staff()
    clerk.knowledge.upload("report.md", text=REPORT, allow=["user:manager"])
    manager.run("Search, and quote it.")

    receipt = clerk.knowledge.remove("report.md", purge=True).receipt

    assert (receipt.state, [each.reason for each in receipt.kept]) == ("incomplete", ["not_the_owner"])
    assert texts(manager) == []


@pytest.mark.parametrize("withdraw", ["private", "removed"])
def test_a_memory_that_quotes_a_withdrawn_document_is_not_sent(shop, serve, withdraw):
    def model(request):
        if prompt_of(request).startswith("Search") and request.step == 1:
            return call("memory_add", text=f"The report says: {SENTENCE}")
        if prompt_of(request).startswith("Recall") and not request.step:
            return call("memory_recall", query="subsidiary")
        return reader(request)

    trusting = 'tools."knowledge.search".trusted = true'  # Or a colleague's document would keep episodes out of recall.
    provider = serve(shop, model, trusting, tools=["knowledge.search", "memory.add", "memory.recall"])
    clerk, manager = shop.staff()
    clerk.knowledge.upload("report.md", text=REPORT, allow=["user:manager"])
    manager.run("Search for the subsidiary, and quote it.")
    second = manager.run("Again, quote what is known of the subsidiary.")
    manager.run("I visited the subsidiary.")
    with shop.tx() as tx:
        given = select(lineage.c.source).join(parts, parts.c.id == lineage.c.part).where(parts.c.chain == second.id)
        assert any(source.startswith("rev_") for source in tx.execute(given).scalars())

    if withdraw == "private":
        clerk.knowledge.upload("report.md", text=REPORT, allow=["user:clerk"])
    else:
        clerk.knowledge.remove("report.md")
    before = len(provider.requests)
    manager.run("Recall the subsidiary, and quote it.")

    assert [SENTENCE in request.text for request in provider.requests[before:]] == [False, False]
    assert "I visited the subsidiary." in provider.requests[-1].text
    clerk.knowledge.upload("report.md", text=REPORT, allow=["user:manager"])
    assert sum(SENTENCE in text for text in recalled(manager, "subsidiary")) == 3


def test_a_reply_that_was_on_its_way_is_erased_when_it_lands(shop, serve, monkeypatch):
    serve(shop, lambda request: f"It is {CODE}.")
    note, receipts = shop.memory.add(f"My door code is {CODE}."), []
    forget = lambda point: point == "after_model" and receipts.append(shop.memory.forget(note.id))  # noqa: E731
    monkeypatch.setattr(crash_points, "listeners", [forget])

    run = shop.run("What is my door code?")

    assert (receipts[0].state, receipts[0].kept[0].reason) == ("pending", "still_running")
    assert shop.erasures.show(receipts[0].id).verified
    assert (holding(shop, CODE), shop.runs.show(run.id).prompt) == ([], "What is my door code?")


def test_erasing_a_run_names_the_turn_that_repeats_it_and_leaves_the_rest(sqlite_shop, serve):
    serve(sqlite_shop, lambda request: f"It is {CODE}." if prompt_of(request) == "Which?" else "Fine.")
    first, _, third = (sqlite_shop.run(each, thread="t") for each in (f"My PIN is {CODE}.", "I like trains.", "Which?"))

    receipt = sqlite_shop.runs.erase(first.id)

    assert [(each.id, each.reason) for each in receipt.kept] == [(third.id, "separate_copy")]
    assert texts(sqlite_shop) == ["User: I like trains.\nAssistant: Fine."]
    assert sqlite_shop.runs.erase(third.id).verified
    assert (sqlite_shop.erasures.show(receipt.id).verified, holding(sqlite_shop, CODE)) == (True, [])


def test_a_copy_that_migrate_left_is_named_until_it_is_deleted(world):
    earlier = world.memory.add("Stored before the upgrade.")
    copy = world.write(".counterfoil/before-0011-20260101T000000.zip", b"")
    os.utime(copy, (earlier.stored_at.timestamp() + 0.001,) * 2)

    assert world.memory.forget(world.memory.add("Something quite new.").id).verified
    receipt = world.memory.forget(earlier.id)

    assert (receipt.state, [(each.id, each.reason) for each in receipt.kept]) == (
        "incomplete",
        [(copy.name, "migration_copy")],
    )
    assert copy.name in world.cli("erasures", "show", receipt.id).text
    copy.unlink()
    assert world.erasures.show(receipt.id).verified


@pytest.mark.parametrize("damage", ["parts", "entries"])
@pytest.mark.parametrize("how", ["run", "user", "retention"])
def test_a_damaged_run_can_be_erased(shop, serve, damage, how):
    clock = shop.stop_the_clock()
    serve(
        shop, lambda request: call("memory_add", text="A note.") if not request.step else "Fine.", tools=["memory.add"]
    )
    clerk, _ = shop.staff()
    held = clerk.run("Unrelated.")
    shop.holds.add(held.id, reason="Case 12.")
    damaged = [clerk.run(f"My PIN is {CODE}.", thread="t"), clerk.runs.start(f"It is {CODE}.", thread="u")]
    ids = [held.id, *(run.id for run in damaged)]
    with shop.tx() as tx:
        if damage == "parts":
            tx.execute(parts.update().where(parts.c.chain.in_(ids)).values(salt=b"damaged"))
        else:
            tx.execute(entries.update().where(entries.c.chain.in_(ids), entries.c.seq == 1).values(body="damaged"))

    if how == "run":
        assert [shop.runs.erase(run.id).verified for run in reversed(damaged)] == [True, True]
    elif how == "user":
        assert [each.reason for each in shop.users.erase("clerk").kept] == ["legal_hold"]
    else:
        shop.configure(more='retention.runs = "100d"')
        clock.advance("101d")
        assert [each.verified for each in shop.erasures.finish().items] == [True]
        shop.runs.erase(damaged[1].id)

    assert holding(shop, CODE) == []

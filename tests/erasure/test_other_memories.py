"""Which of a user's other memories go with a forgotten one, and what an import may bring back."""

import json

import pytest

from counterfoil.testing import call
from counterfoil.testing.provider import LoopbackProvider
from tests.support.memory import holding, texts

CODE = "4821397760154"
TOLD = f"My door code is {CODE}"


def history(shop, *turns):
    lines = [{"role": ("user", "assistant")[at % 2], "content": text, "thread": "t"} for at, text in enumerate(turns)]
    return shop.write("history.jsonl", "\n".join(map(json.dumps, lines)))


def id_of(shop, text):
    return next(each.id for each in shop.memory.list().items if each.text == text)


@pytest.mark.parametrize("reply", [f"Got it, {CODE}.", f"Got it, your door code is {CODE}."])
def test_the_imported_turns_that_repeat_it_go_and_a_second_import_leaves_them_out(shop, reply):
    path = history(shop, TOLD, reply, "I like tea", "So do I.", "What is my door code?", f"It is {CODE}.")
    shop.memory.import_(path)

    receipt = shop.memory.forget(id_of(shop, TOLD))
    again = shop.memory.import_(path)

    assert (receipt.verified, len(receipt.memories_erased), holding(shop, CODE)) == (True, 2, [])
    assert (again.added, again.unchanged, again.forgotten) == (0, 3, 3)
    assert "--even-forgotten" in again.warnings[0]
    assert shop.memory.import_(path, even_forgotten=True).added == 3
    assert shop.memory.import_(path).unchanged == 6


def test_an_earlier_export_does_not_bring_back_what_was_forgotten(sqlite_shop):
    turn = sqlite_shop.memory.add(TOLD, kind="episodic", thread="t")
    path = sqlite_shop.write("out.jsonl", sqlite_shop.cli("memory", "export").stdout)
    sqlite_shop.memory.forget(turn.id)

    assert (sqlite_shop.memory.import_(path).forgotten, texts(sqlite_shop)) == (1, [])


@pytest.mark.parametrize("other", [f"The invoice for Jones is number {CODE}", f"My new door code is 5930, not {CODE}"])
def test_a_memory_with_its_own_statement_is_kept_and_named(sqlite_shop, other):
    def model(request):
        prompt = next(message.text for message in reversed(request.messages) if message.role == "user")
        return "Noted." if request.step else call("memory_add", text=other if other in prompt else TOLD)

    with LoopbackProvider(model) as provider:
        sqlite_shop.configure(provider=provider, agent={"memory": True, "tools": ["memory.add"]})
        for text in (TOLD, other):
            sqlite_shop.run(text, thread="t")

    receipt = sqlite_shop.memory.forget(id_of(sqlite_shop, TOLD))

    assert (id_of(sqlite_shop, other), "separate_copy") in [(each.id, each.reason) for each in receipt.kept]
    assert not any(TOLD in text for text in texts(sqlite_shop))


def test_the_same_words_in_another_sense_are_no_copy(sqlite_shop):
    note = sqlite_shop.memory.add("I prefer email")
    sqlite_shop.memory.add("I prefer phone calls, not email, for billing")

    assert sqlite_shop.memory.forget(note.id).verified

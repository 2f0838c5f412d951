"""Histories that outgrow their limit, against a provider that refuses what the real one does."""

import json
import sqlite3

import pytest

from counterfoil import Corrupt
from counterfoil.testing import LoopbackProvider, Status, call, say
from tests.support.bank import APIS, bodies, thoughtful


@pytest.mark.parametrize("api", APIS)
def test_a_run_of_320_steps_with_large_results_pays_once_and_every_request_rebuilds(sqlite_bank, api):
    bank = sqlite_bank
    with LoopbackProvider(bank.reader(318), context_window=64_000) as provider:
        model = {"api": api, "context_window": 64_000, "max_output_tokens": 2_000}
        bank.configure(provider=provider, model=model, agent={"max_steps": 320})
        run = bank.run("Pay I-7, then read the log.")

    assert (run.state, run.usage.steps, bank.payments, provider.refusals) == ("succeeded", 320, ["I-7"], [])
    assert "history.rewritten" in bank.kinds(run)
    bank.check_record(run, bodies(provider))


def test_old_results_are_shortened_before_any_turn_goes_and_the_model_is_told_of_both(bank):
    bank.page_bytes = 2_000
    with LoopbackProvider(bank.reader(30)) as provider:
        bank.configure(provider=provider, agent={"max_history_bytes": 12_000})
        run = bank.run("Pay I-7, then read the log.")

    shortened = next(request for request in provider.requests if "[Shortened" in request.text)
    assert shortened.calls[0].name == "pay"
    assert "left out to fit the context:" not in shortened.text
    prompt, note, *_ = provider.requests[-1].messages
    assert prompt.text == "Pay I-7, then read the log."
    assert "Earlier messages left out to fit the context" in note.text
    assert 'pay(invoice="I-7"): it succeeded. Result: {"receipt":1}' in note.text
    assert len(provider.requests[-1].calls[-1].result) == 2_000
    assert all(len(json.dumps(each.json["messages"], separators=(",", ":"))) < 12_010 for each in provider.requests)
    assert "older messages left out for length: " in bank.cli("runs", "show", run.id).text


def test_a_long_list_of_writes_gives_way_to_counts_and_the_oldest_is_still_not_repeated(sqlite_bank):
    bank = sqlite_bank
    script = iter([*(call("pay", invoice=f"I-{number}") for number in range(60)), call("pay", invoice="I-0"), "Done."])
    with LoopbackProvider(lambda request: next(script)) as provider:
        bank.configure(provider=provider, agent={"max_history_bytes": 4_000, "max_steps": 70})
        bank.run("Pay them all.")

    last = provider.requests[-1]
    note = last.messages[1].text
    counted = int(note.partition("- pay, in ")[2].split()[0])
    assert counted + note.count("- pay(") + len(last.calls) - 1 == len(bank.payments) == 60
    assert len(note) < 1_000
    assert 'Its result was: {"receipt":1}' in last.calls[-1].result


@pytest.mark.parametrize("api", APIS)
def test_a_provider_that_says_too_long_gets_a_shorter_request_and_later_turns_remember(sqlite_bank, api):
    bank = sqlite_bank
    with LoopbackProvider(bank.reader(4), context_window=4_096) as provider:
        bank.configure(provider=provider, model={"api": api, "max_output_tokens": 500, "max_attempts": 1})
        run = bank.run("Pay I-7, then read the log.", thread="t")
        sent = bodies(provider)
        for pages in (8, 12):
            provider.script = bank.reader(pages)
            later = bank.run("Read on.", thread="t")

    assert (run.output, later.output, bank.payments) == ("Done.", "Done.", ["I-7"])
    assert ("model.failed" in bank.kinds(run), "model.failed" in bank.kinds(later)) == (True, False)
    assert "the provider found it too long" in bank.cli("runs", "show", run.id).text
    bank.check_record(run, sent)


@pytest.mark.parametrize("model", [{}, {"context_window": 4_096}])
def test_a_prompt_that_cannot_fit_fails_and_costs_its_thread_nothing(sqlite_bank, model):
    with LoopbackProvider(["Noted."], context_window=4_096) as provider:
        sqlite_bank.configure(provider=provider, model=model)
        prompts = ["word " * 10_000, "Never pay Acme.", "word " * 10_000, "Pay them all."]
        runs = [sqlite_bank.run(prompt, thread="t") for prompt in prompts]

    assert [run.reason for run in runs] == ["context_too_long", None] * 2
    assert "Shorten the prompt" in runs[0].hint
    assert [each.text for each in provider.requests[-1].messages] == ["Never pay Acme.", "Noted.", "Pay them all."]


@pytest.mark.parametrize(("window", "whole"), [(1_000_000, True), (50_000, False), (None, False)])
def test_the_limit_follows_the_models_context_window(sqlite_bank, window, whole):
    with LoopbackProvider(sqlite_bank.reader(16), context_window=window) as provider:
        sqlite_bank.configure(provider=provider, model={"context_window": window} if window else {})
        sqlite_bank.run("Pay I-7, then read the log.")

    assert ("[Shortened" not in provider.requests[-1].text, provider.refusals) == (whole, [])


@pytest.mark.parametrize("api", APIS)
def test_a_thread_carries_on_across_an_edit_of_its_instructions_and_pays_once(bank, api):
    bank.page_bytes = 100
    with LoopbackProvider(bank.reader(1)) as provider:
        bank.configure(provider=provider, model={"api": api})
        for instructions in ("Be brief.", "Be brief.", "Be kind.", "Be kind."):
            bank.write("AGENTS.md", instructions)
            provider.requests.clear()
            run = bank.run("See to I-7.", thread="t")

            assert (run.output, provider.requests[-1].system) == ("Done.", instructions)
            bank.check_record(run, bodies(provider))

    assert (bank.payments, provider.refusals) == (["I-7"], [])
    assert provider.requests[-1].text.count("See to I-7.") == 4
    assert b"Let me see." in provider.requests[-1].body
    assert bank.verify().ok


def test_thinking_that_a_provider_will_not_take_back_is_left_out_and_the_run_goes_on(sqlite_bank):
    words = "messages.1.content.0: Invalid `signature` in `thinking` block"
    refusal = Status(400, body={"type": "error", "error": {"type": "invalid_request_error", "message": words}})
    with LoopbackProvider([thoughtful(say("Hello."))]) as provider:
        sqlite_bank.configure(provider=provider, model={"api": "anthropic"})
        sqlite_bank.run("Hello", thread="t")
        provider.fail_next(refusal)
        run = sqlite_bank.run("Again", thread="t")
        provider.fail_next(refusal, refusal)
        stuck = sqlite_bank.run("And again", thread="t")

    assert [b"Let me see." in body for body in bodies(provider)[1:3]] == [True, False]
    assert (run.state, stuck.reason) == ("succeeded", "thinking_rejected")


def test_a_long_thread_loses_whole_exchanges_and_a_fork_gets_the_history_as_it_was_sent(sqlite_bank):
    bank = sqlite_bank
    bank.page_bytes = 300
    bank.configure([call("read", page=1), call("read", page=2), "x" * 300], agent={"max_history_bytes": 5_000})
    for number in range(8):
        run = bank.run(f"Question {number}", thread="t")

    note, *asked = [message["content"] for message in bank.sent(run)["messages"] if message["role"] == "user"]
    assert "left out to fit the context" in note
    assert 1 < len(asked) < 8
    assert asked == [f"Question {number}" for number in range(8 - len(asked), 8)]
    fork = bank.runs.fork(run.id, at=2)
    assert bank.sent(fork, 1) == bank.sent(run, 3)
    assert bank.sent(bank.runs.fork(fork.id, at=1), 1) == bank.sent(run, 2)


def test_each_turn_of_a_thread_stores_as_much_as_the_one_before(sqlite_bank):
    def stored():
        with sqlite3.connect(sqlite_bank.root / ".counterfoil/counterfoil.db") as database:
            sizes = ("sum(length(body)) FROM entries", "sum(length(content)) FROM objects", "count(*) FROM lineage")
            return sum(database.execute(f"SELECT {size}").fetchone()[0] for size in sizes)

    sqlite_bank.configure(["Noted."])
    marks = []
    for number in range(31):
        sqlite_bank.run("Note this.", thread="t")
        marks += [stored()] if number % 10 == 0 else []

    assert marks[3] - marks[2] < 1.02 * (marks[1] - marks[0])


def test_an_edit_to_a_stored_or_exported_history_is_found(sqlite_bank):
    bank = sqlite_bank
    bank.configure(["Noted."])
    *_, run = (bank.run(prompt, thread="t") for prompt in ("The sum is 40.", "Two", "Three"))
    export = bank.runs.export(run.id).content

    def verifies(text):
        return bank.verify(str(bank.write("run.jsonl", text.encode()))).ok

    assert verifies(export)
    assert not verifies(export.replace("The sum is 40.", "The sum is 90."))
    assert not verifies(export.replace('"version":2', '"version":1', 1))
    assert not verifies(export.rpartition("\n")[0])
    with sqlite3.connect(bank.root / ".counterfoil/counterfoil.db") as database:
        database.execute("DELETE FROM objects WHERE rowid = (SELECT min(rowid) FROM objects WHERE path LIKE 'hist%')")
    assert len(bank.verify().problems) == 2
    with pytest.raises(Corrupt):
        bank.run("Four", thread="t")

"""What the command line says of a run that waits, and how it asks at a terminal."""

import contextlib
import os
import pty

import pytest

from counterfoil.testing import call
from tests.runs.engine.test_waits import ASK, banking
from tests.runs.handlers.test_approval_tiers import Office
from tests.support.mcp_servers import LEGACY
from tests.tools.test_mcp_elicitation import booking

ASKS = {"tools": ["questions.ask", "timers.sleep"]}


def at_a_terminal(shop, *arguments, typing):
    """Types each of `typing` at a prompt. Returns the exit status, what the terminal showed, and standard output."""
    ours, theirs = pty.openpty()
    child = shop.spawn(*arguments, stdin=theirs, stderr=theirs)
    os.close(theirs)
    shown, typing = b"", list(typing)
    try:
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
                if shown.endswith(b"> "):
                    os.write(ours, typing.pop(0).encode())
        return child.wait(), shown.decode(), child.stdout.read().decode()
    finally:
        os.close(ours)
        child.kill()
        child.communicate()


def test_a_terminal_is_asked_there_and_then_and_can_leave_a_question_for_later(sqlite_shop):
    shop, free = sqlite_shop, call("questions_ask", text="Any note?\x1b[2J")
    shop.configure([ASK, call("questions_ask", text="How many?", choices=["2", "1"]), free, "Booked."], agent=ASKS)

    status, shown, out = at_a_terminal(shop, "run", "Book it", typing=["Legal\n", "2\n", "1\n", "\x04"])

    (run,) = shop.runs.list().items
    assert (status, "\x1b" in shown) == (8, False)
    assert all(words in shown for words in ("1. Sales", "2. Marketing", "not one of the choices"))
    assert f"questions answer {run.questions[0].id} TEXT" in out
    assert at_a_terminal(shop, "runs", "wait", run.id, typing=["Für Jo\n"])[::2] == (0, "Booked.\n")
    assert shop.told(run) == ["Marketing", "1", "Für Jo"]


def test_a_terminal_is_asked_in_the_middle_of_a_call(sqlite_shop):
    booking(sqlite_shop, LEGACY, {"window": {"type": "boolean"}})

    status, shown, _ = at_a_terminal(sqlite_shop, "run", "Book it", typing=["2\n"])

    assert (status, "The MCP server 'raw' asks" in shown) == (0, True)
    assert '{"window":false}' in sqlite_shop.told(sqlite_shop.runs.list().items[0])[0]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (ASK, ("waiting for an answer.", "Which cost centre? [Sales / Marketing]", "questions answer qst_")),
        (call("timers_sleep", duration="2d"), ("waiting for a timer.", "sleeping until", "runs wait run_")),
        (None, ("waiting for an event.", "the result of pay", "calls complete KEY")),
    ],
)
def test_a_script_is_told_what_the_run_waits_for_and_what_ends_the_wait(sqlite_shop, step, words):
    sqlite_shop.configure([step, "Done."], agent=ASKS) if step else banking(sqlite_shop)

    ran = sqlite_shop.cli("runs", "show", sqlite_shop.run("Go").id) if step is None else sqlite_shop.cli("run", "Go")

    assert ran.status == (8 if step else 0)
    assert all(each in ran.text for each in words)
    assert "approv" not in ran.text


def test_approvers_see_the_quorum_the_edit_and_who_is_still_needed(sqlite_shop):
    office, cli = Office(sqlite_shop, toml=True), sqlite_shop.cli
    asked = office.ask(20_000)
    waiting = cli("runs", "show", office.run.id).text
    assert all(words in waiting for words in ("for approval.", "directors (approval 1 of 2)", "may be edited: amount"))

    edited = office.approve("mia", asked["managers"], arguments={"amount": 15_000}, reason="Less the credit")
    ran = cli("approvals", "approve", office.pending()["directors"].id, "--as", "dan", "--detach")

    assert "Still needed: 1 of directors." in ran.text
    assert 'edited from pay(invoice="I-7", amount="20000")' in ran.text
    shown = cli("approvals", "show", edited.id).text
    assert all(words in shown for words in ('amount="15000"', 'amount="20000"', "Less the credit"))

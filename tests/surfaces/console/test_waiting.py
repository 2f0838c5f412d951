"""Questions, messages during a run, and an approver's note and edit, in the console."""

import json

import pytest
from playwright.sync_api import expect

from counterfoil import Invalid
from counterfoil.surfaces.console.argument_fields import ArgumentField
from counterfoil.testing import call
from tests.runs.engine.test_waits import ASK
from tests.runs.handlers.test_approval_tiers import IN_TOML, Office

LONG = "Use the Berlin address. " * 12 + "<b>Thanks</b>"


@pytest.fixture
def shop(sqlite_shop):
    sqlite_shop.office = Office(sqlite_shop, toml=True)
    return sqlite_shop


def test_an_owner_answers_and_adds_to_a_run_and_an_approver_edits_its_call(shop, served, open_as):
    office = shop.office
    steps = [ASK, call("questions_ask", text="Any note?"), call("pay", invoice="I-7", amount=20_000)]
    tools = {"tools": ["pay", "questions.ask", "timers.sleep"]}
    shop.configure([*steps, call("timers_sleep", duration="2d"), "Done."], agent=tools, more=IN_TOML)
    office.run = run = shop.as_user("clerk").run("Pay I-7")
    clerk = open_as(served, "clerk")

    clerk.get_by_role("button", name="Marketing").click()
    expect(clerk.get_by_text("Answered.")).to_be_visible()
    shop.runs.wait(run.id)
    clerk.goto(f"/console/chat?thread={run.thread}")
    clerk.get_by_label("Your answer").fill("Half typed")
    clerk.get_by_label("Message").fill(LONG)
    clerk.keyboard.press("Enter")
    expect(clerk.locator(".asked")).to_have_text(["Pay I-7", "Marketing", LONG])
    expect(clerk.get_by_label("Message")).to_have_value("")
    clerk.get_by_role("button", name="Answer", exact=True).click()
    expect(clerk.get_by_text("Answered.")).to_be_visible()
    assert shop.told(shop.runs.wait(run.id)) == ["Marketing", "Half typed"]
    assert LONG in json.dumps(shop.sent(run))

    mia = open_as(served, "mia")
    mia.get_by_role("button", name="Edit").click()
    mia.get_by_label("amount (text)").fill("15000")
    mia.get_by_label("Note").fill("Less the credit")
    mia.get_by_role("button", name="Approve the call").click()
    expect(mia.get_by_text("still needs someone else")).to_be_visible()
    expect(clerk.get_by_text("approval 1 of 2")).to_be_visible()
    expect(clerk.locator(".arguments dd")).to_have_text(['"I-7"', '"15000"', '"I-7"', '"20000"'])
    for name in ("dan", "dee"):
        office.approve(name, office.pending()["directors"])
    expect(clerk.get_by_text("It is sleeping until")).to_be_visible()
    assert (office.paid[-1], "Less the credit" in shop.told(run)[-1]) == (15_000, True)

    clerk.get_by_label("Message").fill("And I-8?")
    clerk.get_by_label("Attach").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"x"})
    clerk.get_by_role("button", name="Send").click()
    expect(clerk.get_by_role("alert")).to_be_visible()
    clerk.get_by_label("Attach").set_input_files([])
    shop.runs.cancel(run.id)
    clerk.get_by_role("button", name="Send").click()
    expect(clerk.locator(".turn")).to_have_count(2)
    assert shop.runs.list(thread=run.thread).items[0].prompt == "And I-8?"


@pytest.mark.parametrize(
    ("value", "typed", "read"),
    [("7", "007", "007"), (7, "7.5", 7.5), (True, "false", False), ("a\nb", '"c\\nd"', "c\nd"), (None, "[1]", [1])],
)
def test_an_edited_value_keeps_its_type(value, typed, read):
    assert ArgumentField("it", value).read(typed) == read


@pytest.mark.parametrize(("value", "typed"), [(7, '"7"'), (7, "true"), (7, "seven"), ([1], "{}")])
def test_a_value_of_another_type_is_refused(value, typed):
    with pytest.raises(Invalid, match="it must be"):
        ArgumentField("it", value).read(typed)

"""An MCP server's form reaches the run's owner as questions, and their answers go back in its own types."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import mcp_types as types
import pytest

from counterfoil.testing import call
from counterfoil.tools.mcp.config import load_server
from counterfoil.tools.mcp.elicitation import Form
from counterfoil.workers import schedules
from tests.support.mcp_servers import LEGACY, MODERN, RAW, behave, configure, received
from tests.support.world import eventually

SEATS = {"seats": {"type": "integer", "minimum": 1}, "window": {"type": "boolean"}, "note": {"type": "string"}}
ANSWERS = ("many", "2", "Yes", "/skip")
ACCEPTED = {"action": "accept", "content": {"seats": 2, "window": True}}


def form(fields):
    schema = {"type": "object", "properties": fields, "required": [*fields][:2]}
    return {"mode": "form", "message": "How will you travel?", "requestedSchema": schema}


def booking(shop, revision, fields=SEATS, more=""):
    configure(shop.root, raw=RAW)
    behave(shop.root, revision=revision)
    script = [call("mcp:raw.act", ask={"method": "elicitation/create", "params": form(fields)}), "Done."]
    shop.configure(script, agent={"tools": ["mcp:raw.act"]}, more=more)


def reply(shop, run):
    """What the server says that it was answered."""
    return json.loads(shop.told(run)[0])["result"]


def test_an_input_required_result_waits_through_restarts_and_the_call_is_carried_on_once(shop):
    booking(shop, MODERN, more='tools."mcp:raw.act".limits = [{ calls = 1, per = "1h" }]')
    run, texts = shop.run("Book it"), []
    for answer in ANSWERS:
        (question,) = (run := shop.runs.show(run.id)).questions
        assert (run.state, run.reason) == ("waiting", "question")
        texts.append(question.text)
        if answer == "/skip":
            shop.restart()
        shop.questions.answer(question.id, answer)

    assert all(text.startswith("The MCP server 'raw' asks: How will you travel?") for text in texts)
    assert "was not sent" in texts[1]
    assert reply(shop, run) == ACCEPTED
    assert [each["params"].get("requestState") for each in received(shop.root, "tools/call")] == [None, "s"]
    assert (shop.calls.show(question.call).attempts, shop.runs.show(run.id).usage.tool_calls) == (1, 1)
    assert shop.verify().ok


def test_a_write_that_is_cut_off_as_it_is_carried_on_is_not_sent_again(sqlite_shop):
    booking(sqlite_shop, MODERN, {})
    run = sqlite_shop.run("Book it")

    sqlite_shop.killed("questions", "answer", run.questions[0].id, "Accept", point="after_tool")

    assert sqlite_shop.runs.wait(run.id).reason == "outcome_unknown"
    assert len(received(sqlite_shop.root, "tools/call")) == 2


@pytest.mark.parametrize("approved", [False, True])
def test_with_no_answer_in_time_the_server_is_told_unless_the_approval_has_lapsed(sqlite_shop, approved):
    shop, clock = sqlite_shop, sqlite_shop.stop_the_clock()
    booking(shop, MODERN, more='tools."mcp:raw.act".approval = { ttl = "1h" }' * approved)
    run = shop.run("Book it")
    if approved:
        shop.approvals.approve(run.approvals[0].id)

    clock.set(shop.runs.show(run.id).questions[0].expires_at)
    run = shop.runs.wait(run.id)

    if approved:
        assert (run.reason, len(received(shop.root, "tools/call"))) == ("outcome_unknown", 1)
    else:
        assert reply(shop, run) == {"action": "cancel"}


@pytest.mark.parametrize("ending", ["answered", "late", "cancelled"])
def test_a_request_in_the_middle_of_a_call_is_asked_while_the_call_runs(sqlite_shop, ending):
    shop, clock = sqlite_shop, sqlite_shop.stop_the_clock()
    booking(shop, LEGACY)
    run = shop.runs.start("Book it")
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(shop.runs.wait, run.id)
        for answer in ANSWERS if ending == "answered" else ():
            (question,) = eventually(lambda: shop.questions.list().items)
            assert question.run_state == "running"
            shop.questions.answer(question.id, answer)
        if ending != "answered":
            (question,) = eventually(lambda: shop.questions.list().items)
            clock.set(question.expires_at) if ending == "late" else shop.runs.cancel(run.id)

    (record,) = shop.calls.list().items
    assert shop.calls.show(record.id).result["result"] == (ACCEPTED if ending == "answered" else {"action": "cancel"})
    assert (ended.result().state, shop.verify().ok) == ("cancelled" if ending == "cancelled" else "succeeded", True)


def test_a_scheduled_run_has_nobody_to_ask(sqlite_shop):
    shop, clock = sqlite_shop, sqlite_shop.stop_the_clock()
    booking(shop, MODERN)
    shop.schedules.add(cron="* * * * *", prompt="Book it")
    clock.set(clock() + timedelta(minutes=1))
    schedules.fire_due(shop.services.runtime)

    assert reply(shop, shop.runs.wait(shop.runs.list().items[0].id)) == {"action": "decline"}


@pytest.fixture
def server(sqlite_world):
    configure(sqlite_world.root, raw=RAW)
    return load_server(sqlite_world.services.folder, "raw")


@pytest.mark.parametrize(
    ("field", "answer", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "string", "oneOf": [{"const": "1st", "title": "First"}]}, "First", "1st"),
        ({"type": "string", "enum": ["1st"], "enumNames": ["First"]}, "First", "1st"),
        ({"type": "array", "items": {"type": "string", "enum": ["tea", "cake", "soup"]}}, "Tea, cake", ["tea", "cake"]),
    ],
)
def test_an_answer_takes_the_type_of_its_field(server, field, answer, value):
    asked = Form.of(server, types.ElicitRequestFormParams.model_validate(form({"it": field})))

    assert asked.answered(answer).content == {"it": value}
    assert asked.answered("/decline").action == "decline"
    assert "cannot be skipped" in asked.answered("/skip").question()[0]


def test_what_cannot_be_put_as_questions_is_no_form(server):
    nested = [{"type": "object"}, {"type": "array", "items": {"type": "object"}}, {"type": 7}, {"enum": [{}]}, True]

    assert not any(Form.of(server, types.ElicitRequestFormParams.model_validate(form({"it": it}))) for it in nested)
    assert Form.of(server, types.ElicitRequestURLParams(message="Sign in", url="https://example.test")) is None

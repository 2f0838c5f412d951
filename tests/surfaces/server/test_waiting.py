"""Questions, messages, timers and events, as other agents meet them over A2A and MCP."""

import asyncio
import json

import httpx2
import pytest
from mcp import Client
from mcp_types import ElicitResult

from counterfoil.testing import call, together
from tests.runs.engine.test_waits import ASK, banking
from tests.support.mcp_servers import LEGACY, MODERN
from tests.support.peers import TASKS, a2a, a2a_message, mcp, mcp_client, mode_of
from tests.support.serving import serving, token_of
from tests.support.shop import MANAGERS, REFUND_A1
from tests.surfaces.mcp.test_mcp import from_config
from tests.tools.test_mcp_elicitation import booking

TOOLS = {"tools": ["questions.ask", "timers.sleep", "refund"]}
TWO_QUESTIONS = [ASK, call("questions_ask", text="Any note?"), "Booked."]
BOOK = {"name": "project_run", "arguments": {"prompt": "Book it", "key": "k"}}
FORMS = {"elicitation": {"form": {}}}


@pytest.fixture
def shop(sqlite_shop):
    sqlite_shop.configure(TWO_QUESTIONS, agent=TOOLS)
    sqlite_shop.staff()
    sqlite_shop.token = token_of(sqlite_shop, "clerk")
    return sqlite_shop


@pytest.fixture
def served(shop):
    with serving(shop, drives=True) as served:
        yield served


def send(shop, served, message):
    """The task's id, its state and what it says."""
    task = a2a(served, shop.token, "SendMessage", message).json()["result"]["task"]
    said = task["status"].get("message", {"parts": [{"text": ""}]})["parts"][0]["text"]
    return task["id"], task["status"]["state"].removeprefix("TASK_STATE_"), said


def listed(shop, served, state):
    page = a2a(served, shop.token, "ListTasks", {"status": "TASK_STATE_" + state}).json()["result"]
    assert page["totalSize"] == len(page["tasks"])
    return [task["id"] for task in page["tasks"]]


def the_run(shop):
    (run,) = shop.runs.list().items
    return run


def test_over_a2a_the_next_message_answers_a_question_and_no_later_one_if_it_is_sent_again(shop, served):
    id, state, said = send(shop, served, a2a_message("Book it"))
    assert (state, "Which cost centre?" in said, "Sales; Marketing" in said) == ("INPUT_REQUIRED", True, True)
    assert (listed(shop, served, "INPUT_REQUIRED"), listed(shop, served, "WORKING")) == ([id], [])
    assert a2a(served, shop.token, "SendMessage", a2a_message("Legal", taskId=id)).json()["error"]["code"] == -32602

    for answer, expected in (("Sales", "INPUT_REQUIRED"), ("None", "COMPLETED")):
        message = a2a_message(answer, taskId=id)
        assert [send(shop, served, message)[1] for _ in range(2)] == [expected] * 2

    assert shop.told(the_run(shop)) == ["Sales", "None"]


def test_over_a2a_neither_an_answer_nor_a_message_settles_an_approval(shop, served):
    shop.stock(approval=MANAGERS)
    shop.configure([together(REFUND_A1, call("questions_ask", text="May I?")), "Done."], agent=TOOLS)
    id, _, said = send(shop, served, a2a_message("Refund A1"))
    assert ("managers" in said, "May I?" in said) == (True, True)

    for _ in range(2):
        _, state, said = send(shop, served, a2a_message("Yes, approved.", taskId=id))
        assert (state, "does not settle" in said, shop.effects()) == ("INPUT_REQUIRED", True, [])


def test_over_a2a_a_message_on_a_working_task_reaches_the_model_once(shop):
    shop.configure(["Sent."])
    run = shop.as_user("clerk").runs.start("Ship it")
    message = a2a_message("To Berlin.", taskId=run.id) | {"configuration": {"returnImmediately": True}}
    with serving(shop) as served:
        assert [send(shop, served, message)[1] for _ in range(2)] == ["SUBMITTED"] * 2

    assert json.dumps(shop.sent(shop.runs.wait(run.id))).count("To Berlin.") == 1


def test_a_question_in_the_middle_of_a_call_is_carried_too(shop, served):
    booking(shop, LEGACY, {})
    id, state, said = send(shop, served, a2a_message("Book it"))
    assert (state, "The MCP server 'raw' asks" in said, the_run(shop).state) == ("INPUT_REQUIRED", True, "running")
    waiting = mcp(served, shop.token, "tools/call", {"name": "runs_wait", "arguments": {"id": id}})["result"]
    assert "questions_answer" in waiting["content"][-1]["text"]

    assert send(shop, served, a2a_message("Accept", taskId=id))[1] == "COMPLETED"


@pytest.mark.parametrize(("wait", "words"), [("timer", "sleeping until"), ("event", "the result of pay")])
def test_a_timer_or_an_event_needs_no_person(shop, wait, words):
    banking(shop) if wait == "event" else shop.configure([call("timers_sleep", duration="2d"), "Up."], agent=TOOLS)
    with serving(shop, drives=True) as served:
        id, state, said = send(shop, served, a2a_message("Go"))
        task = mcp(served, shop.token, "tasks/get", {"taskId": id}, capabilities=TASKS | FORMS)["result"]
        assert (listed(shop, served, "INPUT_REQUIRED"), listed(shop, served, "WORKING")) == ([], [id])

    assert (state, task["status"]) == ("WORKING", "working")
    assert all(
        words in each and "approv" not in each and "person" not in each for each in (said, task["statusMessage"])
    )


def test_a_stream_stays_open_through_a_sleep_and_ends_at_a_question(shop, served):
    shop.configure([call("timers_sleep", duration="300ms"), ASK, "Booked."], agent=TOOLS)

    events = httpx2.EventSource(a2a(served, shop.token, "SendStreamingMessage", a2a_message("Go")))

    *_, last = (json.loads(event.data)["result"] for event in events if event.data)
    assert "Which cost centre?" in last["statusUpdate"]["status"]["message"]["parts"][0]["text"]


@pytest.mark.parametrize(("revision", "transport"), [(MODERN, "http"), (LEGACY, "http"), (LEGACY, "stdio")])
def test_an_mcp_client_is_asked_by_elicitation_and_may_decline(shop, served, revision, transport):
    asked = []

    async def user(context, params):
        asked.append((params.message, params.requested_schema["properties"]["answer"].get("enum")))
        return (
            ElicitResult(action="accept", content={"answer": "Sales"})
            if len(asked) == 1
            else ElicitResult(action="decline")
        )

    async def use():
        if transport == "http":
            connecting = mcp_client(served.url, shop.token, revision, elicitation_callback=user)
        else:
            connecting = Client(from_config(shop, "--as", "clerk"), mode=mode_of(revision), elicitation_callback=user)
        async with connecting as client:
            left = await client.call_tool(**BOOK)
            (question,) = left.structured_content["questions"]
            assert f'questions_answer with {{"id": "{question["id"]}"' in left.content[-1].text
            return await client.call_tool("questions_answer", {"id": question["id"], "text": "None"})

    assert asyncio.run(use()).structured_content["run_state"] == "succeeded"
    assert asked == [("Which cost centre?", ["Sales", "Marketing"]), ("Any note?", None)]
    assert shop.told(the_run(shop)) == ["Sales", "None"]


def test_a_task_takes_its_answers_by_update_and_only_from_its_owner(shop, served):
    run = shop.as_user("clerk").run("Book it")
    task, (question,) = {"taskId": run.id}, run.questions
    answers = {"inputResponses": {question.id: {"action": "accept", "content": {"answer": "Sales"}}}}
    assert mcp(served, shop.token, "tasks/get", task, capabilities=TASKS)["result"]["status"] == "working"
    got = mcp(served, shop.token, "tasks/get", task, capabilities=TASKS | FORMS)["result"]
    assert (got["status"], got["inputRequests"][question.id]["method"]) == ("input_required", "elicitation/create")

    stolen = BOOK | answers | {"requestState": json.dumps({"run": run.id, "shape": "run"})}
    for token, request in ((token_of(shop, "operator"), stolen), (shop.token, stolen | {"requestState": "x"})):
        assert mcp(served, token, "tools/call", request, capabilities=FORMS)["error"]["code"] == -32602
    assert "error" not in mcp(served, shop.token, "tasks/update", task | answers, capabilities=TASKS | FORMS)

    assert shop.questions.list(state="answered").items[0].answer == "Sales"

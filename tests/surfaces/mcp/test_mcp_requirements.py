"""What the two revisions ask of resources, completion, logging, subscriptions and tasks."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest

from counterfoil.runs.handlers import control
from counterfoil.surfaces.mcp import server, sessions, subscriptions
from tests.support.mcp_servers import LEGACY, MODERN
from tests.support.peers import TASKS, mcp, mcp_client, mcp_headers, mcp_request, mcp_session
from tests.support.serving import serving
from tests.support.world import eventually

RUNS = "counterfoil://runs/"
HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture
def shop(common, monkeypatch):
    monkeypatch.setattr(subscriptions, "LEAST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(subscriptions, "LOOKS_A_SECOND", 1000)
    return common


def messages(served, method, **request):
    with served.http.stream(method, "/mcp", **request) as response:
        yield from (json.loads(event.data) for event in httpx2.EventSource(response) if event.data)


def queued(shop):
    return eventually(lambda: shop.runs.list(state="queued").items)[0].id


def test_each_revision_is_offered_what_works_on_it_and_any_other_method_fails(shop):
    earlier = mcp(shop.served, shop.clerk, "initialize", HELLO, revision=LEGACY)["result"]["capabilities"]
    modern = mcp(shop.served, shop.clerk, "server/discover")["result"]["capabilities"]
    assert ("logging" in earlier, "logging" in modern) == (True, False)
    for capabilities in (earlier, modern):
        assert "completions" in capabilities
        assert capabilities["resources"] == {"subscribe": True, "listChanged": False}
        assert capabilities["tools"] == capabilities["prompts"] == {"listChanged": False}
    for revision, method, params in [
        (MODERN, "resources/subscribe", {"uri": "a:b"}),
        (MODERN, "logging/setLevel", {"level": "info"}),
        (MODERN, "a/b", {}),
        (LEGACY, "subscriptions/listen", {"notifications": {}}),
        (LEGACY, "a/b", {}),
    ]:
        assert mcp(shop.served, shop.clerk, method, params, revision=revision)["error"]["code"] == -32601


def test_runs_are_resources_of_those_who_may_read_them(shop):
    served, run = shop.served, shop.as_user("clerk").run("Hi")
    resource = mcp(served, shop.clerk, "resources/list")["result"]["resources"][0]
    (contents,) = mcp(served, shop.clerk, "resources/read", {"uri": resource["uri"]})["result"]["contents"]
    assert json.loads(contents["text"])["output"] == "Hello."
    explain = {"name": "explain_run", "arguments": {"id": run.id}}
    assert mcp(served, shop.clerk, "prompts/get", explain)["result"]["messages"][0]["content"]["resource"] == contents

    for token in (shop.manager, None):
        assert mcp(served, token, "resources/list")["result"]["resources"] == []
        for revision, absent in ((MODERN, -32602), (LEGACY, -32002)):
            asked = (("resources/read", {"uri": resource["uri"]}), ("prompts/get", explain))
            assert [mcp(served, token, *each, revision=revision)["error"]["code"] for each in asked] == [absent, -32602]
    for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list"):
        assert mcp(served, shop.clerk, method, {"cursor": "nonsense"})["error"]["code"] == -32602


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_an_id_is_completed_from_the_caller_s_own_runs(shop, revision):
    def complete(ref, value, token=shop.clerk, name="id"):
        params = {"ref": ref, "argument": {"name": name, "value": value}}
        reply = mcp(shop.served, token, "completion/complete", params, revision=revision)
        return reply["result"]["completion"]["values"] if "result" in reply else reply["error"]["code"]

    older, newer = (shop.as_user("clerk").run("Hi").id for _ in range(2))
    prompt, template = {"type": "ref/prompt", "name": "explain_run"}, {"type": "ref/resource", "uri": RUNS + "{id}"}
    assert complete(prompt, "")[:2] == [newer, older]
    assert complete(prompt, older[:12]) == complete(template, older[4:12]) == [older]
    assert complete(prompt, "", shop.manager) == []
    refused = [complete(prompt | {"name": "other"}, ""), complete(prompt, "", name="x"), complete(prompt, "", None)]
    assert refused == [-32602] * 3


def test_a_session_hears_of_its_runs_at_the_level_that_it_chose_and_with_no_content(shop):
    def logged(level, order):
        session = mcp_session(shop.served, shop.clerk)
        options = {"revision": LEGACY, "session": session}
        if level:
            assert mcp(shop.served, shop.clerk, "logging/setLevel", {"level": level}, **options)["result"] == {}
        id = shop.as_user("clerk").tools.call("find_order", arguments={"order": order}).id
        request = mcp_request(shop.clerk, "tools/call", {"name": "runs_wait", "arguments": {"id": id}}, **options)
        told = [message["params"] for message in list(messages(shop.served, "POST", **request))[:-1]]
        assert "PRIVATE" not in json.dumps(told)
        return [(each["level"], each["data"]["state"]) for each in told]

    assert logged(None, "A1") == logged("error", "A1") == []
    assert logged("info", "A1") == [("info", "running"), ("info", "succeeded")]
    assert logged("error", "PRIVATE") == [("error", "failed")]
    assert ("debug", None) in logged("debug", "PRIVATE")
    for session, status in ((None, 200), ("made-up", 404)):
        request = mcp_request(shop.clerk, "logging/setLevel", {"level": "info"}, revision=LEGACY, session=session)
        response = shop.served.http.post("/mcp", **request)
        assert (response.status_code, "error" in response.json()) == (status, True)


def test_a_session_s_subscriptions_are_delivered_by_any_server_once_and_until_they_are_dropped(shop, monkeypatch):
    session, clerk = mcp_session(shop.served, shop.clerk), shop.as_user("clerk")

    def ask(method, id, token=shop.clerk):
        reply = mcp(shop.served, token, f"resources/{method}", {"uri": RUNS + id}, revision=LEGACY, session=session)
        return reply["error"]["code"] if "error" in reply else reply["result"]

    def stream(served):
        return closing(messages(served, "GET", headers=mcp_headers(shop.clerk) | {"mcp-session-id": session}))

    first, dropped, last, extra = (clerk.runs.start("Hi").id for _ in range(4))
    monkeypatch.setattr(sessions, "MAX_SUBSCRIPTIONS", 3)
    assert [ask("subscribe", id) for id in (first, dropped, last, extra)] == [{}, {}, {}, -32602]
    assert [ask("subscribe", first, shop.manager), ask("subscribe", first, None)] == [-32002] * 2
    assert ask("unsubscribe", dropped) == {}

    shop.runs.wait(first)
    with serving(shop) as other, stream(other) as told:
        assert next(told) == {
            "jsonrpc": "2.0",
            "method": "notifications/resources/updated",
            "params": {"uri": RUNS + first},
        }
    for id in (dropped, extra, last):
        shop.runs.wait(id)
    with stream(shop.served) as told:
        assert next(told)["params"]["uri"] == RUNS + last


def test_the_official_client_listens_to_the_runs_that_it_may_read(shop):
    mine, theirs = shop.as_user("clerk").runs.start("Hi").id, shop.run("Hi").id

    async def listen():
        async with (
            mcp_client(shop.served.url, shop.clerk) as client,
            client.listen(tools_list_changed=True, resource_subscriptions=[RUNS + mine, RUNS + theirs]) as told,
        ):
            assert (told.honored.resource_subscriptions, told.honored.tools_list_changed) == ([RUNS + mine], None)
            await asyncio.to_thread(shop.runs.wait, mine)
            assert (await anext(told)).uri == RUNS + mine

    asyncio.run(listen())


def test_a_call_is_a_task_if_its_work_is_long_and_not_because_it_was_slow_to_start(shop, monkeypatch):
    def call(order):
        params = {"name": "find_order", "arguments": {"order": order}}
        return mcp(shop.served, shop.clerk, "tools/call", params, capabilities=TASKS)["result"]

    monkeypatch.setattr(server, "SECONDS_BEFORE_A_TASK", 60)
    monkeypatch.setattr(server, "WORK_SECONDS_BEFORE_A_TASK", 0)
    with ThreadPoolExecutor(1) as thread:
        quick, id = thread.submit(call, "A1"), queued(shop)
        eventually(lambda: shop.served.dispatcher._streams.held)  # It is waiting, and has not given up on the queue.
        shop.runs.cancel(id)
        assert quick.result()["resultType"] == "complete"

        slow, id = thread.submit(call, "slow"), queued(shop)
        with ThreadPoolExecutor(1) as driver:
            driver.submit(shop.runs.wait, id)
            try:
                assert (slow.result()["resultType"], slow.result()["taskId"]) == ("task", id)
            finally:
                shop.write("found", "")

    monkeypatch.setattr(server, "SECONDS_BEFORE_A_TASK", 0)
    shop.runs.cancel(call("A1")["taskId"])


def test_a_run_that_is_asked_for_twice_starts_once_and_never_without_a_key(shop):
    before = len(shop.runs.list(limit=1000).items)
    for arguments in ({}, {}, {"key": "twice"}, {"key": "twice"}):
        params = {"name": "project_run", "arguments": {"prompt": "Hi", "detach": True, **arguments}}
        assert mcp(shop.served, shop.clerk, "tools/call", params)["result"].get("isError", False) == (not arguments)
    assert len(shop.runs.list(limit=1000).items) == before + 1


def test_a_task_s_messages_name_it_and_its_result_is_final_or_an_error(shop, monkeypatch):
    params = {"name": "project_run", "arguments": {"prompt": "Hi", "detach": True, "key": "k"}, "task": {}}
    id = mcp(shop.served, shop.clerk, "tools/call", params, revision=LEGACY)["result"]["task"]["taskId"]
    request = mcp_request(shop.clerk, "tasks/result", {"taskId": id, "_meta": {"progressToken": 1}}, revision=LEGACY)
    with monkeypatch.context() as patch:
        patch.setattr(shop.served.dispatcher._streams, "_total", 0)
        assert [each["error"]["code"] for each in messages(shop.served, "POST", **request)] == [-32603]

    shop.runs.wait(id)
    *told, last = messages(shop.served, "POST", **request)
    related = {"io.modelcontextprotocol/related-task": {"taskId": id}}
    assert [each["params"]["_meta"] for each in told] == [related] * len(shop.runs.show(id).events)
    assert last["result"]["_meta"] == related


def test_a_cancellation_is_answered_only_once_the_write_under_way_has_ended(shop, monkeypatch):
    monkeypatch.setattr(control, "CANCEL_PATIENCE_SECONDS", 0)
    id = shop.as_user("clerk").tools.call("ship", detach=True).id
    with ThreadPoolExecutor(2) as threads:
        threads.submit(shop.runs.wait, id)
        try:
            eventually((shop.root / "shipping").exists)
            cancelling = threads.submit(mcp, shop.served, shop.clerk, "tasks/cancel", {"taskId": id}, revision=LEGACY)
            eventually(lambda: shop.served.dispatcher._streams.held or cancelling.done())
        finally:
            (shop.root / "shipping").unlink()
        assert cancelling.result()["result"]["status"] == "cancelled"


def test_a_server_without_tasks_ignores_a_request_for_one(shop):
    with serving(shop, public_only=True) as served:
        capabilities = mcp(served, None, "initialize", HELLO, revision=LEGACY)["result"]["capabilities"]
        assert not {"tasks", "logging", "resources"} & capabilities.keys()
        params = {"name": "catalogue_events", "arguments": {}, "task": {}}
        assert mcp(served, None, "tools/call", params, revision=LEGACY)["result"]["structuredContent"]["items"]

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp_types import EmptyResult, SubscribeRequest

from counterfoil.kernel.operation import Exposure
from counterfoil.surfaces.mcp.tool_definitions import name_of
from tests.support import mcp_servers
from tests.support.mcp_servers import LEGACY, MODERN
from tests.support.peers import TASKS, mcp, mcp_client, mcp_headers, mcp_request, mcp_session, mode_of
from tests.support.serving import server_process, serving, token_of

REFUND = {"name": "refund", "arguments": {"order": "A1", "amount": 40}}


def listed(served, token):
    return {tool["name"]: tool for tool in mcp(served, token, "tools/list")["result"]["tools"]}


def approve(shop):
    manager = shop.as_user("manager")
    manager.approvals.approve(manager.approvals.list().items[0].id)


async def make_an_approved_refund(shop, client, amount):
    arguments = {"order": "A1", "amount": amount}
    assert (await client.call_tool("find_order", {"order": "A1"})).structured_content["output"] == {"paid": 40}
    assert "There is no order B2" in (await client.call_tool("find_order", {"order": "B2"})).content[0].text

    waiting = await client.call_tool("refund", arguments)
    assert all(words in waiting.content[0].text for words in ("managers", "has not run", "runs_wait"))
    await asyncio.to_thread(approve, shop)

    done = await client.call_tool("runs_wait", {"id": waiting.structured_content["run"]})
    assert done.structured_content["output"] == f"Refunded {amount}."
    assert shop.refunds().count(f"clerk A1 {amount}") == 1


def from_config(shop, *arguments, **environment):
    entry = json.loads(shop.cli("mcp", "--print-config", *arguments).text)["mcpServers"]["counterfoil"]
    return StdioServerParameters(command=entry["command"], args=entry["args"], env=dict(os.environ) | environment)


def test_the_official_client_works_against_a_real_server_and_through_the_bridge(shop):
    async def use(url):
        for amount, revision in enumerate((MODERN, LEGACY)):
            async with mcp_client(url, shop.clerk, revision) as client:
                await make_an_approved_refund(shop, client, amount)
        async with Client(from_config(shop, "--url", url, COUNTERFOIL_TOKEN=shop.clerk)) as client:
            await make_an_approved_refund(shop, client, 40)
            ask = next(tool for tool in (await client.list_tools()).tools if tool.name == "answers_ask")
            assert not ask.annotations.read_only_hint

    with server_process(shop) as served:
        asyncio.run(use(served.url))
    assert shop.verify().ok


@pytest.mark.parametrize("revision", [MODERN, LEGACY])
def test_the_official_client_works_over_stdio_whatever_the_tools_print(shop, revision):
    shop.write("tools.py", (shop.root / "tools.py").read_text() + "\nprint('{not a message')")

    async def use():
        told = asyncio.Queue()
        async with Client(
            from_config(shop, "--as", "clerk"), mode=mode_of(revision), message_handler=told.put
        ) as client:
            assert client.protocol_version == revision
            await make_an_approved_refund(shop, client, 40)
            if revision == LEGACY:  # Its subscriptions have no stream of their own here.
                uri = "counterfoil://runs/" + shop.as_user("clerk").runs.start("Hi").id
                await client.session.send_request(SubscribeRequest(params={"uri": uri}), EmptyResult)
                assert (await asyncio.wait_for(told.get(), 60)).params.uri == uri

    asyncio.run(use())


def test_the_list_is_short_and_follows_the_caller_s_scopes(shop, served):
    tools = listed(served, shop.admin)
    assert {"refund", "find_order", "knowledge_search", "project_run"} <= tools.keys()
    assert len(tools) <= 15
    assert all(tool["inputSchema"]["type"] == tool["outputSchema"]["type"] == "object" for tool in tools.values())
    hints = {
        name: (tool["annotations"]["readOnlyHint"], tool["annotations"]["destructiveHint"])
        for name, tool in tools.items()
    }
    assert [hints[name] for name in ("find_order", "refund", "runs_cancel")] == [
        (True, False),
        (False, True),
        (False, True),
    ]

    public = {name_of(each) for each in served.dispatcher.operations.values() if each.exposure is Exposure.PUBLIC}
    assert listed(served, None).keys() == public
    narrow = token_of(shop, "clerk", scopes=["knowledge:read"])
    assert listed(served, narrow).keys() - public == {"answers_ask", "knowledge_search", "knowledge_show"}
    for token, call in ((narrow, REFUND), (None, REFUND), (shop.admin, {"name": "tokens_create"})):
        assert mcp(served, token, "tools/call", call)["error"]["code"] == -32602
    assert shop.runs.list().items == []


def test_approvals_are_decided_only_if_the_operator_allows_it(shop, served):
    approval = shop.as_user("clerk").tools.call(**REFUND).approvals[0]
    deciding = {"name": "approvals_approve", "arguments": {"id": approval.id, "detach": True}}
    shop.configure('[server]\nmcp_operations = ["*"]')
    assert not {"approvals_approve", "approvals_deny", "calls_resolve"} & listed(served, shop.manager).keys()
    assert "error" in mcp(served, shop.manager, "tools/call", deciding)

    shop.configure("[server]\nagents_may_decide = true")
    assert mcp(served, shop.manager, "tools/call", deciding)["result"]["structuredContent"]["state"] == "approved"


def test_the_single_tool_is_typed_and_read_only_by_default(shop, served):
    shop.configure("[server]\nmcp_single_tool = true")
    (tool,) = listed(served, shop.clerk).values()
    assert [tool["annotations"][f"{hint}Hint"] for hint in ("readOnly", "openWorld", "destructive")] == [
        True,
        False,
        False,
    ]
    choices = {
        each["properties"]["operation"]["const"]: each for each in tool["inputSchema"]["properties"]["request"]["oneOf"]
    }
    assert choices["knowledge.search"]["required"] == ["operation", "query"]

    def call(**request):
        return mcp(served, shop.clerk, "tools/call", {"name": "counterfoil", "arguments": {"request": request}})[
            "result"
        ]

    assert call(operation="knowledge.search", query="leave")["structuredContent"]["items"] == []
    assert call(operation="runs.start", prompt="Hi")["isError"]


def test_the_tools_of_servers_behind_the_gateway_are_governed_runs(shop):
    mcp_servers.configure(shop.root, raw=mcp_servers.RAW)
    shop.configure('[agents.default]\ntools = ["mcp:raw.*"]\n[mcp.raw]\napproval = {group = "managers"}')
    mirrored = {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}, "type": "object"}
    shop.write("behaviour.json", json.dumps({"pages": [[{"name": "act", "inputSchema": mirrored}]]}))
    behind = next(tool for tool in shop.tools.list().items if tool.kind == "mcp")
    with serving(shop, drives=True) as served:
        offered = listed(served, shop.clerk)[behind.wire_name]
        assert offered["annotations"]["destructiveHint"]
        assert offered["inputSchema"]["properties"]["region"] == {"type": "string"}  # We check no such header.
        called = mcp(served, shop.clerk, "tools/call", {"name": behind.wire_name, "arguments": {}})["result"]
        assert (called["structuredContent"]["state"], mcp_servers.received(shop.root, "tools/call")) == ("waiting", [])
        approve(shop)
    assert len(mcp_servers.received(shop.root, "tools/call")) == 1


def test_a_re_issued_write_runs_once_and_a_new_key_or_a_later_call_runs_again(shop_on_each_database):
    shop = shop_on_each_database
    clock = shop.stop_the_clock()
    clock.set(datetime.now(UTC))
    with serving(shop, drives=True) as served, ThreadPoolExecutor(4) as threads:

        def call(token=shop.clerk, **more):
            params = {"name": "refund", "arguments": REFUND["arguments"] | more}
            return mcp(served, token, "tools/call", params)["result"]["structuredContent"]

        (first,) = {each["run"] for each in threads.map(lambda _: call(), range(4))}
        approve(shop)
        again = call()
        assert (again["run"], again["output"], shop.refunds()) == (first, "Refunded 40.", ["clerk A1 40"])
        assert "made earlier" in again["message"]

        clock.advance(timedelta(minutes=10))
        others = [call(), call(amount=41), call(shop.manager), call(idempotency_key="k"), call(idempotency_key="k")]
        assert len({first, *(each["run"] for each in others)}) == 5
        assert others[-1]["run"] == others[-2]["run"]


def test_a_task_of_the_extension_outlives_the_server_and_is_its_owner_s(shop):
    with serving(shop, drives=True) as served:
        task = mcp(served, shop.clerk, "tools/call", REFUND, capabilities=TASKS)["result"]
        assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    shop.restart()
    with serving(shop) as served:

        def ask(method, token=shop.clerk, capabilities=TASKS, id=task["taskId"]):
            return mcp(served, token, method, {"taskId": id}, capabilities=capabilities)

        shop.runs.wait(task["taskId"])
        assert "managers" in ask("tasks/get")["result"]["statusMessage"]
        approve(shop)
        done = ask("tasks/get")["result"]
        assert (done["status"], done["result"]["content"][0]["text"]) == ("completed", "Refunded 40.")
        assert ask("tasks/cancel")["result"]["resultType"] == "complete"
        refusals = [
            ask("tasks/get", shop.manager),
            ask("tasks/get", shop.admin),  # Who may read the run, but would not find it in tasks/list.
            ask("tasks/get", None),
            ask("tasks/get", id=task["taskId"][:-1]),
            ask("tasks/get", capabilities={}),
            ask("tasks/list"),
            ask("tasks/result"),
        ]
        assert [each["error"]["code"] for each in refusals] == [*[-32602] * 4, -32021, -32601, -32601]

        queued = shop.as_user("clerk").runs.start("Hi").id
        ask("tasks/cancel", id=queued)
        assert ask("tasks/get", id=queued)["result"]["status"] == "cancelled"


def test_the_tasks_of_the_earlier_revision_are_created_listed_in_pages_read_and_cancelled(shop, served):
    def ask(method, **params):
        return mcp(served, shop.clerk, method, params, revision=LEGACY)

    hello = ask("initialize", protocolVersion=LEGACY, capabilities={}, clientInfo={"name": "test", "version": "1"})
    assert hello["result"]["capabilities"]["tasks"]["requests"] == {"tools": {"call": {}}}
    id = ask("tools/call", **REFUND, task={})["result"]["task"]["taskId"]
    assert ask("tools/call", name="knowledge_search", arguments={"query": "a"}, task={})["error"]["code"] == -32601
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(ask, "tasks/result", taskId=id)
        shop.runs.wait(id)
        approve(shop)
        assert result.result()["result"]["structuredContent"]["output"] == "Refunded 40."
        assert result.result()["result"]["_meta"] == {"io.modelcontextprotocol/related-task": {"taskId": id}}
    assert ask("tasks/cancel", taskId=id)["error"]["code"] == -32602

    more = [shop.as_user("clerk").tools.call(**REFUND, detach=True).id for _ in range(50)]
    first = ask("tasks/list")["result"]
    second = ask("tasks/list", cursor=first["nextCursor"])["result"]
    assert [task["taskId"] for task in first["tasks"] + second["tasks"]] == [*reversed(more), id]
    assert "nextCursor" not in second
    assert ask("tasks/list", cursor="nonsense")["error"]["code"] == -32602
    assert ask("tasks/cancel", taskId=more[0])["result"]["status"] == "cancelled"


def test_a_stream_resumes_on_another_server_from_any_cursor_with_nothing_twice(shop_on_each_database):
    shop = shop_on_each_database
    clock = shop.stop_the_clock()
    clock.set(datetime.now(UTC))
    params = {"name": "find_order", "arguments": {"order": "A1"}, "_meta": {"progressToken": "p"}}
    with serving(shop) as served:
        session = mcp_session(served, shop.clerk)
        mcp(served, shop.clerk, "logging/setLevel", {"level": "debug"}, revision=LEGACY, session=session)
        request = mcp_request(shop.clerk, "tools/call", params, revision=LEGACY, session=session)
        with served.http.stream("POST", "/mcp", **request) as response:
            before = next(event for event in httpx2.EventSource(response) if event.data)
    shop.restart()
    run = shop.runs.wait(shop.runs.list().items[0].id)

    with serving(shop) as served:

        def resume(id, token=shop.clerk):
            return served.http.get("/mcp", headers=mcp_headers(token) | {"last-event-id": id})

        def messages(id):
            return [(event.id, json.loads(event.data)) for event in httpx2.EventSource(resume(id)) if event.data]

        *told, (last_id, last) = rest = messages(before.id)
        heard = [message["params"] for message in (json.loads(before.data), *(each for _, each in told))]
        logged, progress = [each["data"]["seq"] for each in heard[::2]], [each["progress"] for each in heard[1::2]]
        assert logged == progress == [event.seq for event in shop.runs.show(run.id).events]
        assert (last["id"], last["result"]["structuredContent"]["output"]) == (request["json"]["id"], {"paid": 40})
        for place, (id, _) in enumerate(told, 1):
            assert messages(id) == rest[place:]
        assert [resume(last_id).status_code, resume(before.id, shop.admin).status_code] == [204, 404]
        clock.advance(timedelta(hours=24))
        assert resume(before.id).status_code == 404


def test_the_single_tool_s_annotations_follow_what_is_switched_on(shop, served):
    def hints(tables):
        shop.configure("[server]\nmcp_single_tool = true\n" + tables)
        annotations = listed(served, shop.tokens.create("clerk").token)["counterfoil"]["annotations"]
        return [name for name in ("readOnly", "openWorld", "destructive") if annotations[f"{name}Hint"]]

    assert hints('[answers]\nengines = ["lookup"]') == ["readOnly"]
    assert hints('[answers]\nengines = ["standard"]') == ["openWorld"]
    assert hints('[intake]\nprivacy_notice = "Kept for a week."\nretention = "7d"') == ["destructive"]

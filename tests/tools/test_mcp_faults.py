"""Against servers that misbehave, and entries that are wrong."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.kernel.errors import Invalid, Unavailable
from counterfoil.project.folder import Folder
from counterfoil.project.settings import McpSettings
from counterfoil.tools.interface import Errored, OutcomeUnknown, ToolError
from counterfoil.tools.mcp import connection, stdio
from counterfoil.tools.mcp.config import config_digest
from counterfoil.tools.mcp.servers import McpServers
from counterfoil.tools.mcp.transport_state import MAX_MESSAGE_BYTES
from tests.support.calling import Host, blocking, context, eventually, is_running
from tests.support.mcp_servers import LEGACY, MODERN, RAW, behave, configure, raw, received
from tests.support.service import DROP, Service

SECRET = "s3cret-t0ken-value"
TEXT = {"role": "user", "content": {"type": "text", "text": "Hello"}}
IMAGE = {"role": "user", "content": {"type": "image", "data": "AAAA", "mimeType": "image/png"}}

on_both_revisions = pytest.mark.parametrize("revision", [LEGACY, MODERN])


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.2)
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    configure(tmp_path, raw=RAW | {"env": {"TOKEN": "${SHOP_TOKEN}"}})
    return tmp_path.resolve()


@pytest.fixture
def servers(root):
    servers = McpServers(Folder.find(root))
    yield servers
    servers.close()


def listed(servers, **settings):
    return [blocking(tool) for tool in servers.tools("raw", McpSettings(**settings))]


def act(servers, **arguments):
    return listed(servers)[0].invoke(context(**arguments))


def failure(kind, function, *arguments, **keywords):
    with pytest.raises(kind) as raised:
        function(*arguments, **keywords)
    said = str(raised.value) + getattr(raised.value, "diagnostic", "")
    assert SECRET not in said
    return said


def sampling(*messages, **params):
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 9} | params}


def test_a_server_starts_once_in_the_root_with_a_minimal_environment(root, servers, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    entry = {"args": [*RAW["args"], "${UNSET:-a b}", "${EMPTY:-c}", "$HOME"], "env": {"T": "${SHOP_TOKEN}", "N": 1}}
    configure(root, raw=RAW | entry, unused={"command": "${NEVER_SET}"}, broken=7)

    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(lambda _: act(servers), range(8)))

    assert len({report["pid"] for report in reports}) == 1
    assert (reports[0]["cwd"], reports[0]["argv"]) == (str(root), ["a b", "c", "$HOME"])
    inherited = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE", "__CF_USER_TEXT_ENCODING"}
    assert {name: value for name, value in reports[0]["env"].items() if name not in inherited} == {
        "T": SECRET,
        "N": "1",
    }


def test_digests_follow_what_is_written_and_not_its_layout_or_the_environment(root, servers, monkeypatch):
    folder, entry = Folder.find(root), RAW | {"env": {"TOKEN": "${SHOP_TOKEN}"}}
    before = servers.entry_digest("raw"), config_digest(folder)
    monkeypatch.delenv("SHOP_TOKEN")
    text = json.dumps({"mcpServers": {"raw": dict(reversed(entry.items()))}}, indent=4)
    (root / ".mcp.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert (servers.entry_digest("raw"), config_digest(folder)) == before

    configure(root, raw=entry, other=RAW)
    assert servers.entry_digest("raw") == before[0] != servers.entry_digest("other")
    assert config_digest(folder) != before[1]
    assert servers.entry_digest("absent") is None
    assert not (root / "received.jsonl").exists()


def test_a_broken_file_has_a_digest_and_fails_only_those_who_use_it(root, servers):
    (root / ".mcp.json").write_text("{broken")
    assert config_digest(Folder.find(root)).startswith("sha256:")
    assert ".mcp.json is not valid JSON" in failure(Invalid, listed, servers)
    (root / ".mcp.json").unlink()
    assert config_digest(Folder.find(root)) is servers.entry_digest("raw") is None


def test_without_the_sdk_digests_work_and_tools_name_the_extra(root):
    program = """if True:
        import sys; sys.modules["mcp"] = sys.modules["mcp_types"] = sys.modules["httpx2"] = None
        from counterfoil.tools.mcp import config, servers
        folder = servers.Folder.find()
        assert config.config_digest(folder) and servers.McpServers(folder).entry_digest("raw")
        servers.McpServers(folder).tools("raw", servers.McpSettings())
    """
    assert (
        "pip install 'counterfoil[mcp]'"
        in subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(
    ("entry", "kind", "cause"),
    [
        ({}, Invalid, "needs a command"),
        ({"command": "x", "args": SECRET}, Invalid, "args"),
        ({"command": "${NEVER_SET}"}, Invalid, "NEVER_SET, which is not set"),
        ({"type": "sse", "url": "http://127.0.0.1/"}, Invalid, "type"),
        ({"url": SECRET}, Invalid, "http:// or https://"),
        ({"url": "http://127.0.0.1/", "headers": {"A": f"{SECRET}\nB: c"}}, Invalid, "headers"),
        (RAW | {"disabled": True}, Invalid, "disabled"),
        ({"command": f"./{SECRET}"}, Unavailable, "could not be started (No such file or directory)"),
        ({"command": "true"}, Unavailable, "exited with status 0"),
    ],
)
def test_a_wrong_entry_is_explained_without_being_quoted(root, servers, entry, kind, cause):
    configure(root, raw=entry)
    assert cause in failure(kind, listed, servers)


def test_what_a_server_wrote_before_dying_goes_to_the_operator_only(root, servers, caplog):
    behave(root, on_start="die")
    message = failure(Unavailable, listed, servers)
    assert "exited with status 3" in message
    assert "Fatal" not in message
    assert "Fatal: cannot log in with [hidden]" in caplog.text


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ({"on_start": "hang"}, "was not ready within 0.5s"),
        ({"on_list": "hang"}, "did not list its tools within 0.5s"),
        ({"on_list": "die"}, "exited with status 3 when asked for its tools"),
        ({"revision": "1999-01-01"}, "does not speak a supported revision"),
        ({"pages": "endless"}, "more than 100 pages"),
        ({"pages": [[raw.ACT | {"name": f"t{n}"} for n in range(1001)]]}, "more than 1,000 tools"),
        ({"pages": ["no list"]}, "malformed reply"),
    ],
)
def test_a_server_that_cannot_list_its_tools_says_why_and_can_recover(root, servers, monkeypatch, behaviour, cause):
    behave(root, **behaviour)
    with monkeypatch.context() as patch:
        if "hang" in behaviour.values():
            patch.setattr(connection, "START_SECONDS" if "on_start" in behaviour else "LIST_SECONDS", 0.5)
        assert cause in failure(Unavailable, listed, servers)
    behave(root)
    assert [tool.spec.name for tool in listed(servers)] == ["mcp:raw.act"]


@on_both_revisions
def test_the_list_follows_pages_and_is_never_stale(root, servers, revision):
    behave(root, revision=revision, pages=[[raw.ACT], [], [raw.ACT | {"name": "b.c"}]])
    before = listed(servers)
    assert [tool.spec.name for tool in before] == ["mcp:raw.act", "mcp:raw.b.c"]

    behave(root, revision=revision, pages="empty cursor")
    assert len(listed(servers)) == (2 if revision == MODERN else 1)

    behave(root, revision=revision, pages=[[raw.ACT | {"inputSchema": {"type": "object", "required": ["x"]}}]])
    [now] = listed(servers)

    assert before[0].spec.changes_in(now.spec) == ["schema or defaults"]
    for stale in before:
        assert "changed or withdrew" in failure(ToolError, stale.invoke, context())
    assert received(root, "tools/call") == []


def test_a_changed_entry_replaces_its_server_but_lets_a_call_in_flight_finish(root, servers):
    [old] = listed(servers)
    with ThreadPoolExecutor(1) as pool:
        in_flight = pool.submit(old.invoke, context(until="go"))
        eventually(lambda: received(root, "tools/call"))
        configure(root, raw=RAW | {"env": {"TOKEN": "new"}})
        assert act(servers)["env"]["TOKEN"] == "new"
        (root / "go").touch()
        eventually(lambda: not is_running(in_flight.result()["pid"]))
    assert old.spec.changes_in(listed(servers)[0].spec) == ["configuration"]
    assert "changed before the call was sent" in failure(ToolError, old.invoke, context())


@on_both_revisions
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"then": "die"}, "exited with status 3 during the call to act"),
        ({"then": "die", "child": True}, "exited with status 3"),
        ({"reply": {"result": {}}}, "malformed reply"),
        ({"reply": {"result": None}}, "malformed reply"),
        ({"reply": {"result": {"resultType": "complete", "tools": []}}}, "malformed reply"),
        ({"reply": {"result": {"resultType": "input_required"}}}, "malformed reply"),
        ({"reply": {"error": {"code": -32603, "message": f"Bad {SECRET}"}}}, "error -32603 (Bad [hidden])"),
        ({"reply": {"error": {"code": -32020, "message": "Header mismatch"}}}, "error -32020"),
        ({"line": '{"jsonrpc": "2.0", "id": ID, "result": {"content": [], "content": []}}'}, "malformed reply"),
        ({"line": '{"jsonrpc": "2.0", "id": ID, "result": {"content": [], "n": NaN}}'}, "malformed reply"),
        ({"line": '{"jsonrpc": "2.0", "id": ID, "resu'}, "malformed message"),
        ({"line": "x", "times": MAX_MESSAGE_BYTES + 100_000}, "more than 16,777,216 bytes"),
    ],
)
def test_a_death_or_a_bad_reply_is_unknown_and_the_call_is_not_sent_again(root, servers, revision, arguments, cause):
    behave(root, revision=revision)
    assert cause in failure(OutcomeUnknown, act, servers, **arguments)
    assert len(received(root, "tools/call")) == 1
    assert is_running(act(servers)["pid"])


@on_both_revisions
@pytest.mark.parametrize(
    "reply",
    [
        {"error": {"code": -32602, "message": f"No: {SECRET}"}},
        {"error": {"code": -32601, "message": f"No: {SECRET}"}},
        {"result": {"resultType": "complete", "isError": True, "content": [{"type": "text", "text": f"No: {SECRET}"}]}},
    ],
)
def test_only_an_unknown_method_says_that_the_call_did_not_happen(root, servers, revision, reply):
    behave(root, revision=revision)
    kind = ToolError if reply.get("error", {}).get("code") == -32601 else Errored
    assert "No: [hidden]" in failure(kind, act, servers, reply=reply)


def test_a_result_of_a_type_that_was_not_asked_for_is_no_success(root, servers):
    behave(root, revision=MODERN)  # The older revision has no result types.
    reply = {"result": {"resultType": "task", "content": []}}
    assert "other than a finished result" in failure(OutcomeUnknown, act, servers, reply=reply)


def test_content_of_every_kind_becomes_text(root, servers):
    content = [
        {"type": "text", "text": "half a pair: \ud83d"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "embedded"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAAAA=="}},
        {"type": "resource_link", "name": "c", "uri": "data:image/png;base64,AAAA"},
    ]
    assert act(servers, reply={"result": {"content": content}}).split("\n") == [
        "half a pair: \ud83d",
        "embedded",
        "[4 bytes of binary data at file:///b, not shown]",
        "[link to c: data:image/png;base64]",
    ]
    behave(root, pages=[[raw.ACT | {"outputSchema": {"type": "object"}}]])
    assert "embedded" in act(servers, reply={"result": {"content": content}})


def test_a_server_that_died_between_calls_is_restarted(root, servers):
    [tool] = listed(servers)
    first = tool.invoke(context())["pid"]
    os.kill(first, signal.SIGKILL)
    second = act(servers)["pid"]
    assert second != first

    behave(root, on_start="die")
    os.kill(second, signal.SIGKILL)
    failure(Unavailable, listed, servers)
    assert "exited with status 3" in failure(ToolError, tool.invoke, context())


def test_a_server_that_hangs_in_a_call_is_replaced(root, servers):
    ctx = context(then="hang", stubborn=True)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(listed(servers)[0].invoke, ctx)
        [sent] = eventually(lambda: received(root, "tools/call"))
        ctx.stop.set()
        assert "had not answered" in failure(OutcomeUnknown, call.result)
    assert act(servers)["pid"] != sent["pid"]
    assert not is_running(sent["pid"])


@pytest.mark.parametrize("moment", ["starting", "idle", "calling"])
def test_nothing_outlives_close(root, servers, moment):
    behave(root, on_start="hang" if moment == "starting" else None)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(act, servers, child=True, stubborn=True, then="hang" if moment == "calling" else None)
        [hello] = eventually(lambda: received(root, "server/discover"))
        if moment != "starting":
            eventually(
                call.done if moment == "idle" else lambda: (root / "child").exists() and (root / "child").read_text()
            )
        servers.close()
        assert not is_running(hello["pid"])
        assert (
            type(call.exception()) is {"starting": Unavailable, "idle": type(None), "calling": OutcomeUnknown}[moment]
        )
    if moment != "starting":
        eventually(lambda: not is_running((root / "child").read_text()))


@on_both_revisions
@pytest.mark.parametrize(
    ("allowed", "question"),
    [(False, sampling(TEXT)), (True, sampling(TEXT, IMAGE)), (True, sampling(TEXT, tools=[raw.ACT]))],
)
def test_sampling_that_is_not_allowed_or_not_text_never_reaches_the_model(root, servers, revision, allowed, question):
    behave(root, revision=revision)
    [tool], ctx = listed(servers, sampling=allowed), context(ask=question)
    if revision == MODERN:
        assert "asked for sampling partway" in failure(OutcomeUnknown, tool.invoke, ctx)
    else:
        assert tool.invoke(ctx)["error"]["code"] not in (-32601, -32602)
    assert ctx.host.samples == []


@on_both_revisions
def test_a_failure_of_the_run_during_sampling_reaches_the_run(root, servers, revision):
    behave(root, revision=revision)
    ctx = context(Host(LookupError("The lease is lost.")), ask=sampling(TEXT))
    assert failure(LookupError, listed(servers, sampling=True)[0].invoke, ctx) == "The lease is lost."


def test_once_a_call_has_begun_no_refusal_says_that_it_did_not_happen(root, servers):
    behave(root, revision=MODERN)
    [tool] = listed(servers, sampling=True)
    failure(OutcomeUnknown, tool.invoke, context(Host(Errored("Over budget.")), ask=sampling(TEXT)))
    failure(OutcomeUnknown, tool.invoke, context(ask=sampling(TEXT), reply={"error": {"code": -32602, "message": ""}}))
    ctx = context(ask=sampling(TEXT), insist=True)
    assert "over 10 times" in failure(OutcomeUnknown, tool.invoke, ctx)
    assert len(ctx.host.samples) == 10


def test_roots_are_declined_and_so_is_elicitation_with_no_owner_to_ask(root, servers):
    form = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    questions = [{"method": "elicitation/create", "params": form}, {"method": "roots/list"}]
    assert act(servers, ask=questions[0])["result"] == {"action": "decline"}
    assert "not supported" in act(servers, ask=questions[1])["error"]["message"]
    servers.close()
    behave(root, revision=MODERN)
    assert [act(servers, ask=question)["result"] for question in questions] == [{"action": "decline"}, {"roots": []}]


@pytest.fixture
def remote(root, monkeypatch):
    """The raw server behind HTTP. `remote.instead` maps a method to the answer that replaces its own, once."""
    monkeypatch.chdir(root)

    def answer(request):
        if request.method != "POST" or "id" not in request.json:
            return (202 if request.method == "POST" else 405), b""
        own = 200, {"jsonrpc": "2.0", "id": request.json["id"]} | raw.answer(request.json), {"Mcp-Session-Id": "s1"}
        return service.instead.pop(request.json["method"], own)

    with Service() as service:
        service.answer, service.instead = answer, {}
        service.calls = lambda: [request for request in service.received if b"tools/call" in request.body]
        headers = {"Authorization": "Bearer ${SHOP_TOKEN}"}
        configure(root, raw={"url": service.url + "/mcp?key=${SHOP_TOKEN}", "headers": headers})
        yield service


@on_both_revisions
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (DROP, "lost its connection"),
        ((502, b"Bad gateway"), "HTTP 502"),
        ((307, b"", {"Location": f"/mcp/?key={SECRET}"}), "redirect"),
        ((200, b"{}"), "malformed reply"),
        ((200, b": nothing\n\n", {"Content-Type": "text/event-stream"}), "lost its connection"),
        ((200, b" " * (MAX_MESSAGE_BYTES + 1)), "more than 16,777,216 bytes"),
    ],
    ids=["drop", "502", "307", "empty", "stream", "huge"],
)
def test_an_http_failure_is_unknown_and_the_call_is_not_sent_again(root, remote, servers, revision, answer, cause):
    behave(root, revision=revision)
    remote.instead["tools/call"] = answer
    assert cause in failure(OutcomeUnknown, act, servers)
    [call] = remote.calls()
    assert (call.headers["Authorization"], call.target) == (f"Bearer {SECRET}", f"/mcp?key={SECRET}")


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(remote, servers, monkeypatch):
    with Service() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert act(servers)["pid"]
    assert (proxy.received, len(remote.calls())) == ([], 1)


def test_a_lost_session_is_renewed_for_a_listing_but_a_call_is_only_refused(remote, servers):
    listed(servers)
    remote.instead = {"tools/list": (404, b""), "tools/call": (404, b"")}
    assert "did not run" in failure(ToolError, act, servers)
    assert len(remote.calls()) == 1
    assert act(servers)["pid"]


def test_an_http_server_that_refuses_or_is_gone_is_named(remote, servers):
    remote.instead = {"server/discover": (401, b""), "initialize": (401, b"")}
    assert "did not accept the credentials" in failure(Unavailable, listed, servers)
    [tool] = listed(servers)
    remote.__exit__()
    assert "could not be reached" in failure(ToolError, tool.invoke, context())
    assert "could not be reached" in failure(Unavailable, listed, servers)


def test_a_server_that_goes_away_in_the_middle_of_its_answer_may_have_acted(remote, servers):
    [tool] = listed(servers)

    def begin_and_vanish(request):
        remote.__exit__()  # The SDK will try to resume the stream, and find nothing to connect to.
        return 200, b"id: 1\nretry: 1\ndata:\n\n", {"Content-Type": "text/event-stream"}

    remote.answer = lambda request: begin_and_vanish(request) if request.method == "POST" else (405, b"")
    assert "during the call to act" in failure(OutcomeUnknown, tool.invoke, context())

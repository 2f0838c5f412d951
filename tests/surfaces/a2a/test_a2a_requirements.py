"""What A2A 1.0 says that a server must do, on each binding. The numbers are the specification's sections."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from a2a.types import a2a_pb2 as pb
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.peers import a2a_message
from tests.support.serving import bearer, serving, token_of
from tests.support.world import eventually

PUSH = "/tasks/{taskId}/pushNotificationConfigs"
ROUTES = {
    "SendMessage": "POST /message:send",
    "SendStreamingMessage": "POST /message:stream",
    "GetTask": "GET /tasks/{id}",
    "ListTasks": "GET /tasks",
    "CancelTask": "POST /tasks/{id}:cancel",
    "SubscribeToTask": "POST /tasks/{id}:subscribe",
    "CreateTaskPushNotificationConfig": f"POST {PUSH}",
    "ListTaskPushNotificationConfigs": f"GET {PUSH}",
    "GetTaskPushNotificationConfig": f"GET {PUSH}/{{id}}",
    "DeleteTaskPushNotificationConfig": f"DELETE {PUSH}/{{id}}",
    "GetExtendedAgentCard": "GET /extendedAgentCard",
}
RESULTS = {"SendMessage": pb.SendMessageResponse, "GetTask": pb.Task, "CancelTask": pb.Task}
ERRORS = {  # 5.4: the JSON-RPC code and the HTTP status.
    "TASK_NOT_FOUND": (-32001, 404),
    "TASK_NOT_CANCELABLE": (-32002, 400),
    "PUSH_NOTIFICATION_NOT_SUPPORTED": (-32003, 400),
    "UNSUPPORTED_OPERATION": (-32004, 400),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, 400),
    "VERSION_NOT_SUPPORTED": (-32009, 400),
    "INVALID_PARAMS": (-32602, 400),
}
LOOKUP = {"data": {"skill": "catalogue.events", "arguments": {"limit": 1}}}
AT_ONCE = {"configuration": {"returnImmediately": True}}


class Peer:
    """Checks the form of everything that it is sent (4, 5.5 to 5.7, 9.5, 11.6)."""

    def __init__(self, served, token, rpc):
        self.served, self.token, self.rpc = served, token, rpc

    def request(self, method, params, headers=()):
        headers = {"a2a-version": "1.0", **bearer(self.token), **dict(headers)}
        if self.rpc:
            body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
            return {"method": "POST", "url": "/a2a", "json": body, "headers": headers}
        verb, path = ROUTES[method].split()
        rest = {name: value for name, value in params.items() if f"{{{name}}}" not in path}
        carried = {"json" if verb == "POST" else "params": rest}
        return {"method": verb, "url": "/a2a" + path.format(**params), "headers": headers, **carried}

    def send(self, method, params, headers=()):
        return self.served.http.request(**self.request(method, params, headers))

    def result(self, method, params, headers=()):
        response = self.send(method, params, headers)
        assert response.headers["content-type"] == ("application/json" if self.rpc else "application/a2a+json")
        return self._checked(response.json(), RESULTS.get(method))

    def events(self, method, params):
        with self.served.http.stream(**self.request(method, params)) as response:
            for event in httpx2.EventSource(response):
                reply = json.loads(event.data)
                yield reply if event.event == "error" else self._checked(reply, pb.StreamResponse)

    def refusal(self, method, params, headers=()):
        return self.reason(self.send(method, params, headers))

    def reason(self, response):
        """An error of A2A's by its name, and any other with its HTTP status."""
        assert "SECRET" not in response.text
        error = response.json()["error"]
        info = error["data" if self.rpc else "details"][0]
        assert error["message"]
        assert info["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"
        assert all(isinstance(value, str) for value in info["metadata"].values())
        if self.rpc:
            assert (response.json()["jsonrpc"], response.json()["id"] in (7, None)) == ("2.0", True)
        else:
            assert (error["code"], error["status"].isupper()) == (response.status_code, True)
        if info["domain"] != "a2a-protocol.org":
            assert error["code"] == (-32000 if self.rpc else response.status_code)
            return response.status_code
        assert error["code"] == ERRORS[info["reason"]][0 if self.rpc else 1]
        return info["reason"]

    def _checked(self, reply, model):
        if self.rpc:
            assert (reply["jsonrpc"], reply["id"], "error" in reply) == ("2.0", 7, False), reply
            reply = reply["result"]
        if model:
            parsed = ParseDict(reply, model())
            validate_proto_required_fields(parsed)
            assert MessageToDict(parsed) == reply
        assert all(stamp.endswith("Z") for stamp in re.findall(r'"timestamp": "([^"]*)"', json.dumps(reply)))
        return reply


@pytest.fixture(scope="module")
def shop(common):
    common.ended, common.waiting = (common.as_user("clerk").run("Hi", agent=name) for name in ("default", "refunds"))
    return common


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
def peer(request, shop):
    return Peer(shop.served, shop.clerk, request.param == "JSONRPC")


def state(event):
    return (event.get("task") or event["statusUpdate"])["status"]["state"].removeprefix("TASK_STATE_")


def test_a_send_waits_for_an_end_or_an_interruption_unless_it_is_told_not_to(shop, peer):
    """3.1.1, 3.2.2, 3.4.1, 3.4.2."""
    task = peer.result("SendMessage", a2a_message("Hi") | AT_ONCE | {"fieldFromTheFuture": 1})["task"]
    assert (task["status"]["state"], bool(task["contextId"])) == ("TASK_STATE_SUBMITTED", True)
    assert peer.result("CancelTask", {"id": task["id"]})["status"]["state"] == "TASK_STATE_CANCELED"
    with ThreadPoolExecutor(1) as thread:
        for agent, expected in (("default", "COMPLETED"), ("refunds", "INPUT_REQUIRED")):
            context = f"{agent}-{peer.rpc}"
            message = a2a_message("Hi", contextId=context, metadata={"skill": f"agent:{agent}"})
            sent = thread.submit(peer.result, "SendMessage", message)
            run = shop.runs.wait(eventually(lambda: shop.runs.list(state="queued").items)[0].id)
            task = sent.result()["task"]
            assert (state(sent.result()), task["id"], task["contextId"]) == (expected, run.id, context)
            assert ("artifacts" in task) == (agent == "default")
            assert peer.result("GetTask", {"id": run.id}) == task


def test_a_lookup_is_one_message_in_the_modes_that_were_asked_for(peer):
    """3.1.2, 3.4.1."""
    (event,) = peer.events("SendStreamingMessage", a2a_message(LOOKUP, contextId="mine"))
    assert (event["message"]["contextId"], event["message"]["role"]) == ("mine", "ROLE_AGENT")
    only_data = a2a_message(LOOKUP) | {"configuration": {"acceptedOutputModes": ["application/json"]}}
    message = peer.result("SendMessage", only_data)["message"]
    assert (message["parts"], bool(message["contextId"])) == (event["message"]["parts"][1:], True)


def test_streams_begin_with_the_task_have_the_same_events_and_end_with_it(shop, peer):
    """3.1.2, 3.1.6, 3.5.2."""
    sending = peer.events("SendStreamingMessage", a2a_message("Hi"))
    task = next(sending)["task"]
    staying, leaving = (peer.events("SubscribeToTask", {"id": task["id"]}) for _ in range(2))
    assert next(staying) == next(leaving) == {"task": task}
    leaving.close()
    shop.runs.wait(task["id"])
    working, made, done = events = list(sending)
    assert list(staying) == events
    assert (state(working), state(done)) == ("WORKING", "COMPLETED")
    assert made["artifactUpdate"]["artifact"]["parts"][0]["text"] == "Hello."
    eventually(lambda: shop.served.dispatcher._streams.held == 0)  # Each has given up its seat.


def test_a_wait_that_cannot_be_kept_up_is_an_error_and_never_an_unfinished_answer(shop, peer, monkeypatch):
    """3.1.6, 3.2.2."""
    runs = peer.result("ListTasks", {})["totalSize"]
    with monkeypatch.context() as patch:
        patch.setattr(shop.served.dispatcher._streams, "_total", 0)
        assert [peer.refusal(each, a2a_message("Hi")) for each in ("SendMessage", "SendStreamingMessage")] == [429] * 2
        assert peer.send("SubscribeToTask", {"id": shop.waiting.id}).headers["retry-after"] == "1"
    assert peer.result("ListTasks", {})["totalSize"] == runs

    made = shop.tokens.create("clerk")
    stream = Peer(shop.served, made.token, peer.rpc).events("SubscribeToTask", {"id": shop.waiting.id})
    assert state(next(stream)) == "INPUT_REQUIRED"
    shop.tokens.revoke(made.id)
    assert ["error" in each for each in stream] == [True]


def test_a_server_that_stops_tells_those_who_wait_which_task_to_ask_for(shop):
    with ThreadPoolExecutor(1) as thread, httpx2.Client(trust_env=False, timeout=60) as http:
        with serving(shop) as served:
            request = Peer(served, shop.clerk, True).request("SendMessage", a2a_message("Hi"))
            sent = thread.submit(http.request, **request | {"url": served.url + "/a2a"})
            id = eventually(lambda: shop.runs.list(state="queued").items)[0].id
        assert (sent.result().status_code, id in sent.result().json()["error"]["message"]) == (503, True)
    shop.runs.cancel(id)


def test_a_list_is_paged_by_last_change_and_leaves_out_what_was_not_asked_for(shop, peer):
    """3.1.4, 3.2.4."""
    thread = f"listed-{peer.rpc}"
    older, newer = (shop.as_user("clerk").run("Hi", thread=thread).id for _ in range(2))
    first = peer.result("ListTasks", {"contextId": thread, "pageSize": 1, "historyLength": 0})
    assert ([task["id"] for task in first["tasks"]], first["totalSize"], first["pageSize"]) == ([newer], 2, 1)
    assert not {"artifacts", "history"} & first["tasks"][0].keys()
    more = {"pageToken": first["nextPageToken"], "includeArtifacts": True, "status": "TASK_STATE_COMPLETED"}
    last = peer.result("ListTasks", {"contextId": thread, **more})
    assert (last["tasks"], last["nextPageToken"]) == ([peer.result("GetTask", {"id": older})], "")
    assert "history" not in peer.result("GetTask", {"id": older, "historyLength": 0})
    empty = {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}
    assert peer.result("ListTasks", {"status": "TASK_STATE_REJECTED"}) == empty


def test_a_follow_up_takes_the_context_of_its_task(shop, peer):
    """3.4.3."""
    task = peer.result("SendMessage", a2a_message("Well?", taskId=shop.waiting.id))["task"]
    assert (task["id"], task["contextId"]) == (shop.waiting.id, shop.waiting.thread)


def test_each_refusal_has_the_code_that_the_specification_gives_it(shop, peer):
    """3.1, 3.3.2, 3.3.4, 3.4, 5.4."""
    ended, waiting = shop.ended.id, shop.waiting.id
    hook = {"url": shop.served.url + "/unused"}
    sent = {
        "TASK_NOT_FOUND": [a2a_message("Hi", taskId=id) for id in ("absent", "\0", "x" * 300)],
        "UNSUPPORTED_OPERATION": [a2a_message("Hi", taskId=ended)],
        "PUSH_NOTIFICATION_NOT_SUPPORTED": [
            a2a_message("Hi") | {"configuration": {"taskPushNotificationConfig": hook}}
        ],
        "CONTENT_TYPE_NOT_SUPPORTED": [
            a2a_message({"raw": "dGNr", "mediaType": "image/png"}),
            a2a_message(hook),
            a2a_message("Hi") | {"configuration": {"acceptedOutputModes": ["image/png"]}},
        ],
        "INVALID_PARAMS": [
            {},
            {"message": {"role": "ROLE_USER", "parts": [{"text": "Hi"}]}},
            a2a_message("Hi", parts=[]),
            a2a_message("Hi", parts="SECRET"),
            a2a_message({}),
            a2a_message({"text": "Hi", "data": {}}),
            a2a_message("Hi", role="SECRET"),
            a2a_message("Hi", taskId=waiting, contextId="another"),
            a2a_message("Hi", contextId="x" * 300),
        ],
    }
    about_a_task = ("GetTask", "CancelTask", "SubscribeToTask")
    lists = [{"pageSize": 0}, {"pageSize": 101}, {"pageSize": "SECRET"}, {"pageToken": "x"}, {"status": "SECRET"}]
    cases = [
        *((reason, method, each) for reason in sent for each in sent[reason] for method in list(ROUTES)[:2]),
        *(("TASK_NOT_FOUND", method, {"id": id}) for method in about_a_task for id in ("absent", "run_", waiting[:-1])),
        ("TASK_NOT_CANCELABLE", "CancelTask", {"id": ended}),
        ("UNSUPPORTED_OPERATION", "SubscribeToTask", {"id": ended}),
        ("UNSUPPORTED_OPERATION", "GetExtendedAgentCard", {}),
        *(
            ("PUSH_NOTIFICATION_NOT_SUPPORTED", each, {"taskId": waiting, "id": "1"})
            for each in ROUTES
            if "Push" in each
        ),
        *(("INVALID_PARAMS", "GetTask", {"id": ended, "historyLength": bad}) for bad in (-1, "SECRET")),
        *(("INVALID_PARAMS", "ListTasks", bad) for bad in (*lists, {"statusTimestampAfter": "SECRET"})),
    ]
    for reason, method, params in cases:
        assert peer.refusal(method, params) == reason, (method, params)
    assert (
        peer.refusal("SendMessage", a2a_message("Hi"), {"content-type": "text/plain"}) == "CONTENT_TYPE_NOT_SUPPORTED"
    )


def test_the_version_must_match_in_major_and_minor(shop, peer):
    """3.6."""
    for version in ("", "0.3", "1.1", "2.0", "SECRET"):
        for method in ("GetTask", "SubscribeToTask"):
            assert peer.refusal(method, {"id": shop.waiting.id}, {"a2a-version": version}) == "VERSION_NOT_SUPPORTED"
    assert peer.result("GetTask", {"id": shop.ended.id}, {"a2a-version": "1.0.7", "a2a-extensions": "urn:unknown"})
    request = peer.request("GetTask", {"id": shop.ended.id}, {"a2a-version": ""}) | {"params": {"A2A-Version": "1.0"}}
    assert "error" not in shop.served.http.request(**request).json()


def test_every_request_is_authenticated_and_another_s_task_is_not_seen_to_exist(shop, peer):
    """3.3.2, 7.4, 13.1."""
    mine = {"id": shop.waiting.id}
    asked = [(method, mine) for method in ("GetTask", "CancelTask", "SubscribeToTask")]
    asked += [("SendMessage", a2a_message("Hi", taskId=shop.waiting.id))]
    stranger = Peer(shop.served, shop.manager, peer.rpc)
    for method, params in asked:
        absent = json.loads(json.dumps(params).replace(shop.waiting.id, "run_absent"))
        assert stranger.refusal(method, params) == "TASK_NOT_FOUND"
        assert stranger.send(method, params).text == stranger.send(method, absent).text
    assert stranger.result("ListTasks", {})["tasks"] == []

    asked += [("SendMessage", a2a_message("Hi", metadata={"skill": "agent:default"})), ("ListTasks", {})]
    asked += [("ListTasks", {"status": "TASK_STATE_REJECTED"})]
    for token, status in ((None, 401), ("cf_wrong", 401), (token_of(shop, "clerk", scopes=["knowledge:read"]), 403)):
        for method, params in asked:
            response = Peer(shop.served, token, peer.rpc).send(method, params)
            assert (peer.reason(response), "www-authenticate" in response.headers) == (status, status == 401)
    assert peer.refusal("GetTask", mine, {"origin": "https://elsewhere.example"}) == 403


def test_what_is_not_a_request_gets_the_binding_s_own_error(shop):
    """9.5, 11.6."""
    http, headers = shop.served.http, {"a2a-version": "1.0", **bearer(shop.clerk)}
    for body, code in [
        (b"{", -32700),
        (b'"\xff"', -32700),
        (b"[]", -32600),
        (b"null", -32600),
        (b'{"jsonrpc": "1.0", "id": 1, "method": "ListTasks"}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "message/send"}', -32601),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": ["SECRET"]}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "\\ud800"}}', -32602),
    ]:
        response = http.post("/a2a", content=body, headers=headers)
        assert (response.json()["error"]["code"], "SECRET" in response.text) == (code, False), body
    rest = Peer(shop.served, shop.clerk, False)
    for body in (b"{", b'"\xff"', b"[]", b"null", b""):
        assert rest.reason(http.post("/a2a/message:send", content=body, headers=headers)) == "INVALID_PARAMS", body
    assert rest.reason(http.get("/a2a/nowhere/at/all", headers=headers)) == 404
    assert rest.reason(http.put("/a2a/tenant/tasks", headers=headers)) == 405

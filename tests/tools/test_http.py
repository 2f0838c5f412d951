import asyncio
import base64
import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from counterfoil import Attachment
from counterfoil.kernel.errors import Invalid
from counterfoil.project.settings import ToolSettings
from counterfoil.tools.http import MAX_RESPONSE_BYTES, http_tool
from counterfoil.tools.interface import DidNotHappen, Errored, Happened, OutcomeUnknown, ToolError
from tests.support.calling import blocking, context, eventually
from tests.support.files import png
from tests.support.service import DROP, HANG, Service

SECRET = "s3cret-t0ken-value"


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    with Service() as service:
        yield service


def tool(service, path="/refunds?key=${SHOP_TOKEN}", **settings):
    settings.setdefault("headers", {"Authorization": "Bearer ${SHOP_TOKEN}"})
    return blocking(http_tool("refund", ToolSettings(url=service.url + path, **settings)))


def failure(kind, function, ctx):
    with pytest.raises(kind) as raised:
        function(ctx)
    said = f"{raised.value} {vars(raised.value)}"
    assert SECRET not in said
    return said


def test_a_call_sends_its_key_fills_its_placeholders_and_records_the_references(service):
    service.answer = 201, {"id": "re_1"}, {"X-Request-Id": "req_1", "Location": f"/refunds/re_1?key={SECRET}"}
    headers = {"Authorization": "Bearer ${SHOP_TOKEN}", "X-Clerk": "{clerk}"}
    refund = tool(service, "/${UNSET:-v1}/orders/{order}?dry={dry}", headers=headers)
    ctx = context(order="A 1", dry=False, clerk="Zoe", amount=10**20, note="${SHOP_TOKEN} {order}")

    assert refund.invoke(ctx) == {"id": "re_1"}

    [sent] = service.received
    assert (sent.method, sent.target) == ("POST", "/v1/orders/A%201?dry=false")
    assert sent.json == {"amount": 10**20, "note": "${SHOP_TOKEN} {order}"}
    names = ("Idempotency-Key", "Authorization", "X-Clerk", "Content-Type")
    assert [sent.headers[name] for name in names] == ["key-1", f"Bearer {SECRET}", "Zoe", "application/json"]
    status_ref = "/refunds/re_1?key=[hidden]"
    assert ctx.host.references == {"request_id": "req_1", "receipt_id": "re_1", "status_ref": status_ref}
    assert (refund.spec.kind, refund.spec.effect, refund.reconcile) == ("http", "write", None)


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_without_a_body_arguments_go_in_the_query_and_cannot_override_it(service, method):
    search = tool(service, "/orders?role=clerk", method=method)
    search.invoke(context(q="a&b=c", tag=["x", 2], absent=None))
    assert "set by the tool itself" in failure(ToolError, search.invoke, context(Role="admin"))
    [sent] = service.received
    assert (sent.method, sent.target, sent.body) == (method, "/orders?role=clerk&q=a%26b%3Dc&tag=x&tag=2", b"")


awkward = st.lists(st.sampled_from([*"a./\\?#&=%@:; \r\né\0", "..", "%2F", "${SHOP_TOKEN}", "{query}"]), max_size=4)


@given(path=awkward.map("".join), query=awkward.map("".join), header=awkward.map("".join))
@example(path="a?b#c", query="x&admin=1#", header="${SHOP_TOKEN}")
@example(path="%2e%2e", query="../", header="é")
def test_arguments_arrive_as_they_were_given_or_nothing_is_sent(service, path, query, header):
    service.received.clear()
    call = tool(service, "/a/{path}/b?q={query}", headers={"X-Note": "{header}"})
    try:
        call.invoke(context(path=path, query=query, header=header))
    except ToolError:
        assert service.received == []
        return
    [sent] = service.received
    target = urlsplit(sent.target)
    assert unquote(target.path).split("/") == ["", "a", path, "b"]
    assert parse_qsl(target.query, keep_blank_values=True) == [("q", query)]
    assert sent.headers["X-Note"].encode("latin-1").decode() == header


@pytest.mark.parametrize(
    "arguments",
    [{"order": order} for order in ("..", ".", "", "a/b", "a\\b", "..;", None, ["a"], "\ud800", "x" * 70_000)]
    + [{"note": "a\r\nX-Admin: 1"}, {"note": " a"}],
    ids=lambda arguments: ascii(arguments)[:30],
)
def test_an_argument_that_would_be_more_than_data_is_refused(service, arguments):
    call = tool(service, "/orders/{order}", headers={"X-Note": "{note}"})
    failure(ToolError, call.invoke, context(**{"order": "A1", "note": "n"} | arguments))
    assert service.received == []


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "http://{host}/a"},
        {"url": "http://127.0.0.1{rest}"},
        {"url": "http://127.0.0.1/a?{name}=1"},
        {"url": "http://127.0.0.1/a#{order}"},
        {"status_url": "http://127.0.0.1:{port}/a"},
        {"status_url": "http://127.0.0.1/${SAME_FOR_ALL}"},
        {"headers": {"{name}": "a"}},
        {"headers": {"Host": "{host}"}},
        {"headers": {"Idempotency-Key": "{key}"}},
    ],
    ids=str,
)
def test_a_template_that_gives_an_argument_too_much_say_is_refused(settings):
    with pytest.raises(Invalid, match=r"tools\.refund\."):
        http_tool("refund", ToolSettings(**{"url": "http://127.0.0.1/a"} | settings))


def test_the_binding_is_of_the_settings_as_written(service, monkeypatch):
    pinned = tool(service).spec
    monkeypatch.setenv("SHOP_TOKEN", "rotated")
    assert pinned.changes_in(tool(service, description="Reworded").spec) == []
    for change in ({"path": "/b"}, {"method": "PUT"}, {"headers": {}}, {"status_url": service.url + "/{order}"}):
        assert pinned.changes_in(tool(service, **change).spec) == ["configuration"]
    assert "127.0.0.1" not in pinned.model_dump_json()


@pytest.mark.parametrize(
    ("status", "kind"),
    [(status, ToolError) for status in (401, 405, 415, 429)]
    + [(status, Errored) for status in (400, 403, 404, 422)]
    + [(status, OutcomeUnknown) for status in (302, 303, 307, 408, 409, 499, 500, 503)],
)
def test_only_a_refusal_means_that_it_did_not_happen_and_nothing_is_sent_twice(service, status, kind):
    service.answer = status, {"error": f"Bad key {SECRET}"}, {"Location": "/b", "Retry-After": "0", "Request-Id": "r"}
    ctx = context()
    assert f"answered {status}" in failure(kind, tool(service).invoke, ctx)
    assert (len(service.received), ctx.host.references["request_id"]) == (1, "r")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (DROP, "broke off"),
        ((200, b"{", {"Content-Length": 50}), "broke off"),
    ],
    ids=["drop", "cut"],
)
def test_a_broken_answer_is_unknown(service, answer, cause):
    service.answer = answer
    assert cause in failure(OutcomeUnknown, tool(service).invoke, context())
    assert len(service.received) == 1


@pytest.mark.parametrize(
    ("status", "body", "content_type", "result"),
    [
        (204, b"", "application/json", {"status": 204}),
        (200, b"\xef\xbb\xbf[1]", "application/vnd.api+json", [1]),
        (200, b"caf\xe9", "text/plain; charset=iso-8859-1", "café"),
        (200, b'{"a": 1, "a": 2}', "application/json", '{"a": 1, "a": 2}'),
        (200, b"NaN", "application/json", "NaN"),
        pytest.param(200, png(), "application/octet-stream", Attachment(png(), "image/png"), id="image"),
        (200, b"\x89PNG\0", "image/png", "[5 bytes of image/png, not shown]"),
    ],
)
def test_a_result_is_json_text_or_a_description(service, status, body, content_type, result):
    service.answer = status, body, {"Content-Type": content_type}
    assert tool(service).invoke(context()) == result


def test_stopping_a_call_ends_it_as_unknown(service):
    service.answer, ctx = HANG, context()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(failure, OutcomeUnknown, tool(service).invoke, ctx)
        eventually(lambda: service.received)
        ctx.stop.set()
        assert "stopped" in call.result()


def test_a_call_that_is_stopped_while_it_connects_did_not_happen():
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as pool:
        refund = blocking(http_tool("refund", ToolSettings(url=f"https://127.0.0.1:{silent.getsockname()[1]}/")))
        call = pool.submit(failure, ToolError, refund.invoke, ctx := context())
        with silent.accept()[0]:
            ctx.stop.set()
            assert "before it was sent" in call.result()


def test_calls_that_wait_hold_no_thread_and_cancelling_one_closes_its_connection():
    async def main():
        peers = asyncio.Queue()
        async with await asyncio.start_server(lambda *peer: peers.put_nowait(peer), "127.0.0.1", 0) as server:
            refund = http_tool("refund", ToolSettings(url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"))
            before = set(threading.enumerate())
            calls = [asyncio.create_task(refund.invoke(context())) for _ in range(20)]
            held = [await peers.get() for _ in calls]
            for reader, _ in held:
                await reader.readuntil(b"{}")
            assert set(threading.enumerate()) <= before
            for call in calls:
                call.cancel()
            for reader, writer in held:
                assert await reader.read() == b""
                writer.close()
            assert all(call.cancelled() for call in calls)

    asyncio.run(main())


def test_the_environments_proxy_carries_calls_to_other_hosts_and_never_to_this_one(service, monkeypatch):
    with Service() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        tool(service, "/near").invoke(context())
        blocking(http_tool("refund", ToolSettings(url="http://shop.invalid/far"))).invoke(context())
    assert [sent.target for sent in proxy.received + service.received] == ["http://shop.invalid/far", "/near"]


def test_a_password_that_a_variable_puts_in_the_url_is_sent_as_basic_credentials(service, monkeypatch):
    monkeypatch.setenv("SHOP", service.url.replace("http://", "me:p%40ss@"))
    blocking(http_tool("refund", ToolSettings(url="http://${SHOP}/refunds"))).invoke(context())
    [sent] = service.received
    assert sent.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert sent.headers["Host"] == service.url.removeprefix("http://")


def test_a_compressed_result_is_read_whole(service):
    rows = list(range(100_000))
    service.answer = 200, gzip.compress(str(rows).encode()), {"Content-Encoding": "gzip", "X-Name": "Zoë"}
    assert tool(service).invoke(context()) == rows


def test_a_call_that_could_not_be_sent_did_not_happen_but_such_a_status_query_settles_nothing(service, monkeypatch):
    refund = tool(service, status_url=service.url + "/{idempotency_key}")
    service.__exit__()
    for function, kind in ((refund.invoke, ToolError), (refund.reconcile, OutcomeUnknown)):
        monkeypatch.setenv("SHOP_TOKEN", SECRET)
        assert "could not be reached" in failure(kind, function, context())
        monkeypatch.setenv("SHOP_TOKEN", f"{SECRET}\nx")
        assert "control character in its Authorization header" in failure(kind, function, context())
        monkeypatch.delenv("SHOP_TOKEN")
        assert "SHOP_TOKEN, which is not set" in failure(kind, function, context())


def test_only_200_and_404_from_the_status_url_can_settle_a_call(service):
    refund = tool(service, status_url=service.url + "/orders/{order}/refunds/{idempotency_key}")
    ctx = context(order="A1", amount=40, idempotency_key="chosen by the model")
    assert refund.spec.reconciles
    service.answer = 200, {"id": "re_1"}
    assert refund.reconcile(ctx) == Happened({"id": "re_1"})
    [sent] = service.received
    assert (sent.method, sent.target) == ("GET", "/orders/A1/refunds/key-1")
    assert sent.headers["Authorization"] == f"Bearer {SECRET}"

    service.answer = 404, {"error": "No refund has the key key-1."}
    assert refund.reconcile(ctx) == DidNotHappen()
    for service.answer in [DROP, *((status, b"") for status in (202, 204, 302, 401, 410, 500))]:
        assert "status URL of refund" in failure(OutcomeUnknown, refund.reconcile, ctx)


HTML = {"Content-Type": "text/html"}


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/{idempotency_key}", (200, {"data": []})),
        ("/{idempotency_key}", (200, [])),
        ("/{idempotency_key}", (200, b"")),
        ("/{idempotency_key}", (200, {"message": "Please sign in"})),
        ("/{idempotency_key}", (200, b'<form action="/login?next=/key-1">key-1</form>', HTML)),
        ("/{idempotency_key}", (200, {"id": "re_1", "amount": 7})),
        ("/{idempotency_key}", (200, {"key": "key-1", "status": "failed"})),
        ("/{idempotency_key}", (200, {"key": "key-1", "found": False})),
        ("/?key={idempotency_key}", (200, {"key": "key-1", "data": []})),
        ("/?key={idempotency_key}", (200, {"query": {"key": "key-1"}, "data": [{"key": "key-0", "amount": 40}]})),
        ("/{order}", (200, {"id": "re_0", "order": "A1", "amount": 40})),
        ("/{idempotency_key}", (404, b"")),
        ("/{idempotency_key}", (404, {"detail": "Not Found"})),
        ("/{idempotency_key}", (404, {"message": "Cannot GET /key-1"})),
        ("/{idempotency_key}", (404, b"<h1>No page key-1</h1>", HTML)),
    ],
)
def test_a_status_reply_that_is_not_about_this_call_settles_nothing(service, path, answer):
    service.answer = answer
    refund = tool(service, status_url=service.url + path)
    assert "this call" in failure(OutcomeUnknown, refund.reconcile, context(order="A1", amount=40))


def test_a_search_that_finds_the_calls_key_settles_it(service):
    service.answer = 200, (found := {"data": [{"status": "succeeded", "metadata": {"key": "key-1"}}]})
    assert tool(service, status_url=service.url + "/?order={order}").reconcile(context(order="A1")) == Happened(found)


def test_a_success_that_is_too_large_to_keep_is_still_a_success(service):
    service.answer = 200, gzip.compress(b" " * (MAX_RESPONSE_BYTES + 1)), {"Content-Encoding": "gzip"}
    assert "answered 200 with more than 4,194,304 bytes" in tool(service).invoke(context())

"""What a tool's error is taken to prove, and who may read it."""

import json

import pytest

from counterfoil import ToolContext, tool
from counterfoil.testing import LoopbackProvider, call
from counterfoil.tools.mcp import stdio
from counterfoil.tools.secret_masking import masked
from tests.support.mcp_servers import RAW, behave, configure, received
from tests.support.reacting import reporting, sent, use
from tests.support.service import Service

KEY = "Zq81vLx0Tn55"
CRASH = {"result": {"isError": True, "content": [{"type": "text", "text": f"No mail: https://x.test/?k={KEY}"}]}}


@pytest.mark.parametrize(("effect", "state"), [("write", "errored"), ("idempotent", "errored"), ("read", "failed")])
def test_an_mcp_error_after_a_write_is_not_taken_to_mean_that_nothing_happened(world, monkeypatch, effect, state):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.2)
    configure(world.root, raw=RAW)
    behave(world.root, pages=[[{"name": "act", "inputSchema": {"type": "object", "properties": {"reply": {}}}}]])
    with reporting(call("mcp_raw_act", reply=CRASH)) as model:
        use(world, model, tools=["mcp:raw.act"], more=f'mcp.raw.effect = "{effect}"')
        run = world.run("Pay")

    [made] = world.calls.list().items
    assert (run.state, made.state, len(received(world.root, "tools/call"))) == ("succeeded", state, 1)
    assert run.output.endswith("No mail: https://x.test/?k=[hidden]")
    assert ("not known whether it took effect" in run.output) == (state == "errored")
    assert ("may have taken effect" in world.cli("calls", "show", made.id).text) == (state == "errored")
    assert world.runs.verify().ok


def test_a_procedure_stops_at_a_write_that_errored_and_says_that_it_may_stand(sqlite_world):
    with Service() as service:
        service.answer = 422, {"error": "The receipt could not be saved."}
        sqlite_world.write("counterfoil.toml", f'tools.pay.url = "{service.url}/pay"')
        steps = [{"id": name, "action": "pay"} for name in ("first", "second")]
        sqlite_world.procedures.add(definition={"name": "pay", "description": "Pay.", "steps": steps})
        run = sqlite_world.procedures.evaluate("pay")

    assert (run.reason, len(service.received)) == ("step_errored", 1)
    assert run.hint.startswith("pay may have taken effect")


def test_a_refusal_to_ask_the_model_does_not_say_that_the_tool_did_nothing(sqlite_world):
    def pay(ctx: ToolContext):
        return ctx.host.sample("", [("user", "Write a receipt")], 50)

    sqlite_world.restart(tools=[pay])

    assert sqlite_world.tools.call("pay").reason == "call_errored"


@pytest.mark.parametrize(("body", "made"), [({"data": []}, "unknown"), (None, "succeeded")])
def test_a_status_url_settles_a_run_only_if_it_shows_the_call(sqlite_world, body, made):
    def bank(request):
        found = {"data": [{"key": request.target.partition("=")[2]}]}
        return (502, {}) if request.method == "POST" else (200, body or found)

    with Service() as service:
        service.answer = bank
        declared = f'[tools.pay]\nurl = "{service.url}/pay"\nstatus_url = "{service.url}/pay?key={{idempotency_key}}"'
        sqlite_world.write("counterfoil.toml", declared)
        sqlite_world.tools.call("pay")

    assert [each.state for each in sqlite_world.calls.list().items] == [made]
    assert [each.method for each in service.received] == ["POST", "GET"]


def test_an_exceptions_text_reaches_only_operators_and_its_secrets_nobody(world):
    def fail(ctx):
        raise ConnectionError(f"ledger-7 refused https://bank.test/pay?api_key={KEY}")

    world.restart(tools=[tool(effect="read", name="look")(fail), tool(reconcile=fail, name="pay")(fail)])
    world.users.add("clerk")
    clerk = world.as_user("clerk")
    with reporting(call("look"), call("pay")) as model:
        use(world, model)
        run = clerk.run("Pay")

    calls = [each.id for each in clerk.calls.list().items]
    views = [run, clerk.runs.show(run.id), clerk.runs.timeline(run.id), *map(clerk.calls.show, calls)]
    for seen in (sent(model), "".join(view.model_dump_json() for view in views)):
        assert ("ConnectionError" in seen, "ledger-7" in seen) == (True, False)
    quoted = "ledger-7 refused https://bank.test/pay?api_key=[hidden]"
    assert [world.calls.show(id).evidence.count(quoted) for id in calls] == [2, 1]
    export = world.runs.export(run.id).content
    assert ("ledger-7" in export, KEY in export) == (True, False)


def test_a_servers_error_page_and_a_bad_result_are_not_quoted_to_the_model(sqlite_world):
    @tool(effect="read")
    def count() -> int:
        return "ledger-7"

    sqlite_world.restart(tools=[count])
    with Service() as service, reporting(call("count"), call("look", q="x")) as model:
        service.answer = 500, b"Traceback in ledger-7"
        schema = '{ type = "object", properties = { q = { type = "string" } } }'
        use(sqlite_world, model, more=f'[tools.look]\nurl = "{service.url}"\neffect = "read"\ninput_schema = {schema}')
        run = sqlite_world.run("Look")

    assert ("answered 500" in run.output, "ledger-7" in sent(model)) == (True, False)
    assert all("ledger-7" in sqlite_world.calls.show(each.id).evidence for each in sqlite_world.calls.list().items)


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://app:{KEY}@db.test/shop",
        f"Max retries exceeded with url: /v1/pay?id=7&appid={KEY} (Caused by a time-out)",
        f"Illegal header value b'Bearer {KEY}'",
        json.dumps({"client_secret": KEY}),
        f"host=db.test password={KEY} port=1",
        f"Incorrect key provided: sk-proj-{KEY}.",
        f"404 for https://chat.test/bot1234567:{KEY}/send",
        f"api key {KEY} rejected",
        f"The token '{KEY}' has expired",
        f"password is {KEY}",
        "The bank refused correct-horse-battery",
    ],
)
def test_credentials_are_masked_in_their_usual_forms(text, monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "correct-horse-battery")
    assert "[hidden]" in masked(text)
    assert KEY not in masked(text)


def test_what_is_no_credential_is_left_to_be_read():
    text = "Invalid token: expired. The token expired, password rejected. Basic plans lack order 12345678 at https://shop.test/orders/12345678."
    assert masked(text) == text


def test_the_same_call_after_an_mcp_error_needs_a_person_and_a_corrected_one_does_not(world, monkeypatch):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.2)
    configure(world.root, raw=RAW)
    behave(world.root, pages=[[{"name": "act", "inputSchema": {"type": "object", "properties": {"reply": {}}}}]])
    corrected = {"result": {"content": [{"type": "text", "text": "Paid."}]}}

    def retrying(request):
        if request.calls and "No mail" not in request.calls[-1].result and "denied" not in request.calls[-1].result:
            return request.calls[-1].result
        return call("mcp_raw_act", reply=corrected if len(request.calls) == 2 else CRASH)

    with LoopbackProvider(retrying) as model:
        use(world, model, tools=["mcp:raw.act"], more="mcp.raw.trusted = true")
        run = world.run("Pay")
        (asked,) = run.approvals
        assert (asked.group, len(received(world.root, "tools/call"))) == (None, 1)
        assert [(each.state, each.identical) for each in asked.like_calls] == [("errored", True)]
        world.approvals.deny(asked.id, reason="It was paid")

        assert (world.runs.wait(run.id).output, len(received(world.root, "tools/call"))) == ("Paid.", 2)

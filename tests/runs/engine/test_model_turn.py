"""What the loop does with whatever a provider does, and with its limits."""

import json

import pytest

from counterfoil import Invalid
from counterfoil.kernel.progress import Text
from counterfoil.testing import Cut, Drop, LoopbackProvider, Status, call, together
from tests.support.postgres import free_port
from tests.support.shop import REFUND_A1, Shop
from tests.support.shop_tools import tool_options

APIS = ["openai-chat", "openai-responses", "anthropic"]
AT_ONCE = {"Retry-After": "0"}


@pytest.fixture
def shop(sqlite_shop):
    return sqlite_shop


def costing(item, tokens):
    return {**item, "usage": {"input": tokens, "output": 0}}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_an_agent_thinks_calls_tools_in_parallel_and_answers(shop, api, stream):
    both = together(call("look_up", order="A1"), call("look_up", order="B2")) | {"thinking": "Hmm."}
    heard = []
    with LoopbackProvider([both, REFUND_A1, "All is done."]) as provider:
        shop.configure(provider=provider, model={"api": api, "stream": stream})
        run = shop.observed_by(heard.append).run("Refund A1")

    assert (run.state, run.output, run.usage.steps, run.usage.tool_calls) == ("succeeded", "All is done.", 3, 3)
    assert "".join(event.text for event in heard if isinstance(event, Text)) == "All is done."
    assert [shop.runs.request(id=run.id, number=n).body.encode() for n in (1, 2, 3)] == [
        r.body for r in provider.requests
    ]
    assert "Hmm." in provider.requests[-1].body.decode()
    record = shop.calls.show(id=shop.calls.list().items[0].id)
    assert (record.api, record.model, record.provider) == (api, "m", provider.url.split("/")[2])
    assert record.response_id


def test_two_dropped_connections_are_three_attempts_in_the_journal_and_the_ledger(shop):
    with LoopbackProvider([costing({"text": "Done."}, 10)]) as provider:
        shop.configure(provider=provider, model={"max_output_tokens": 100})
        provider.fail_next(Drop(), Drop())
        run = shop.run("Hello")

    assert len(provider.requests) == shop.kinds(run).count("model.requested") == run.usage.model_calls == 3
    assert (run.output, run.usage.output_tokens) == ("Done.", 200)


def test_a_provider_that_keeps_dropping_the_connection_gets_only_max_attempts(sqlite_shop):
    with LoopbackProvider(["Done."]) as provider:
        sqlite_shop.configure(provider=provider, model={"max_attempts": 2})
        provider.fail_next(Drop(), Drop())
        run = sqlite_shop.run("Hello")

    assert (run.state, run.reason, len(provider.requests)) == ("failed", "reply_lost", 2)


def test_a_retry_waits_as_long_as_the_provider_asks_and_is_not_charged(shop):
    with LoopbackProvider([costing({"text": "Done."}, 10)]) as provider:
        shop.configure(provider=provider)
        provider.fail_next(Status(503, AT_ONCE), Status(429, {"Retry-After": "1"}))
        run = shop.run("Hello")

    events = [event for event in shop.runs.show(id=run.id).events if event.kind.startswith("model.")]
    assert [event.kind[6:] for event in events] == ["requested", "failed"] * 2 + ["requested", "replied"]
    assert (events[4].at - events[3].at).total_seconds() >= 1
    assert run.usage.total_tokens == 10


def test_a_provider_that_keeps_failing_fails_the_run_and_a_fork_carries_on(shop):
    def script(request):
        if request.step == 0:
            provider.fail_next(*[Status(500, AT_ONCE)] * 3)
        return [REFUND_A1, "Done."][request.step]

    with LoopbackProvider(script) as provider:
        shop.configure(provider=provider, model={"max_attempts": 3})
        failed = shop.run("Refund A1")
        assert (failed.state, failed.usage.model_calls) == ("failed", 4)
        assert shop.cli("runs", "resume", failed.id).status == 1

        assert shop.runs.fork(id=failed.id).output == "Done."
    assert len(shop.effects()) == 1


def test_a_refusing_provider_is_asked_once_and_the_key_is_never_shown_or_stored(shop, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret-marker")
    with LoopbackProvider() as provider:
        shop.configure(provider=provider, model={"api_key_env": "MY_KEY"})
        provider.fail_next(Status(401, body={"error": {"message": "Bad key sk-secret-marker"}}))
        ran = shop.cli("run", "Hello")

    assert (ran.status, len(provider.requests)) == (1, 1)
    assert "MY_KEY" in ran.text
    assert "sk-secret-marker" not in ran.text + shop.runs.export(id=shop.runs.list().items[0].id).content


def test_an_unreachable_provider_is_named(shop):
    address = f"127.0.0.1:{free_port()}"
    shop.write(
        "counterfoil.toml", f'[models.default]\napi="anthropic"\nmodel="m"\nbase_url="http://{address}"\nmax_attempts=1'
    )

    ran = shop.cli("run", "Hello")

    assert ran.status == 1
    assert address in ran.text


def test_a_missing_key_accepts_no_run_and_loses_none(shop, monkeypatch):
    with LoopbackProvider(["Done."]) as provider:
        shop.configure(provider=provider, model={"api_key_env": "MY_KEY"})
        with pytest.raises(Invalid, match="MY_KEY"):
            shop.run("Hello")
        assert shop.runs.list().items == []

        queued = shop.run("Hello", detach=True)
        with pytest.raises(Invalid, match=f"MY_KEY.*runs resume {queued.id}"):
            shop.runs.wait(id=queued.id)
        monkeypatch.setenv("MY_KEY", "k")

        assert shop.runs.resume(id=queued.id).output == "Done."


def test_repeated_ids_stay_distinct_and_broken_calls_go_back_as_errors(shop):
    def refund(arguments, id="same", name="refund"):
        return {"name": name, "arguments": arguments, "id": id}

    calls = [
        refund({"order": "A1", "amount": 1}),
        refund({"order": "B2", "amount": 2}),
        refund({"order": "C3", "amount": 3}, id=""),
        refund('{"order": "D4", "amou'),
        refund('{"order": "E5", "amount": 1, "amount": 900}'),
        refund('{"order": "F6", "amount": NaN}'),
        refund({"order": "G7", "amount": "lots"}),
        refund({"order": "H8", "amount": 1, "ctx": {"user": "admin"}}),
        refund({}, name="refnud"),
    ]
    with LoopbackProvider([{"calls": calls}, "Done."]) as provider:
        shop.configure(provider=provider)
        run = shop.run("Refund them")

    assert [each["order"] for each in shop.effects()] == ["A1", "B2", "C3"]
    results = [message for message in provider.requests[1].json["messages"] if message["role"] == "tool"]
    assert len({message["tool_call_id"] for message in results}) == len(calls)
    assert [text.startswith("Error: ") for text in shop.told(run)] == [False] * 3 + [True] * 6
    assert "Did you mean 'refund'?" in shop.told(run)[-1]


@pytest.mark.parametrize("api", APIS)
def test_a_call_that_is_cut_off_never_runs(shop, api):
    with LoopbackProvider([REFUND_A1 | {"stop": "length"}, "Sorry."]) as provider:
        shop.configure(provider=provider, model={"api": api})
        provider.fail_next(Cut())
        run = shop.run("Refund A1")

    assert (run.output, run.usage.model_calls, shop.effects()) == ("Sorry.", 3, [])


def test_only_so_many_calls_of_one_reply_run(shop):
    shop.configure([together(*(call("look_up", order=str(n)) for n in range(65))), "Done."])

    run = shop.run("Look them up")

    assert len(shop.effects("look_up")) == 64
    assert "64 calls at most" in shop.told(run)[-1]


@tool_options(effect="read")
def odd(n: int) -> list:
    return [n, "half \ud83d", "nul \0"]


def test_what_rfc_8785_cannot_hold_is_recorded_whole(shop):
    shop.stock(more=[odd])
    shop.configure([call("odd", n=2**70), "Done."])

    run = shop.run("Say \0 and \u2028")

    assert json.loads(shop.told(run)[0]) == [2**70, "half \ud83d", "nul \0"]
    assert shop.cli("runs", "show", run.id).status == shop.cli("runs", "show", run.id, "--json").status == 0
    assert shop.cli("calls", "show", shop.calls.list().items[0].id, "--json").json["arguments"] == {"n": 2**70}
    assert shop.verify().ok


SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}


def test_structured_output_is_checked_and_the_model_may_correct_it(shop):
    shop.configure(["Forty.", '{"total": "40"}', '```json\n{"total": 40}\n```'], agent={"output_schema": SCHEMA})

    run = shop.run("Add it up")

    assert run.output == {"total": 40}
    assert "total: " in shop.sent(run)["messages"][-1]["content"]


def test_output_that_never_fits_its_schema_fails_the_run(shop):
    shop.write("answer.json", json.dumps(SCHEMA))
    shop.configure(["No."] * 5, agent={"output_schema": "answer.json"})

    run = shop.run("Add it up")

    assert (run.state, run.reason, run.output, run.usage.steps) == ("failed", "invalid_output", None, 3)


@pytest.mark.parametrize(
    ("stop", "state", "reason"), [("length", "succeeded", "output_cut"), ("refusal", "failed", "model_declined")]
)
def test_an_answer_that_is_cut_or_declined_says_so(shop, stop, state, reason):
    shop.configure([{"text": "I", "stop": stop}])

    run = shop.run("Hello")

    assert (run.state, run.reason) == (state, reason)


@pytest.mark.parametrize(
    "limit", [{"max_steps": 2}, {"max_tokens": 4000}, {"max_cost": 4.0}], ids=lambda each: min(each)
)
def test_a_limit_stops_the_run_before_the_call_that_would_pass_it(shop, limit):
    model = {"price": {"input": 1000, "output": 1000}, "max_output_tokens": 100}
    shop.configure([costing(call("look_up", order="A1"), 1900)] * 9, model=model, agent=limit)

    run = shop.run("Look it up")

    assert (run.state, run.reason) == ("failed", min(limit))
    assert (run.usage.model_calls, run.usage.total_tokens, run.usage.cost) == (2, 3800, 3.8)


def test_time_runs_out_in_the_middle_of_a_call(shop):
    shop.configure([{"text": "Late.", "delay": "60s"}], agent={"max_time": "200ms"})

    assert shop.run("Hello").reason == "max_time"


def test_a_cost_limit_needs_a_price(shop):
    shop.configure(["Done."], agent={"max_cost": 1})

    assert shop.cli("run", "Hello", "--json").json["error"]["code"] == "missing_price"


def test_a_daily_budget_is_per_user_and_per_day(world):
    shop = Shop(world)
    shop.configure(
        [costing({"text": "Done."}, 900)], model={"max_output_tokens": 10}, more="budgets.daily_tokens = 2000"
    )
    clock = shop.stop_the_clock()
    clerk, manager = shop.staff()

    assert [clerk.run("Hello").reason for _ in range(3)] == [None, None, "daily_budget"]
    assert manager.run("Hello").state == "succeeded"
    clock.advance("1d")
    assert clerk.run("Hello").state == "succeeded"


@tool_options(effect="read")
def report() -> str:
    return "é" * 5000


def test_an_oversized_result_is_cut_for_the_model_and_whole_on_the_record(shop):
    shop.stock(more=[report])
    shop.configure([call("report"), "Done."], agent={"max_result_bytes": 1001})

    run = shop.run("Report")

    assert shop.told(run) == ["é" * 500 + "\n[Cut: this is the first 1001 of 10000 bytes.]"]
    assert shop.calls.show(id=shop.calls.list().items[0].id).result == "é" * 5000
    assert "cut short" in shop.cli("runs", "show", run.id).text


def test_a_model_with_no_known_price_has_an_unknown_cost(shop):
    with LoopbackProvider(["Hello."]) as provider:
        shop.configure(provider=provider)
        run = shop.run("Hello")

    assert run.usage.cost is shop.runs.summary().days[-1].cost is None
    assert [span.model.cost for span in shop.runs.timeline(run.id).items if span.model] == [None]
    assert "cost unknown" in shop.cli("runs", "show", run.id).text
    assert shop.verify().ok

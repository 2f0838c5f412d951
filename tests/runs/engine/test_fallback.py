"""`fallback` moves a run to the next model when one is down."""

import itertools

import pytest

from counterfoil import Invalid
from counterfoil.testing import Drop, LoopbackProvider, Status, say
from tests.support.bank import APIS, PAY, bodies
from tests.support.shop import toml

DOWN = [Status(503, {"retry-after": "0"})] * 2


def configure(bank, main, spare, *, apis=("openai-chat", "anthropic"), agent=None, model=None, spares=None):
    table = {"api": apis[1], "model": "spare", "base_url": spare.url, "max_attempts": 2, **(spares or {})}
    model = {"api": apis[0], "max_attempts": 2, **(model or {})}
    bank.page_bytes = 100
    agent = {"fallback": ["spare"], **(agent or {})}
    bank.configure(provider=main, model=model, agent=agent, more=f"models.spare = {toml(table)}")


def going_down(provider, model):
    """It answers one request, and is then down."""

    def script(request):
        provider.fail_next(*DOWN)
        return model(request)

    return script


@pytest.mark.parametrize("apis", list(itertools.product(APIS, repeat=2)), ids="+".join)
def test_a_run_moves_to_its_fallback_midway_and_the_next_turn_moves_back(sqlite_bank, apis):
    bank = sqlite_bank
    with LoopbackProvider() as main, LoopbackProvider(bank.reader(2)) as spare:
        main.script = going_down(main, bank.reader(2))
        configure(bank, main, spare, apis=apis)
        run = bank.run("Pay I-7, then read the log.", thread="t")
        bank.check_record(run, bodies(main, spare))
        main.script = bank.reader(3)
        later = bank.run("Read on.", thread="t")

    assert (run.output, later.output, bank.payments) == ("Done.", "Done.", ["I-7"])
    assert main.refusals == spare.refusals == []
    asked = [(span.model.model, span.outcome) for span in bank.runs.timeline(run.id).items if span.model]
    assert asked == [("m", "replied"), *[("m", "failed")] * 2, *[("spare", "replied")] * 3]
    assert [bank.calls.show(each.id).model for each in bank.calls.list(run=run.id).items] == ["spare", "spare", "m"]
    assert [each.name for each in main.requests[-1].calls] == ["pay", "read", "read", "read"]


def test_every_candidate_is_pinned_at_admission_and_one_ledger_covers_them(bank):
    usage = {"usage": {"input": 1_000, "output": 0}}
    with LoopbackProvider() as main, LoopbackProvider(lambda request: say("Done.") | usage) as spare:
        main.script = going_down(main, lambda request: PAY | usage)
        prices = [{"price": {"input": price, "output": 0}} for price in (1_000, 5_000)]
        configure(bank, main, spare, model=prices[0], spares=prices[1])
        queued = bank.runs.start("Pay I-7.")
        bank.configure(["Not the pinned model."])
        run = bank.runs.wait(queued.id)

    assert (run.output, run.usage.model_calls, run.usage.cost) == ("Done.", 4, 6)
    assert bank.runs.summary().days[-1].cost == 6


def test_a_limit_holds_across_the_move(sqlite_bank):
    with LoopbackProvider() as main, LoopbackProvider(["Done."]) as spare:
        main.fail_next(*DOWN)
        configure(sqlite_bank, main, spare, agent={"max_model_calls": 2})

        assert (sqlite_bank.run("Hello").reason, spare.requests) == ("max_model_calls", [])


@pytest.mark.parametrize(
    ("faults", "model", "outcome"),
    [
        ([Status(429, {"retry-after": "600"})], {}, ("succeeded", None)),
        ([Status(402)], {}, ("succeeded", None)),
        ([Drop()], {"max_attempts": 1}, ("succeeded", None)),
        ([Drop()], {"on_unknown": "hold"}, ("held", "outcome_unknown")),
        ([Status(400)], {}, ("failed", "provider_refused")),
    ],
)
def test_only_a_model_that_is_down_is_left(sqlite_bank, faults, model, outcome):
    with LoopbackProvider() as main, LoopbackProvider(["Done."]) as spare:
        main.fail_next(*faults)
        configure(sqlite_bank, main, spare, model=model)
        run = sqlite_bank.run("Hello")

    assert ((run.state, run.reason), len(main.requests)) == (outcome, 1)
    assert len(spare.requests) == (run.state == "succeeded")


def test_with_every_model_down_the_run_fails_with_the_last_ones_reason(sqlite_bank):
    with LoopbackProvider() as main, LoopbackProvider() as spare:
        main.fail_next(*DOWN)
        spare.fail_next(*DOWN)
        configure(sqlite_bank, main, spare)
        run = sqlite_bank.run("Hello")

    assert (run.reason, run.usage.model_calls) == ("provider_error", 4)
    assert spare.url in run.detail


def test_a_fallback_that_could_not_be_used_is_refused_before_a_run_is_made(sqlite_bank):
    sqlite_bank.configure(["Hello."], agent={"fallback": ["sparse"]})
    with pytest.raises(Invalid, match="no model called 'sparse'"):
        sqlite_bank.run("Hello")
    with LoopbackProvider() as main, LoopbackProvider() as spare:
        configure(sqlite_bank, main, spare, spares={"api_key_env": "SPARE_KEY_THAT_IS_NOT_SET"})
        with pytest.raises(Invalid, match="SPARE_KEY_THAT_IS_NOT_SET"):
            sqlite_bank.run("Hello")

    assert sqlite_bank.runs.list().items == []

"""`summary_model`: what leaves a long history is also summarised."""

import re

import pytest

from counterfoil.testing import LoopbackProvider, Status
from tests.support.shop import toml


def summarising(request):
    return "Read so far: " + " ".join(sorted(set(re.findall(r"<page ?\d+>", request.text))))


def configure(bank, provider, cheap, **model):
    price = {"input": 1_000_000, "output": 0}
    table = toml({"api": "anthropic", "model": "cheap", "base_url": cheap.url, "price": price, **model})
    agent = {"max_history_bytes": 9_000, "summary_model": "cheap"}
    bank.page_bytes = 2_000
    bank.configure(
        provider=provider, model={"price": {"input": 0, "output": 0}}, agent=agent, more=f"models.cheap = {table}"
    )


def test_a_summary_is_a_recorded_and_charged_call_that_the_model_is_then_given(bank):
    order = []

    def noting(model):
        return lambda request: order.append(request.body) or model(request)

    with LoopbackProvider(noting(bank.reader(30))) as provider, LoopbackProvider(noting(summarising)) as cheap:
        configure(bank, provider, cheap)
        run = bank.run("Pay I-7, then read the log.")

    assert all(f"<page {number}>" in provider.requests[-1].text for number in range(30))
    assert provider.requests[-1].text.count("Read so far") == 1
    assert (run.usage.steps, run.usage.model_calls, bank.payments) == (32, len(order), ["I-7"])
    spans = [span.model for span in bank.runs.timeline(run.id, limit=500).items if span.model]
    assert run.usage.cost == sum(span.input_tokens for span in spans if span.model == "cheap") > 0
    bank.check_record(run, order)


def test_a_summary_is_erased_with_what_it_was_made_from(bank):
    with LoopbackProvider(bank.reader(4)) as provider, LoopbackProvider(summarising) as cheap:
        configure(bank, provider, cheap)
        bank.page_bytes = 1_000
        first = bank.run("Pay I-7, then read the log.", thread="t")
        bank.page_bytes, provider.script = 2_000, bank.reader(7)
        bank.run("Read on.", thread="t")
        assert "Read so far: <page 0>" in provider.requests[-1].text

        bank.runs.erase(first.id)
        provider.script = ["Done."]
        bank.run("Thank you.", thread="t")

    assert "<page 0>" not in provider.requests[-1].text


def test_a_run_goes_on_without_a_summary_that_cannot_be_had(sqlite_bank):
    with LoopbackProvider(sqlite_bank.reader(6)) as provider, LoopbackProvider(summarising) as cheap:
        configure(sqlite_bank, provider, cheap)
        cheap.fail_next(*[Status(500, {"retry-after": "0"})] * 99)
        run = sqlite_bank.run("Pay I-7, then read the log.")

    assert (run.output, sqlite_bank.payments) == ("Done.", ["I-7"])
    assert cheap.requests
    assert "Read so far" not in provider.requests[-1].text


@pytest.mark.parametrize("declared", [{"context_window": 1_024}, {}])
def test_nothing_is_lost_to_a_blip_or_to_a_summary_models_small_window(sqlite_bank, declared):
    bank = sqlite_bank
    with LoopbackProvider(["Noted."]) as provider, LoopbackProvider(summarising, context_window=1_024) as cheap:
        configure(bank, provider, cheap, max_output_tokens=300, **declared)
        cheap.fail_next(Status(429, {"retry-after": "0.05"}))
        for number in range(6):
            bank.run(f"{'filler ' * 400}<page{number}>{' filler' * 400}", thread="t")

    assert all(f"<page{number}>" in provider.requests[-1].text for number in range(6))
    assert bool(cheap.refusals) == (not declared)

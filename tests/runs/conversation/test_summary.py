"""`summary_model`: what leaves a long history is also summarised."""

import re

from counterfoil.testing import LoopbackProvider, Status
from tests.support.shop import toml


def summarising(request):
    return "Read so far: " + " ".join(sorted(set(re.findall(r"<page \d+>", request.text))))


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
        cheap.fail_next(*[Status(500)] * 9)
        run = sqlite_bank.run("Pay I-7, then read the log.")

    assert (run.output, sqlite_bank.payments) == ("Done.", ["I-7"])
    assert cheap.requests
    assert "Read so far" not in provider.requests[-1].text


def test_what_is_summarised_is_cut_to_the_summary_models_own_window(sqlite_bank):
    with (
        LoopbackProvider(sqlite_bank.reader(6)) as provider,
        LoopbackProvider(summarising, context_window=1_200) as cheap,
    ):
        configure(sqlite_bank, provider, cheap, context_window=1_200, max_output_tokens=300)
        sqlite_bank.run("Pay I-7, then read the log.")

    assert cheap.refusals == []
    assert "Read so far: <page 0>" in provider.requests[-1].text

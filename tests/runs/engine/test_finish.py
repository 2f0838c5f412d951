"""A reply that ends the model's turn, and is no answer."""

import pytest

from counterfoil.testing import LoopbackProvider
from tests.support.bank import APIS, PAY

WRITTEN_CALLS = [
    '{"name": "pay", "arguments": {"invoice": "I-7"}}',
    '```json\n{"name": "pay", "parameters": {"invoice": "I-7"}}\n```',
    '<tool_call>\n{"name": "pay", "arguments": {"invoice": "I-7"}}\n</tool_call>',
    '<tool_call>{"name": "pay", "arguments": {"invoice": "I-7}}</tool_call>',
    '[TOOL_CALLS][{"name": "pay", "arguments": {"invoice": "I-7"}}]',
    '<function=pay>{"invoice": "I-7"}</function>',
    '[pay(invoice="I-7")]',
]


@pytest.mark.parametrize("slip", [*WRITTEN_CALLS, "", " \n"])
def test_a_call_written_as_the_answer_or_an_empty_reply_is_sent_back_to_the_model(sqlite_bank, slip):
    def model(request):
        corrected = request.messages[-1].text.startswith("That ")
        return "Paid." if request.calls else PAY if corrected else slip

    with LoopbackProvider(model) as provider:
        sqlite_bank.configure(provider=provider, model={"api": "anthropic"})

        assert (sqlite_bank.run("Pay I-7.").output, sqlite_bank.payments) == ("Paid.", ["I-7"])


@pytest.mark.parametrize(("slip", "reason"), [(WRITTEN_CALLS[0], "malformed_call"), ("", "empty_answer")])
def test_a_model_that_keeps_slipping_fails_the_run(sqlite_bank, slip, reason):
    sqlite_bank.configure([slip] * 4)

    run = sqlite_bank.run("Pay I-7.")

    assert (run.state, run.reason, run.usage.steps) == ("failed", reason, 3)


@pytest.mark.parametrize("answer", ['{"name": "Ann", "arguments": 2}', "Call pay(invoice) to pay.", "[1, 2]", "f(x)"])
def test_an_answer_that_only_looks_like_a_call_stands(sqlite_bank, answer):
    sqlite_bank.configure([answer])

    assert sqlite_bank.run("How?").output == answer


@pytest.mark.parametrize("api", APIS)
def test_a_reply_spent_wholly_on_thinking_is_a_failure(sqlite_bank, api):
    with LoopbackProvider([{"thinking": "Hm.", "stop": "length"}]) as provider:
        sqlite_bank.configure(provider=provider, model={"api": api}, agent={"max_tokens": 100_000})
        run = sqlite_bank.run("Think.")

    assert (run.state, run.reason, run.output) == ("failed", "empty_answer", None)

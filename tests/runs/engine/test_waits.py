"""Runs that wait for an answer, an event or a time, and messages for a run that is under way."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from counterfoil import Conflict, Error, Forbidden, Invalid, NotFound, Pending, ToolContext, tool
from counterfoil.testing import Hang, LoopbackProvider, call, together
from tests.support.fleet import until
from tests.support.shop import MANAGERS, REFUND_A1

ASK = call("questions_ask", text="Which cost centre?", choices=["Sales", "Marketing"])
PAY = call("pay", invoice="I-7")


def banking(shop, meanwhile=lambda ctx: None, script=(PAY, "Done."), **pending):
    """Gives the shop a tool that hands a payment to a bank. Returns the keys that it has sent."""
    sent = []

    @tool
    def pay(ctx: ToolContext, invoice: str) -> dict | Pending:
        """Pay an invoice."""
        sent.append(ctx.idempotency_key)
        meanwhile(ctx)
        return Pending(**{"ttl": "5d", **pending})

    shop.restart(tools=[pay])
    shop.configure(script, agent={"tools": ["pay"]})
    return sent


def refused(kind, code, attempt):
    with pytest.raises(kind) as raised:
        attempt()
    return raised.value.code == code


def test_an_agent_asks_its_owner_and_carries_on_with_the_answer_after_a_restart(shop):
    shop.configure([ASK, "Booked."], agent={"tools": ["questions.ask"]})
    clerk, _ = shop.staff()
    run = clerk.run("Book it")
    (question,) = run.questions
    assert (run.state, run.reason, question.choices) == ("waiting", "question", ["Sales", "Marketing"])
    shop.restart()
    clerk = shop.as_user("clerk")

    assert refused(Forbidden, "not_the_owner", lambda: shop.questions.answer(question.id, "Sales"))
    assert refused(NotFound, "question_not_found", lambda: shop.as_user("manager").questions.answer(question.id, "x"))
    assert refused(Invalid, "not_a_choice", lambda: clerk.questions.answer(question.id, "Legal"))
    assert [each.id for each in clerk.questions.list().items] == [question.id]
    answered = clerk.questions.answer(question.id, " marketing")

    assert (answered.answer, answered.run_state, shop.told(run)) == ("Marketing", "succeeded", ["Marketing"])
    assert refused(Conflict, "question_closed", lambda: clerk.questions.answer(question.id, "Sales"))
    assert shop.verify().ok


def test_an_answer_at_the_deadline_is_too_late_and_the_model_is_told_that_none_came(sqlite_shop):
    shop, clock = sqlite_shop, sqlite_shop.stop_the_clock()
    shop.configure([ASK, "Given up."], agent={"tools": ["questions.ask"]})
    run = shop.run("Book it")
    clock.set(run.questions[0].expires_at)

    assert refused(Conflict, "question_expired", lambda: shop.questions.answer(run.questions[0].id, "Sales"))
    assert shop.runs.wait(run.id).state == "succeeded"
    assert shop.told(run) == ["Error: The user did not answer in time."]


def test_an_answer_settles_no_approval(sqlite_shop):
    sqlite_shop.stock(approval=MANAGERS)
    question = call("questions_ask", text="May I?")
    sqlite_shop.configure([together(REFUND_A1, question), "Done."], agent={"tools": ["refund", "questions.ask"]})
    clerk, _ = sqlite_shop.staff()
    run = clerk.run("Refund A1")

    clerk.questions.answer(run.questions[0].id, "Yes, approved.")

    after = clerk.runs.show(run.id)
    assert (after.reason, len(after.approvals), sqlite_shop.effects()) == ("approval", 1, [])


def test_a_write_that_was_made_before_the_answer_came_goes_back_to_the_model(sqlite_shop):
    sqlite_shop.stock()
    question = call("questions_ask", text="Shall I refund A1?")
    sqlite_shop.configure([together(question, REFUND_A1), "Left."], agent={"tools": ["refund", "questions.ask"]})
    run = sqlite_shop.run("Look at A1")

    sqlite_shop.questions.answer(run.questions[0].id, "No")

    answer, refusal = sqlite_shop.told(run)
    assert (answer, sqlite_shop.effects()) == ("No", [])
    assert "before your question was answered" in refusal


def test_a_failure_that_is_delivered_again_does_not_fail_a_later_write_under_its_key(shop):
    banking(shop, key="payment-I-7")
    shop.run("Pay I-7")
    shop.calls.fail("payment-I-7", reason="The account is closed")
    second = shop.run("Pay I-7")

    assert shop.calls.fail("payment-I-7", reason="The account is closed").repeated
    assert shop.runs.show(second.id).reason == "outcome_unknown"


def test_a_sleep_holds_back_what_follows_it_and_costs_none_of_the_runs_time(sqlite_shop):
    shop, clock = sqlite_shop, sqlite_shop.stop_the_clock()
    agent = {"tools": ["timers.sleep", "refund"], "max_time": "1m"}
    shop.configure([together(call("timers_sleep", duration="30d"), REFUND_A1), "Done."], agent=agent)
    run = shop.run("Refund A1 next month")
    assert (run.state, run.reason, run.wake_at) == ("waiting", "timer", clock() + timedelta(days=30))

    clock.set(run.wake_at - timedelta(seconds=1))
    assert (shop.runs.wait(run.id).state, shop.effects()) == ("waiting", [])
    clock.set(run.wake_at)
    assert (shop.runs.wait(run.id).state, len(shop.effects())) == ("succeeded", 1)


def test_an_event_settles_a_pending_call_once(shop):
    sent = banking(shop)
    run = shop.run("Pay I-7")
    assert (run.state, run.reason, shop.calls.list().items[0].state) == ("waiting", "event", "pending")
    assert refused(NotFound, "key_not_found", lambda: shop.calls.complete("wrong", result=1))
    assert refused(Conflict, "run_in_progress", lambda: shop.runs.fork(run.id))

    first = shop.calls.complete(sent[0], result={"paid": True})
    again = shop.calls.complete(sent[0], result={"paid": True})

    assert (first.repeated, again.repeated, shop.told(run)) == (False, True, ['{"paid":true}'])
    assert refused(Conflict, "call_settled", lambda: shop.calls.fail(sent[0], reason="No"))
    assert (shop.runs.show(run.id).state, len(sent), shop.verify().ok) == ("succeeded", 1, True)


@pytest.mark.parametrize("key", [None, "transfer-77"])
def test_an_event_that_comes_before_the_tool_has_returned_is_not_lost(shop, key):
    def the_bank_is_quick(ctx):
        for _ in range(2):
            shop.calls.fail(key or ctx.idempotency_key, reason="The account is closed")

    banking(shop, the_bank_is_quick, key=key)
    run = shop.run("Pay I-7")

    assert (run.state, shop.told(run)) == ("succeeded", ["Error: The account is closed"])
    assert shop.verify().ok


@pytest.mark.parametrize("key", [None, "transfer-77"])
def test_an_event_that_races_the_tools_return_settles_it_once(shop, key):
    with ThreadPoolExecutor(2) as threads:
        receipts = []

        def twice_at_once(ctx):
            name = key or ctx.idempotency_key
            receipts.extend(threads.submit(shop.calls.complete, name, result={}, detach=True) for _ in range(2))

        banking(shop, twice_at_once, key=key)
        run = shop.run("Pay I-7")

    assert sorted(each.result().repeated for each in receipts) == [False, True]
    assert (shop.runs.wait(run.id).state, shop.kinds(run).count("call.finished")) == ("succeeded", 1)


def test_only_an_admin_or_a_token_made_for_it_sends_events_and_that_token_does_nothing_else(sqlite_shop):
    sent = banking(sqlite_shop)
    clerk, _ = sqlite_shop.staff()
    run = clerk.run("Pay I-7")
    sqlite_shop.users.add("bank")
    bank = sqlite_shop.as_token(sqlite_shop.tokens.create("bank", scope=["calls:complete"]).token)

    for requester in (clerk, sqlite_shop.as_token(sqlite_shop.tokens.create("clerk").token)):
        assert refused(Forbidden, "missing_scope", lambda: requester.calls.complete(sent[0], result={}))  # noqa: B023
    assert refused(Forbidden, "missing_scope", bank.calls.list)
    assert bank.calls.complete(sent[0], result={}).state == "succeeded"
    assert clerk.runs.show(run.id).state == "succeeded"


@pytest.mark.parametrize("how", ["deadline", "cancel"])
def test_a_write_that_is_still_pending_at_the_end_has_an_unknown_outcome(sqlite_shop, how):
    clock = sqlite_shop.stop_the_clock()
    sent = banking(sqlite_shop)
    run = sqlite_shop.run("Pay I-7")

    clock.set(run.wake_at) if how == "deadline" else sqlite_shop.runs.cancel(run.id)

    assert refused(Conflict, "call_not_pending", lambda: sqlite_shop.calls.complete(sent[0], result={}))
    after = sqlite_shop.runs.wait(run.id)
    assert (after.state, len(after.unknown_calls), len(sent)) == ("held" if how == "deadline" else "cancelled", 1, 1)


def test_two_payments_wait_together_but_not_under_one_key(sqlite_shop):
    both = [together(PAY, call("pay", invoice="I-8")), "Done."]
    sent = banking(sqlite_shop, script=both)
    assert (sqlite_shop.run("Pay both").reason, len(sent)) == ("event", 2)

    banking(sqlite_shop, script=both, key="the same")
    assert sqlite_shop.run("Pay both").reason == "outcome_unknown"


def test_a_message_that_crosses_the_final_answer_is_still_seen(shop):
    def model(request):
        return "To Berlin." if "Berlin" in request.text else "To Paris."

    with LoopbackProvider(model) as provider:
        shop.configure(provider=provider)
        clerk, _ = shop.staff()
        provider.fail_next(Hang())
        run = clerk.runs.start("Ship it")
        driving = threading.Thread(target=clerk.runs.wait, args=(run.id,))
        driving.start()
        until(lambda: provider.requests)

        assert refused(Forbidden, "not_the_owner", lambda: shop.runs.send(run.id, "To Rome"))
        for text in ("Use the Berlin address.", "Thanks.", "Really."):
            clerk.runs.send(run.id, text)
        provider.release()
        driving.join()

    assert (clerk.runs.show(run.id).output, provider.refusals) == ("To Berlin.", [])
    assert refused(Error, "run_finished", lambda: clerk.runs.send(run.id, "One more thing"))
    assert shop.verify().ok

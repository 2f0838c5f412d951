"""What waits do when they meet crashes, races, forks, erasure, restores, hooks and procedures."""

import contextlib
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from counterfoil import Conflict, DidNotHappen, Invalid, NotFound, Pending, ToolContext, tool
from counterfoil.testing import Hang, LoopbackProvider, call
from tests.runs.engine.test_waits import ASK, PAY, banking, refused
from tests.support.fleet import until
from tests.support.forking import killed_doing
from tests.support.shop import REFUND_A1
from tests.support.shop_tools import note, notes
from tests.tools.test_replaced_results import HOOKS, hook, says


def stored(shop):
    return b"".join(path.read_bytes() for path in (shop.root / ".counterfoil").rglob("*") if path.is_file())


def test_a_result_of_the_wrong_type_is_refused_and_changes_nothing(sqlite_shop):
    sent = banking(sqlite_shop)
    run = sqlite_shop.run("Pay I-7")
    before = sqlite_shop.kinds(run)

    assert refused(Invalid, "invalid_result", lambda: sqlite_shop.calls.complete(sent[0], result="Paid"))
    assert sqlite_shop.kinds(run) == before
    assert sqlite_shop.calls.complete(sent[0], result={"paid": True}).state == "succeeded"


def test_an_early_result_of_the_wrong_type_settles_nothing(sqlite_shop):
    banking(sqlite_shop, lambda ctx: sqlite_shop.calls.complete("transfer-77", result="Paid"), key="transfer-77")

    assert sqlite_shop.run("Pay I-7").reason == "event"


def test_a_key_that_no_event_could_name_is_not_waited_for(sqlite_shop):
    banking(sqlite_shop, key="")

    assert sqlite_shop.run("Pay I-7").reason == "outcome_unknown"


def test_an_early_event_is_not_contradicted_and_is_erased_with_its_run(shop):
    conflicts = []

    def the_bank_is_quick(ctx):
        shop.calls.complete("transfer-77", result={"payee": "Zebulon Quartz"})
        conflicts.append(refused(Conflict, "call_settled", lambda: shop.calls.fail("transfer-77", reason="No")))

    banking(shop, the_bank_is_quick, key="transfer-77")
    run = shop.run("Pay I-7")
    assert (conflicts, shop.told(run)) == ([True], ['{"payee":"Zebulon Quartz"}'])

    shop.runs.erase(run.id)

    assert refused(NotFound, "key_not_found", lambda: shop.calls.complete("transfer-77", result={}))
    assert (b"Zebulon" in stored(shop), shop.verify().ok) == (False, True)


def test_an_early_event_is_not_taken_for_a_repeat_of_one_from_before_its_call(sqlite_shop):
    clock, keys = sqlite_shop.stop_the_clock(), iter(["transfer-1", "transfer-2"])

    @tool
    def pay(invoice: str) -> dict | Pending:
        """Pay an invoice."""
        sqlite_shop.calls.complete("transfer-2", result={})
        return Pending(key=next(keys))

    sqlite_shop.restart(tools=[pay])
    sqlite_shop.configure([PAY, "Done."], agent={"tools": ["pay"]})
    assert sqlite_shop.run("Pay I-7").reason == "event"
    clock.advance("1m")

    assert sqlite_shop.run("Pay I-7").state == "succeeded"


def die(ctx):
    os.kill(os.getpid(), signal.SIGKILL)


def pay(ctx: ToolContext, invoice: str) -> str | Pending:
    note("pay", key=ctx.idempotency_key)
    return die(ctx)


def still_pending(ctx: ToolContext):
    return Pending(ttl="1h", key="transfer-77") if notes("refund") else DidNotHappen()


def refund(project):
    project.run("Refund A1", key="once")


def test_an_event_settles_a_call_that_was_cut_off_before_it_could_return(sqlite_shop):
    sqlite_shop.stock(more=[pay])
    sqlite_shop.configure([PAY, "Done."])
    assert killed_doing(refund, 1000, sqlite_shop.root)
    run = sqlite_shop.run("Refund A1", key="once")
    assert run.reason == "outcome_unknown"

    sqlite_shop.calls.complete(sqlite_shop.effects("pay")[0]["key"], result="Paid")

    assert (sqlite_shop.runs.show(run.id).state, len(sqlite_shop.effects("pay"))) == ("succeeded", 1)


def test_a_status_query_may_say_pending_but_cannot_put_off_the_deadline(sqlite_shop):
    clock = sqlite_shop.stop_the_clock()
    sqlite_shop.stock(after=die, reconcile=still_pending)
    assert killed_doing(refund, 1000, sqlite_shop.root, now=clock())
    run = sqlite_shop.run("Refund A1", key="once")
    assert (run.reason, run.wake_at) == ("event", clock() + timedelta(hours=1))

    clock.set(run.wake_at)

    held = sqlite_shop.runs.wait(run.id)
    assert (held.reason, "still pending" in held.detail, len(sqlite_shop.effects())) == ("outcome_unknown", True, 1)


def test_of_an_answer_and_its_deadline_one_wins(shop):
    """The answer's process has a clock that is just short of the deadline, and the driver's has reached it."""
    clock = shop.stop_the_clock()
    shop.configure([ASK, "Done."], agent={"tools": ["questions.ask"]})
    runs = [shop.run("Book it") for _ in range(6)]
    clock.set(runs[0].wake_at - timedelta(milliseconds=1))
    early, together = shop.project, threading.Barrier(2)
    shop.world.clock = type(clock)(runs[0].wake_at)

    def answer(run):
        together.wait(20)
        early.questions.answer(run.questions[0].id, "Sales", detach=True)

    with contextlib.closing(shop.open()) as late, ThreadPoolExecutor(1) as thread:
        for run in runs:
            answering = thread.submit(answer, run)
            together.wait(20)
            assert late.runs.wait(run.id).state == "succeeded"

            error = answering.exception()
            assert error is None or error.code == "question_expired"
            assert shop.told(run) == ["Error: The user did not answer in time." if error else "Sales"]
            assert shop.kinds(run).count("question.answered") == 1


def test_a_message_that_a_cancelled_run_never_delivered_reaches_the_next_turn(sqlite_shop):
    sqlite_shop.configure([ASK, "Done."], agent={"tools": ["questions.ask"]})
    first = sqlite_shop.run("Book it", thread="t")
    sqlite_shop.runs.send(first.id, "Use the Berlin address.")
    sqlite_shop.runs.cancel(first.id)
    sqlite_shop.configure(["Done."] * 3, agent={"tools": ["questions.ask"]})

    second = sqlite_shop.run("Carry on", thread="t")

    said = [each["content"] for each in sqlite_shop.sent(second)["messages"] if each["role"] == "user"]
    assert said == ["Book it", "Use the Berlin address.", "Carry on"]
    assert refused(Conflict, "question_closed", lambda: sqlite_shop.questions.answer(first.questions[0].id, "Sales"))
    assert sqlite_shop.verify().ok


def test_a_reply_that_is_fetched_after_a_kill_does_not_pass_for_one_that_saw_a_message(sqlite_shop):
    shop = sqlite_shop
    with LoopbackProvider(lambda request: "To Berlin." if "Berlin" in request.text else "To Paris.") as provider:
        shop.configure(provider=provider, model={"api": "openai-responses", "background": True})
        provider.fail_next(Hang())
        run = shop.runs.start("Ship it")
        child = shop.spawn("runs", "wait", run.id)
        until(lambda: "model.acknowledged" in shop.kinds(run))
        child.kill()
        child.communicate()
        provider.release()
        shop.runs.send(run.id, "Use the Berlin address.")

        assert shop.runs.wait(run.id).output == "To Berlin."


def test_a_fork_closes_the_question_that_it_takes_over(sqlite_shop):
    sqlite_shop.configure([ASK, "Done."], agent={"tools": ["questions.ask"]})
    run = sqlite_shop.run("Book it")

    assert sqlite_shop.runs.fork(run.id).state == "succeeded"

    assert refused(Conflict, "question_closed", lambda: sqlite_shop.questions.answer(run.questions[0].id, "Sales"))
    assert (sqlite_shop.runs.show(run.id).reason, sqlite_shop.verify().ok) == ("forked", True)


def test_erasing_a_run_takes_its_question_answer_message_and_edit_and_its_export_still_verifies(sqlite_shop, tmp_path):
    shop, script = sqlite_shop, [call("questions_ask", text="Zebra-1?"), REFUND_A1, "Done."]
    policy = 'tools.refund.approval = { may_edit = ["order"] }'
    shop.configure(script, agent={"tools": ["questions.ask", "refund"]}, more=policy)
    run = shop.run("Book it")
    shop.runs.send(run.id, "Zebra-2")
    shop.questions.answer(run.questions[0].id, "Zebra-3")
    shop.approvals.approve(shop.approvals.list().items[0].id, arguments={"order": "Zebra-4"}, reason="Zebra-5")
    assert all(f"Zebra-{number}" in json.dumps(shop.sent(run)) for number in range(1, 6))
    shop.runs.export(run.id, out=str(tmp_path / "whole.jsonl"))

    shop.runs.erase(run.id)

    shop.runs.export(run.id, out=str(tmp_path / "erased.jsonl"))
    assert [shop.cli("verify", tmp_path / name).status for name in ("whole.jsonl", "erased.jsonl")] == [0, 0]
    shown = (shop.runs.show(run.id), shop.runs.timeline(run.id), shop.questions.list(state="all"), shop.calls.list())
    assert not any("Zebra" in each.model_dump_json() for each in shown)
    assert [f"Zebra-{number}".encode() in stored(shop) for number in range(2, 6)] == [False] * 4


def test_an_event_for_a_restored_run_is_recorded_and_lifts_no_hold(sqlite_shop, tmp_path):
    sent = banking(sqlite_shop)
    run = sqlite_shop.run("Pay I-7")
    assert sqlite_shop.cli("backup", tmp_path / "backup").status == 0
    sqlite_shop.close()
    ran = sqlite_shop.cli("restore", tmp_path / "backup", "--overwrite", "--yes")
    assert ran.status == 0, ran.stderr
    sqlite_shop.restart()

    sqlite_shop.calls.complete(sent[0], result={})

    assert sqlite_shop.runs.show(run.id).reason == "restored"
    assert (sqlite_shop.runs.resume(run.id).state, len(sent)) == ("succeeded", 1)


def test_a_hook_sees_an_answer_and_an_events_result_before_the_model_does(sqlite_shop):
    sent = banking(sqlite_shop)
    sqlite_shop.configure([ASK, PAY, "Done."], agent={"tools": ["questions.ask", "pay"]}, more=HOOKS)
    hook(sqlite_shop, says(updatedToolOutput="Redacted"))
    run = sqlite_shop.run("Pay I-7")

    sqlite_shop.questions.answer(run.questions[0].id, "Sales")
    sqlite_shop.calls.complete(sent[0], result={"card": "4111"})

    assert sqlite_shop.told(run) == ["Redacted"] * 2


def test_a_single_call_and_a_procedures_step_wait_for_their_events(sqlite_shop):
    shop, sent = sqlite_shop, banking(sqlite_shop)
    steps = [{"id": "paid", "action": "pay", "arguments": {"invoice": "I-8"}}]
    definition = {"name": "pay", "description": "Pay.", "input_schema": {"type": "object"}, "steps": steps}
    shop.procedures.add(definition=definition)
    runs = [shop.tools.call("pay", arguments={"invoice": "I-7"}), shop.procedures.evaluate("pay", input={})]
    assert [each.reason for each in runs] == ["event"] * 2

    for key in sent:
        shop.calls.complete(key, result={"key": key})

    assert [shop.runs.show(each.id).output for each in runs] == [{"key": key} for key in sent]


@pytest.mark.parametrize("wait", ["event", "question"])
def test_a_timeline_does_not_count_a_wait_as_the_tools_time(sqlite_shop, wait):
    clock, sent = sqlite_shop.stop_the_clock(), banking(sqlite_shop)
    sqlite_shop.configure([PAY if wait == "event" else ASK, "Done."], agent={"tools": ["questions.ask", "pay"]})
    run = sqlite_shop.run("Pay I-7")
    clock.advance("2h")

    if sent:
        sqlite_shop.calls.complete(sent[0], result={})
    else:
        sqlite_shop.questions.answer(run.questions[0].id, "Sales")

    assert [span.seconds for span in sqlite_shop.runs.timeline(run.id).items if span.call] == [0]

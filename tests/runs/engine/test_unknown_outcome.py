"""What follows when a tool does not simply return."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from counterfoil import (
    Approval,
    Conflict,
    DidNotHappen,
    Forbidden,
    Invalid,
    NotFound,
    ToolContext,
    ToolError,
    Unavailable,
)
from counterfoil.kernel import crash_points
from counterfoil.testing import call, together
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.shop_tools import (
    fail,
    find_refund,
    note,
    notes,
    reset_connection,
    shop_file,
    tool_options,
    wait_for_file,
)
from tests.support.world import eventually


def fail_the_first_time(ctx):
    note("tried", key=ctx.idempotency_key)
    assert len(notes("tried")) > 1


def outlast_the_time_out(ctx):
    ctx.stop.wait(60)
    time.sleep(0.2)


@pytest.mark.parametrize(
    ("options", "after", "evidence"),
    [
        ({}, reset_connection, "ConnectionResetError: reset by peer"),
        ({}, lambda ctx: sys.exit(3), "SystemExit"),
        ({}, lambda ctx: (reset_connection(ctx) for _ in range(2)), "iterator that it returned raised"),
        ({"timeout": "300ms"}, outlast_the_time_out, "within 300ms"),
    ],
)
def test_a_write_that_does_not_end_cleanly_is_unknown_and_holds_everything_after_it(
    sqlite_shop, options, after, evidence
):
    sqlite_shop.stock(**options, after=after)
    sqlite_shop.configure([together(REFUND_A1, call("refund", order="B2", amount=7)), "Done."])

    run = sqlite_shop.run("Refund both")

    assert (run.state, run.reason, len(sqlite_shop.effects())) == ("held", "outcome_unknown", 1)
    assert evidence in sqlite_shop.calls.show(id=run.unknown_calls[0]).evidence


def test_a_tool_error_certainly_did_not_happen_and_the_model_sees_it(sqlite_shop):
    sqlite_shop.stock(before=partial(fail, error=ToolError("No such order.")))

    run = sqlite_shop.run("Refund A1")

    assert (run.state, sqlite_shop.told(run)) == ("succeeded", ["Error: No such order."])


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_a_read_or_an_idempotent_call_runs_again_with_the_same_key(sqlite_shop, effect):
    sqlite_shop.stock(effect=effect, before=fail_the_first_time)

    assert sqlite_shop.run("Refund A1").state == "succeeded"

    first, second = sqlite_shop.effects("tried")
    assert first == second


@pytest.mark.parametrize(("effect", "state"), [("read", "succeeded"), ("idempotent", "held")])
def test_after_three_failures_a_read_is_an_error_and_an_idempotent_call_is_unknown(sqlite_shop, effect, state):
    sqlite_shop.stock(effect=effect, after=reset_connection)

    assert (sqlite_shop.run("Refund A1").state, len(sqlite_shop.effects())) == (state, 3)


def test_an_idempotent_call_that_may_not_be_repeated_is_not_reported_as_undone(sqlite_shop):
    shop = sqlite_shop
    shop.stock(effect="idempotent", approval=Approval(ttl="1h"))
    (pending,) = shop.run("Refund A1").approvals
    shop.killed("approvals", "approve", pending.id, point="after_tool")
    shop.stop_the_clock()

    run = shop.runs.wait(id=pending.run)

    assert (run.reason, run.unknown_calls, len(shop.effects())) == ("outcome_unknown", [pending.call], 1)


def test_a_status_query_that_finds_the_effect_settles_it_at_once(shop):
    shop.stock(reconcile=find_refund, after=reset_connection)

    run = shop.run("Refund A1")

    assert (shop.told(run), len(shop.effects())) == (['{"refunded":40}'], 1)
    assert [kind for kind in shop.kinds(run) if "status" in kind] == ["call.status_queried", "call.status_answered"]


def test_not_found_is_believed_only_once_the_time_out_has_passed(shop):
    shop.stock(reconcile=find_refund, timeout="10s", before=fail_the_first_time)
    clock = shop.stop_the_clock()

    run = shop.run("Refund A1")
    clock.advance("9999ms")
    assert shop.runs.resume(id=run.id).reason == run.reason == "outcome_unknown"
    clock.advance("1ms")

    assert shop.runs.resume(id=run.id).state == "succeeded"
    assert len({each["key"] for each in shop.effects("tried")}) == len(shop.effects()) == 1


def test_not_found_is_not_believed_while_the_timed_out_thread_may_still_send(sqlite_shop):
    shop = sqlite_shop
    shop.stock(reconcile=find_refund, timeout="300ms", before=lambda ctx: wait_for_file("go"))
    run = shop.run("Refund A1")

    assert shop.runs.resume(id=run.id).reason == run.reason == "outcome_unknown"
    shop.write("go", "")
    eventually(shop.effects)

    assert (shop.runs.resume(id=run.id).state, len(shop.effects())) == ("succeeded", 1)


@pytest.mark.parametrize(
    "query",
    [lambda ctx: None, lambda ctx: True, lambda ctx: DidNotHappen, lambda ctx: 1 / 0, lambda ctx: ctx.stop.wait(60)],
)
def test_a_status_query_with_no_clear_answer_leaves_it_unknown(sqlite_shop, query):
    sqlite_shop.stock(reconcile=query, timeout="300ms", after=reset_connection)
    run = sqlite_shop.run("Refund A1")
    sqlite_shop.stop_the_clock()

    assert sqlite_shop.runs.resume(id=run.id).reason == "outcome_unknown"
    assert len(sqlite_shop.effects()) == 1


def test_an_unknown_call_is_resolved_by_its_approvers_once_and_with_a_reason(shop):
    shop.stock(approval=MANAGERS, before=fail_the_first_time)
    clerk, manager = shop.staff()
    shop.users.add(name="stranger")
    pending = manager.approvals.approve(id=clerk.run("Refund A1").approvals[0].id)
    verdict = {"id": pending.call, "did_not_happen": True, "reason": "Not in the ledger"}

    for user, refusal in (("clerk", Forbidden), ("operator", Forbidden), ("stranger", NotFound)):
        with pytest.raises(refusal):
            shop.as_user(user).calls.resolve(**verdict)
    for bad in ({"reason": " "}, {"happened": True}, {"result": 1}):
        with pytest.raises(Invalid):
            manager.calls.resolve(**verdict | bad)
    resolution = manager.calls.resolve(**verdict).resolution
    with pytest.raises(Conflict):
        manager.calls.resolve(**verdict)

    assert (resolution.by, resolution.via, resolution.reason) == ("manager", "local", "Not in the ledger")
    assert clerk.runs.wait(id=pending.run).state == "succeeded"
    assert len({each["key"] for each in shop.effects("tried")}) == len(shop.effects()) == 1


def test_an_unknown_call_with_no_group_is_for_an_admin(sqlite_shop):
    sqlite_shop.stock(after=reset_connection)
    clerk, _ = sqlite_shop.staff()
    (unknown,) = clerk.run("Refund A1").unknown_calls

    with pytest.raises(Forbidden):
        clerk.calls.resolve(id=unknown, happened=True, reason="Trust me")
    assert sqlite_shop.calls.resolve(id=unknown, happened=True, reason="Looked").state == "succeeded"


def test_reads_run_together_and_writes_alone_in_order(sqlite_shop):
    shop = sqlite_shop
    meeting = threading.Barrier(3)

    @tool_options(effect="read")
    def meet() -> int:
        return meeting.wait(30)

    def step_in(ctx):
        note("step", at=f"in {ctx.arguments['order']}")
        time.sleep(0.05)

    shop.stock(more=[meet], before=step_in, after=lambda ctx: note("step", at="out"))
    shop.configure([together(REFUND_A1, *[call("meet")] * 3, call("refund", order="B2", amount=7)), "Done."])

    run = shop.run("Go")

    assert sorted(shop.told(run)[1:4]) == ["0", "1", "2"]
    assert [each["at"] for each in shop.effects("step")] == ["in A1", "out", "in B2", "out"]


TOOLS_FILE = b"""
from pathlib import Path
from typing import Annotated
from pydantic import Field
from counterfoil import tool

@tool(effect="read")
def look_up(order: str) -> dict:
    "Look up an order."

@tool()
def refund(order: str, amount: int, currency: str = "USD") -> dict:
    "Refund an order."
    with Path(__file__).with_name("effects.jsonl").open("a") as effects:
        print('{"kind": "refund"}', file=effects)
    return {"refunded": amount}
"""


@pytest.mark.parametrize(
    ("old", "new", "held"),
    [
        (b"amount: int", b"amount: float", True),
        (b'"USD"', b'"EUR"', True),
        (b"@tool()", b"@tool(effect='idempotent')", True),
        (b"@tool()", b"@tool(revision=2)", True),
        (b"@tool()", b"", True),
        (b"@tool()", b"@tool(", True),
        (b"Refund an order.", b"Give money back.", False),
        (b"amount: int", b"amount: Annotated[int, Field(description='In cents.')]", False),
    ],
)
def test_a_tool_that_would_now_do_something_else_holds_the_run(sqlite_shop, old, new, held):
    shop = sqlite_shop
    shop.write("tools.py", TOOLS_FILE)
    run = shop.runs.start(prompt="Refund A1")
    shop.write("tools.py", TOOLS_FILE.replace(old, new))

    run = shop.runs.wait(id=run.id)

    assert (run.reason, len(shop.effects())) == (("tool_changed", 0) if held else (None, 1))


def test_an_old_manifest_does_not_bring_back_a_tool_that_the_agent_has_lost(sqlite_shop):
    old = sqlite_shop.runs.start(prompt="Refund A1").manifest
    sqlite_shop.configure(agent={"tools": ["look_up"]})

    assert sqlite_shop.run("Refund A1", manifest=old).reason == "tool_changed"
    assert sqlite_shop.effects() == []


def test_the_record_of_a_call_binds_what_the_model_never_sees(shop):
    def record_references(ctx):
        ctx.record(request_id="req_1")
        ctx.record(receipt_id="re_1", status_ref="/s/1")

    shop.stock(revision="r7", after=record_references)
    clerk, _ = shop.staff()
    run = clerk.run("Refund A1")

    record = clerk.calls.show(id=clerk.calls.list(run=run.id).items[0].id)

    assert (record.request_id, record.receipt_id, record.status_ref) == ("req_1", "re_1", "/s/1")
    assert (record.tenant, record.subject) == ("default", shop.users.edit(name="clerk").id)
    assert (record.revision, record.idempotency_key) == ("r7", shop.effects()[0]["key"])
    assert record.contract == next(each.contract for each in clerk.tools.list().items if each.name == "refund")
    export = shop.runs.export(id=run.id).content
    assert all(digest in export for digest in (record.request_digest, record.result_digest, record.contract))
    assert shop.told(run) == ['{"refunded":40}']


def test_a_refusal_on_a_second_attempt_does_not_clear_up_the_first(sqlite_shop):
    def refuse_a_repeat(ctx):
        if notes("refund"):
            raise ToolError("Slow down.")

    sqlite_shop.stock(effect="idempotent", before=refuse_a_repeat, after=reset_connection)

    run = sqlite_shop.run("Refund A1")

    assert (run.reason, len(sqlite_shop.effects())) == ("outcome_unknown", 1)


def break_the_hooks(ctx):
    shop_file("hooks.json").write_text("{")


def test_hooks_that_break_during_a_call_are_reported_and_its_result_is_kept(sqlite_shop):
    shop = sqlite_shop
    shop.write("hooks.json", '{"hooks": {}}')
    shop.stock(after=break_the_hooks)
    shop.configure([REFUND_A1, "Done."], more='hooks.file = "hooks.json"')

    with pytest.raises(Invalid, match=r"hooks\.json"):
        shop.run("Refund A1")
    shop.write("hooks.json", '{"hooks": {}}')

    assert (shop.runs.wait(id=shop.runs.list().items[0].id).output, len(shop.effects())) == ("Done.", 1)


@tool_options(reconcile=find_refund, timeout="300ms")
async def slow(ctx: ToolContext):
    def send():
        wait_for_file("go")
        note("refund", key=ctx.idempotency_key, amount=1)

    await asyncio.to_thread(send)


async def transfer(ctx: ToolContext):
    note("debit")
    while not ctx.cancelled:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)
    note("credit")


def test_a_timed_out_async_write_is_not_over_while_its_thread_lives(sqlite_shop):
    shop = sqlite_shop
    shop.stock(more=[slow, transfer])
    run = shop.tools.call(name="slow")
    time.sleep(0.3)  # Long enough for its coroutine to have been cancelled.

    assert shop.runs.resume(id=run.id).usage.tool_calls == 1
    shop.write("go", "")
    eventually(shop.effects)

    assert (shop.runs.resume(id=run.id).state, len(shop.effects())) == ("succeeded", 1)


def test_a_cancel_does_not_cut_an_async_write_off_halfway(sqlite_shop):
    shop = sqlite_shop
    shop.stock(more=[slow, transfer])
    run = shop.tools.call(name="transfer", detach=True)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(shop.runs.wait, id=run.id)
        eventually(lambda: shop.effects("debit"))
        shop.runs.cancel(id=run.id)

    assert (waiting.result().state, waiting.result().unknown_calls, len(shop.effects("credit"))) == ("cancelled", [], 1)


def wait_the_second_time(ctx):
    note("check")
    if len(notes("check")) > 1:
        wait_for_file("go")


def test_waiting_for_the_database_does_not_use_up_a_tools_time(sqlite_shop):
    shop = sqlite_shop
    shop.stock(timeout="1s", check=wait_the_second_time)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(shop.run, "Refund A1")
        eventually(lambda: len(shop.effects("check")) == 2)
        with shop.tx():
            shop.write("go", "")
            time.sleep(1.2)

    assert (running.result().state, len(shop.effects())) == ("succeeded", 1)


def test_the_status_query_is_asked_even_if_the_commit_that_first_meant_to_ask_it_fails(shop, monkeypatch):
    shop.stock(reconcile=find_refund, after=reset_connection)
    outages = [Unavailable("database_unavailable", "It is restarting.")]

    def fail_once(point):
        if point == "before_commit" and shop.effects() and outages:
            raise outages.pop()

    monkeypatch.setattr(crash_points, "listeners", [fail_once])

    assert (shop.run("Refund A1").output, len(shop.effects()), outages) == ("Done.", 1, [])

"""Real processes, really killed, frozen and interrupted."""

import itertools
import json
import os
import resource
import shutil
import signal
import time
from functools import partial

import pytest

from counterfoil import Conflict, Happened, ToolContext
from counterfoil.kernel import crash_points
from counterfoil.runs.engine import process_lock
from counterfoil.testing import Hang, LoopbackProvider, Status, call, together
from tests.support.forking import killed_at
from tests.support.random_kills import kill_at_random
from tests.support.shop import MANAGERS, REFUND_A1
from tests.support.shop_tools import find_refund, note, record_receipt_and_die, tool_options
from tests.support.world import eventually

SEVERAL_TOOLS = [
    together(call("look_up", order="A1"), call("look_up", order="B2")),
    together(REFUND_A1, call("email", to="a@example.org")),
    call("refund", order="B2", amount=7),
    "Done.",
]


@tool_options(effect="idempotent")
def email(ctx: ToolContext, to: str) -> str:
    note("email", key=ctx.idempotency_key)
    return "sent"


def test_a_kill_at_every_boundary_repeats_no_recorded_step_and_no_write(shop):
    shop.stock(reconcile=find_refund, more=[email])
    clock = shop.stop_the_clock()
    with LoopbackProvider(SEVERAL_TOOLS) as provider:
        shop.configure(provider=provider)
        for boundary in itertools.count(1):
            provider.requests.clear()
            (shop.root / "effects.jsonl").unlink(missing_ok=True)
            request = {"prompt": "Refund both", "key": f"kill-{boundary}"}
            if not killed_at(boundary, shop.root, "project.run", request, now=clock()):
                break
            before = shop.runs.show(id=shop.runs.start(**request).id)
            finished = [each for each in shop.calls.list(run=before.id).items if each.state == "succeeded"]
            attempts = [shop.calls.show(id=each.id).attempts for each in finished]
            steps_done, sent_before = before.usage.steps, len(provider.requests)

            clock.advance("2m")  # Past the tools' time-out, so that "not found" can be believed.
            run = shop.runs.wait(id=before.id)

            assert (run.state, run.output) == ("succeeded", "Done."), boundary
            assert [each["order"] for each in shop.effects()] == ["A1", "B2"], boundary
            assert len({each["key"] for each in shop.effects("email")}) == 1, boundary
            assert [each.step for each in provider.requests[sent_before:]] == list(range(steps_done, 4)), boundary
            assert [shop.calls.show(id=each.id).attempts for each in finished] == attempts, boundary

    assert boundary > 25
    assert shop.verify().ok


def test_random_kills_repeat_no_write_lose_no_run_and_spoil_no_proof(shop):
    tally = kill_at_random(shop, kills=15, seed=1)

    assert [tally[name] for name in ("repeated writes", "lost runs", "failed verifications")] == [0, 0, 0]


def test_a_turn_with_one_tool_call_is_two_commits(shop, monkeypatch):
    def commits(turns):
        shop.configure([REFUND_A1] * turns + ["Done."])
        run, seen = shop.runs.start(prompt="Refund A1"), []
        monkeypatch.setattr(crash_points, "listeners", [seen.append])
        shop.runs.wait(id=run.id)
        return seen.count("after_commit")

    assert [commits(0), commits(1), commits(6)] == [2, 4, 14]


def test_killed_after_a_write_with_no_status_query_the_run_is_held_until_a_person_says(shop):
    run = shop.runs.start(prompt="Refund A1")
    shop.killed("runs", "wait", run.id, point="after_tool")

    for _ in range(2):
        ran = shop.cli("runs", "resume", run.id, "--json")
        assert (ran.status, ran.json["state"], ran.json["reason"]) == (8, "held", "outcome_unknown")
    (unknown,) = ran.json["unknown_calls"]
    shop.cli("calls", "resolve", unknown, "--happened", "--result", '{"id": "re_1"}', "--reason", "In the ledger")

    assert shop.runs.wait(id=run.id).state == "succeeded"
    assert shop.told(run) == ['{"id":"re_1"}']
    assert len(shop.effects()) == 1
    (of_the_killed,) = (shop.root / ".counterfoil/holders").iterdir()
    os.utime(of_the_killed, (0, 0))
    process_lock.sweep(shop.services.folder)
    assert not of_the_killed.exists()


def report_references(ctx):
    return Happened(ctx.references)


def test_references_outlive_a_kill_and_reach_the_status_query(sqlite_shop):
    shop = sqlite_shop
    shop.stock(reconcile=report_references, after=partial(record_receipt_and_die, receipt_id="re_9"))
    run = shop.runs.start(prompt="Refund A1")
    assert shop.process("runs", "wait", run.id).status == -9

    assert shop.runs.wait(id=run.id).state == "succeeded"
    record = shop.calls.show(id=shop.calls.list().items[0].id)
    assert (record.receipt_id, record.reconciled, record.result) == ("re_9", True, {"receipt_id": "re_9"})


def test_killed_while_an_approval_is_pending_it_can_still_be_decided(shop):
    shop.stock(approval=MANAGERS)
    clerk, manager = shop.staff()
    run = clerk.runs.start(prompt="Refund A1")
    shop.killed("runs", "wait", run.id, at=2, point="after_commit")

    (pending,) = manager.approvals.list().items

    assert manager.approvals.approve(id=pending.id).run_state == "succeeded"
    assert len(shop.effects()) == 1


@pytest.mark.parametrize("on_unknown", ["resend", "hold"])
def test_a_reply_lost_to_a_kill_stays_charged_and_follows_on_unknown(sqlite_shop, on_unknown):
    shop = sqlite_shop
    with LoopbackProvider([{"text": "Done.", "usage": {"input": 10, "output": 2}}]) as provider:
        shop.configure(provider=provider, model={"on_unknown": on_unknown, "max_output_tokens": 1000})
        run = shop.runs.start(prompt="Hello")
        shop.killed("runs", "wait", run.id, point="after_model")

        run = shop.runs.wait(id=run.id)
        if on_unknown == "hold":
            assert (run.state, run.reason, len(provider.requests)) == ("held", "outcome_unknown", 1)
            run = shop.runs.resume(id=run.id)

    assert (run.state, run.usage.model_calls, run.usage.output_tokens) == ("succeeded", 2, 1002)
    assert provider.requests[0].body == provider.requests[1].body


def test_a_background_reply_is_fetched_after_a_kill_and_not_asked_for_again(shop):
    with LoopbackProvider(["Done."]) as provider:
        shop.configure(provider=provider, model={"api": "openai-responses", "background": True})
        provider.fail_next(Hang())
        run = shop.runs.start(prompt="Hello")
        child = shop.spawn("runs", "wait", run.id)
        eventually(lambda: "model.acknowledged" in shop.kinds(run))
        child.kill()
        child.communicate()
        provider.release()

        run = shop.runs.wait(id=run.id)

    assert (run.output, run.usage.model_calls) == ("Done.", 1)
    assert [request.method for request in provider.requests].count("POST") == 1


def outlast_three_leases(ctx):
    note("began")
    time.sleep(3.2)


def test_a_tool_that_outlasts_three_leases_is_dispatched_once(shop):
    shop.stock(before=outlast_three_leases)
    shop.configure([REFUND_A1, "Done."], more='workers.lease = "1s"')
    run = shop.runs.start(prompt="Refund A1")
    child = shop.spawn("runs", "wait", run.id)
    eventually(lambda: shop.effects("began"))

    assert shop.runs.wait(id=run.id).state == "succeeded"

    assert (child.communicate()[0], child.returncode) == (b"Done.\n", 0)
    assert shop.kinds(run).count("run.taken") == len(shop.effects()) == 1


FREEZE_AFTER_THE_INTENT = """
    import signal
    from counterfoil.kernel import crash_points
    commits = []
    def freeze(point):
        commits.append(point)
        if point == "after_commit" and commits.count(point) == 2:
            open("frozen", "w").close()
            signal.raise_signal(signal.SIGSTOP)
    crash_points.listeners.append(freeze)
"""


def test_a_frozen_driver_that_is_replaced_and_thawed_records_nothing_and_writes_at_most_once(shop):
    shop.stock(reconcile=find_refund)
    run = shop.runs.start(prompt="Refund A1")
    child = shop.spawn("runs", "wait", run.id, before=FREEZE_AFTER_THE_INTENT)
    try:
        eventually((shop.root / "frozen").exists)
        shop.stop_the_clock()  # Years past its lease and the tool's time-out.

        held = shop.runs.wait(id=run.id)

        assert (held.state, held.reason) == ("held", "outcome_unknown")
        assert "not yet known to be over" in held.detail
        with pytest.raises(Conflict, match="may yet send it"):
            shop.calls.resolve(id=held.unknown_calls[0], did_not_happen=True, reason="Not in the ledger")
        recorded = shop.kinds(run)
    finally:
        child.send_signal(signal.SIGCONT)
        child.communicate()

    assert (child.returncode, shop.kinds(run)) == (8, recorded)
    assert shop.runs.resume(id=run.id).state == "succeeded"
    assert len(shop.effects()) == 1


def test_a_copy_of_the_data_folder_cannot_tell_that_a_holder_is_dead(sqlite_shop, tmp_path):
    shop = sqlite_shop
    shop.stock(reconcile=find_refund)
    run = shop.runs.start(prompt="Refund A1")
    shop.killed("runs", "wait", run.id, at=2, point="after_commit")
    holders = shop.root / ".counterfoil/holders"
    shutil.copytree(holders.rename(tmp_path / "original"), holders)
    shop.stop_the_clock()

    assert shop.runs.wait(id=run.id).reason == "outcome_unknown"
    assert shop.effects() == []


@pytest.mark.parametrize("fault", [Hang(), Status(429, {"Retry-After": "600"})], ids=["mid-call", "backing-off"])
def test_ctrl_c_holds_the_run_so_that_nothing_carries_it_on_unasked(sqlite_shop, fault):
    shop = sqlite_shop
    with LoopbackProvider(["Done."]) as provider:
        shop.configure(provider=provider)
        provider.fail_next(fault)
        child = shop.spawn(
            "run", "Hello", "--json", before="import signal; signal.signal(2, signal.default_int_handler)"
        )
        provider.wait_for(1)
        eventually(lambda: isinstance(fault, Hang) or shop.runs.list(state="retry_wait").items)
        child.send_signal(signal.SIGINT)
        out, err = child.communicate()

        run = json.loads(out)
        assert (child.returncode, run["state"], run["reason"], err) == (8, "held", "interrupted", b"")
        assert (shop.runs.wait(id=run["id"]).state, len(provider.requests)) == ("held", 1)
        assert shop.runs.resume(id=run["id"]).output == "Done."


def wait_for_the_cancel(ctx):
    note("began")
    ctx.unwanted.wait(60)
    assert ctx.cancelled


def test_a_cancel_from_another_process_waits_for_the_write_and_starts_nothing_more(shop):
    shop.stock(before=wait_for_the_cancel)
    shop.configure([together(REFUND_A1, call("refund", order="B2", amount=7)), "Done."])
    run = shop.runs.start(prompt="Refund both")
    child = shop.spawn("runs", "wait", run.id)
    eventually(lambda: shop.effects("began"))

    shop.runs.cancel(id=run.id)
    child.communicate()

    run = shop.runs.show(id=run.id)
    assert (child.returncode, run.state, run.usage.model_calls) == (1, "cancelled", 1)
    assert {each.arguments["order"]: each.state for each in shop.calls.list().items} == {
        "A1": "succeeded",
        "B2": "refused",
    }


@tool_options(effect="read")
def report() -> str:
    return "x" * 3_000_000


def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(sqlite_shop):
    shop = sqlite_shop
    shop.stock(more=[report])
    shop.configure([REFUND_A1, call("report"), "Done."])
    run = shop.runs.start(prompt="Refund A1")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    ran = shop.process("runs", "wait", run.id, preexec_fn=little_room)

    assert ran.status == 1
    assert "disk" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert shop.runs.resume(id=run.id).state == "succeeded"
    assert len(shop.effects()) == 1

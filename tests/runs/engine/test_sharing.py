"""Runs that share one process: what holds up one of them must not hold up the others."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import counterfoil
from counterfoil import Conflict, DidNotHappen, tool
from counterfoil.runs.engine import capacity, watcher
from counterfoil.runs.engine.process_lock import liveness
from counterfoil.runs.storage.run_tree import run_row
from counterfoil.testing import Hang, LoopbackProvider, call
from tests.support.world import eventually


@pytest.fixture
def gate():
    opened = threading.Event()
    yield opened
    opened.set()


@pytest.fixture
def callers():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


def agents(world, *tools):
    """An agent for each tool, of the same name, which calls it once. `default` only answers."""
    tables = []
    for name in ("default", *(each.__name__ for each in tools)):
        world.write(f"{name}.json", json.dumps(["Done."] if name == "default" else [call(name), "Done."]))
        tables += [f'models.{name} = {{api = "scripted", script = "{name}.json"}}\nagents.{name}.model = "{name}"']
    world.write("counterfoil.toml", "\n".join(tables))
    world.restart(tools=tools)


def row_of(world, run):
    with world.services.store.read() as tx:
        return run_row(tx, run.id)


def test_a_tool_that_hangs_holds_up_no_other_and_gives_up_its_slot_when_it_times_out(
    sqlite_world, monkeypatch, gate, callers
):
    monkeypatch.setattr(capacity, "MAX_RUNS_ON_THREADS", 2)
    begun, both = [], threading.Barrier(2, timeout=20)

    @tool(timeout="1s")
    def hang() -> str:
        begun.append(None)
        gate.wait()
        return "late"

    def quick() -> str:
        return "at once"

    def meet() -> int:
        return both.wait()

    agents(sqlite_world, hang, quick, meet)
    hung = callers.submit(sqlite_world.run, "Go", agent="hang")
    eventually(lambda: begun)

    assert sqlite_world.run("Go", agent="quick").state == "succeeded"
    assert hung.result().reason == "outcome_unknown"
    pair = [callers.submit(sqlite_world.run, "Go", agent="meet") for _ in range(2)]  # They need both slots.
    assert [each.result().state for each in pair] == ["succeeded"] * 2


@pytest.mark.parametrize("bound", ["MAX_RUNS_ON_THREADS", "MAX_RUNS"])
def test_runs_past_a_bound_queue_and_all_finish(sqlite_world, monkeypatch, gate, callers, bound):
    monkeypatch.setattr(capacity, bound, 2)
    inside, most = [], []

    def work() -> str:
        inside.append(None)
        most.append(len(inside))
        gate.wait()
        inside.pop()
        return "done"

    agents(sqlite_world, work)
    runs = [callers.submit(sqlite_world.run, "Go", agent="work") for _ in range(6)]
    eventually(lambda: len(inside) >= 2 and len(sqlite_world.runs.list().items) == 6)
    queued = len(sqlite_world.runs.list(state="queued").items)
    gate.set()

    assert [each.result().state for each in runs] == ["succeeded"] * 6
    assert (len(most), max(most), queued) == (6, 2, 4 if bound == "MAX_RUNS" else 0)


def test_a_tool_can_wait_for_a_run_of_its_own_with_every_slot_taken(sqlite_world, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_RUNS_ON_THREADS", 1)
    monkeypatch.setattr(capacity, "MAX_RUNS", 1)

    def inner() -> str:
        return "from inside"

    @tool(timeout="20s")
    def outer() -> str:
        return sqlite_world.run("Go", agent="inner").state.value

    agents(sqlite_world, inner, outer)

    assert sqlite_world.run("Go", agent="outer").state == "succeeded"
    results = {each.tool: sqlite_world.calls.show(id=each.id).result for each in sqlite_world.calls.list().items}
    assert results == {"inner": "from inside", "outer": "succeeded"}


def test_a_cancel_from_another_process_ends_a_model_call_that_hangs(shop, callers):
    with LoopbackProvider(["Done."]) as provider:
        shop.configure(provider=provider, more='workers.lease = "1h"')
        provider.fail_next(Hang())
        waiting = callers.submit(shop.run, "Hello")
        provider.wait_for(1)

        shop.process("runs", "cancel", shop.runs.list().items[0].id)

        assert (waiting.result(20).state, shop.kinds(waiting.result()).count("run.taken")) == ("cancelled", 1)


def test_a_lease_is_renewed_during_a_long_model_call(shop, callers):
    with LoopbackProvider(["Done."]) as provider, counterfoil.open(shop.root) as rival:
        shop.configure(provider=provider, more='workers.lease = "1s"')
        provider.fail_next(Hang())
        waiting = callers.submit(shop.run, "Hello")
        provider.wait_for(1)
        (run,) = shop.runs.list().items
        first_end, also_waiting = row_of(shop, run).due_at, callers.submit(rival.runs.wait, id=run.id)

        eventually(lambda: (row_of(shop, run).due_at - first_end).total_seconds() > 1.2)
        provider.release()

        assert waiting.result().state == also_waiting.result().state == "succeeded"
    assert (len(provider.requests), shop.kinds(run).count("run.taken")) == (1, 1)


def test_an_attempt_is_known_to_be_over_while_another_run_keeps_the_process_lock(sqlite_world, gate, callers):
    world, may_return, attempts = sqlite_world, threading.Event(), []

    @tool(effect="read", timeout="1h")
    def stay() -> str:
        gate.wait()
        return "stayed"

    @tool(timeout="200ms", reconcile=lambda _: DidNotHappen())
    def pay() -> str:
        attempts.append(None)
        may_return.wait(30)
        return "paid"

    agents(world, stay, pay)
    staying = callers.submit(world.run, "Go", agent="stay")
    (neighbour,) = eventually(lambda: world.runs.list(state="running").items)
    held = world.run("Go", agent="pay")

    assert world.runs.resume(id=held.id).reason == "outcome_unknown"
    with pytest.raises(Conflict, match="may yet send it"):
        world.calls.resolve(id=held.unknown_calls[0], did_not_happen=True, reason="Not in the ledger")
    assert len(attempts) == 1
    may_return.set()
    eventually(lambda: world.runs.resume(id=held.id).state == "succeeded", 20)

    assert len(attempts) == 2
    assert liveness(world.services.folder, row_of(world, neighbour).holder) == "alive"
    gate.set()
    assert staying.result().state == "succeeded"


def test_a_watcher_whose_looks_fail_goes_on_renewing_and_sees_a_cancel_afterwards(sqlite_shop, monkeypatch, callers):
    shop, failures, look = sqlite_shop, [], watcher.Watcher._rows

    def fail(*_):
        failures.append(None)
        raise OSError("The disk is not answering.")

    with LoopbackProvider(["Done."]) as provider, counterfoil.open(shop.root) as other:
        shop.configure(provider=provider, more='workers.lease = "1s"')
        provider.fail_next(Hang())
        monkeypatch.setattr(watcher.Watcher, "_rows", fail)
        waiting = callers.submit(shop.run, "Hello")
        provider.wait_for(1)
        (run,) = shop.runs.list().items
        first_end = row_of(shop, run).due_at
        eventually(lambda: row_of(shop, run).due_at > first_end and len(failures) > 2)

        cancel = callers.submit(other.runs.cancel, id=run.id)
        eventually(lambda: "run.cancel_requested" in shop.kinds(run))
        monkeypatch.setattr(watcher.Watcher, "_rows", look)

        assert waiting.result(20).state == "cancelled"
        cancel.result()


def test_a_watch_that_raises_hides_nothing_from_the_others(sqlite_shop):
    run, seen = sqlite_shop.runs.start("Hello"), []

    def watching(name):
        def see(*_):
            seen.append(name)
            raise ValueError

        return sqlite_shop.services.runtime.watcher.watching(watcher.Watch([run.id], see))

    with watching("one"), watching("other"):
        eventually(lambda: seen.count("one") > 1 and seen.count("other") > 1, 10)


def test_an_observer_that_blocks_holds_up_neither_its_run_nor_another(sqlite_shop, gate, callers):
    shop, heard = sqlite_shop, []

    def observe(event):
        heard.append(event)
        gate.wait()

    watched = callers.submit(shop.observed_by(observe).run, "Refund A1")
    eventually(lambda: heard)

    assert shop.run("Refund A1").state == "succeeded"
    eventually(lambda: len(shop.runs.list(state="succeeded").items) == 2)
    assert (len(heard), watched.done()) == (1, False)
    gate.set()
    assert (watched.result().state, len(heard) > 1) == ("succeeded", True)


def test_an_observer_that_raises_is_still_told_and_fails_nothing(sqlite_shop):
    calm, raising = [], []

    def observe(event):
        raising.append(event)
        raise RuntimeError

    runs = [sqlite_shop.observed_by(each).run("Refund A1") for each in (calm.append, observe)]

    assert [run.state for run in runs] == ["succeeded"] * 2
    assert len(raising) == len(calm) > 1

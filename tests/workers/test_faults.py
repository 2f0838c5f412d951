"""Workers that are killed, frozen, stopped and upgraded, as processes of their own."""

import json
import signal
import time

import pytest
from sqlalchemy import select

import counterfoil
from benchmarks.workers import chaos
from counterfoil.kernel.errors import Unavailable
from counterfoil.runs.storage.tables import runs
from counterfoil.workers.queue import Queue
from tests.support.fleet import reaches, until, worker_in

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)

DIE_AFTER_THE_TOOL = "from counterfoil.kernel import crash_points; crash_points.kill_at(1, 'after_tool')"
FREEZE_BEFORE_SENDING = """
    import signal
    from counterfoil.runs.engine.steps import StepPool
    start = StepPool.start
    async def frozen_first(self, steps, **options):
        if any(step.unwanted for step in steps):
            signal.raise_signal(signal.SIGSTOP)  # Sent to the process, it would let this thread run on for a moment.
        await start(self, steps, **options)
    StepPool.start = frozen_first
"""


def kinds(world, run):
    return [event.kind for event in world.runs.show(id=run.id).events]


def test_a_worker_killed_on_another_machine_after_its_write_leaves_one_write(world, fleet):
    run = world.runs.start("Go", agent="refund")

    assert fleet.start(folder=fleet.machine(), before=DIE_AFTER_THE_TOOL, wait=False).wait(60) == -signal.SIGKILL
    with worker_in(world):
        reaches(world, run, "succeeded")

    assert fleet.noted("refunds") == {run.id: 1}
    assert world.calls.show(id=world.calls.list().items[0].id).reconciled
    assert world.verify().ok


def test_the_run_of_a_dead_command_is_taken_at_once_though_the_database_fails_halfway(sqlite_world, fleet, monkeypatch):
    fleet.configure('lease = "1h"')
    monkeypatch.setattr("counterfoil.workers.enqueuer.RESPITE_SECONDS", 0)
    monkeypatch.setattr("counterfoil.workers.enqueuer.BATCH", 1)
    sqlite_world.process("run", "Go", "--agent", "refund", before=DIE_AFTER_THE_TOOL)
    orphan, queued = sqlite_world.runs.list().items[0], [sqlite_world.runs.start("Hello") for _ in range(2)]
    offer, offers = Queue.offer, []

    def fail_the_second(*arguments):
        offers.append(arguments)
        if len(offers) == 2:
            raise Unavailable("database_unavailable", "The database has gone away.")
        return offer(*arguments)

    monkeypatch.setattr(Queue, "offer", fail_the_second)
    with worker_in(sqlite_world):
        for run in (orphan, *queued):
            reaches(sqlite_world, run, "succeeded")

    assert (orphan.state, fleet.noted("refunds")) == ("running", {orphan.id: 1})


@on_postgres
def test_a_worker_frozen_before_it_sends_is_replaced_and_then_records_nothing(world, fleet):
    run = world.runs.start("Go", agent="refund")
    frozen = fleet.start(folder=fleet.machine(), before=FREEZE_BEFORE_SENDING, wait=False)
    until(lambda: "call.dispatched" in kinds(world, run))

    with worker_in(world):
        held = reaches(world, run, "held")
        frozen.send_signal(signal.SIGCONT)
        until(lambda: fleet.events(frozen, "run.released"))
    reaches(world, world.runs.start("Is the thawed worker still of use?"), "succeeded")

    assert held.reason == "outcome_unknown"
    assert world.runs.show(id=run.id).events == held.events
    assert fleet.noted("refunds").total() <= 1
    assert world.verify().ok


@on_postgres
def test_a_process_frozen_inside_a_transaction_loses_its_locks_and_its_commit(world, fleet):
    run = world.runs.start("Hello")
    store = world.services.store
    store.backend.limit_stalls(0.3)

    with pytest.raises(Unavailable), store.write() as frozen, counterfoil.open(world.root) as other:  # noqa: PT012
        frozen.execute(runs.update().values(priority=7))
        assert other.runs.wait(id=run.id).state == "succeeded"


def test_a_write_that_outlasts_three_leases_and_a_sigterm_is_made_once_and_recorded(sqlite_world, fleet):
    world = sqlite_world
    fleet.configure('lease = "1s"')
    run = world.runs.start("Ana's secret", agent="gated_refund")
    leaving = fleet.start()
    until(lambda: fleet.noted("begun"))

    with worker_in(world):
        time.sleep(3)
        leaving.send_signal(signal.SIGTERM)
        until(lambda: fleet.events(leaving, "worker.stopping"))
        fleet.open_the_gate()
        assert leaving.wait(30) == 0
        reaches(world, run, "succeeded")

    assert fleet.noted("begun") == fleet.noted("refunds") == {run.id: 1}
    assert (kinds(world, run).count("run.taken"), "call.unknown" in kinds(world, run)) == (2, False)
    assert all({"time", "level", "event"} <= json.loads(line).keys() for line in leaving.log.read_text().splitlines())
    assert "secret" not in leaving.log.read_text()


def test_a_write_that_outlasts_the_grace_is_handed_back_as_unknown(sqlite_world, fleet):
    fleet.configure('grace = "100ms"')
    run = sqlite_world.runs.start("Go", agent="gated_refund")

    with worker_in(sqlite_world):
        until(lambda: fleet.noted("begun"))

    assert sqlite_world.runs.show(id=run.id).state == "queued"
    assert sqlite_world.runs.wait(id=run.id).reason == "outcome_unknown"
    fleet.open_the_gate()
    until(lambda: fleet.noted("refunds"))
    assert sqlite_world.runs.resume(id=run.id).state == "succeeded"
    assert fleet.noted("begun") == {run.id: 1}


def test_a_run_that_keeps_killing_its_worker_fails_and_its_neighbour_does_not(sqlite_world, fleet):
    def unfinished():
        with sqlite_world.services.store.read() as tx:
            return tx.execute(select(runs.c.id).where(runs.c.due_at.is_not(None))).first()

    fleet.configure('lease = "1h"\nmax_attempts = 3')
    neighbour, killer = (sqlite_world.runs.start("Go", agent=agent) for agent in ("look", "crash"))

    for _ in range(3):
        worker = fleet.start(wait=False)
        if len(fleet.processes) == 3:  # The neighbour's tool now ends, but only after the killer's would.
            until(lambda worker=worker: fleet.events(worker, "run.taken"))
            time.sleep(1)
            fleet.open_the_gate()
        assert worker.wait(60) == -signal.SIGKILL
    with worker_in(sqlite_world):
        until(lambda: not unfinished())

    failed = sqlite_world.runs.show(id=killer.id)
    assert (failed.state, failed.reason, "3 times" in failed.detail) == ("failed", "kills_its_worker", True)
    assert sqlite_world.runs.show(id=neighbour.id).state == "succeeded"


@on_postgres
def test_an_upgraded_worker_leaves_a_run_to_one_with_its_tools_until_there_is_none(world, fleet):
    fleet.configure("")
    world.users.add(name="clerk")
    upgraded = fleet.machine()
    fleet.write_tools(upgraded, revision=2)
    new = fleet.start(folder=upgraded, wait=False)

    with worker_in(world, concurrency=1):
        world.runs.start("Keep the old worker busy", agent="look", priority=1)
        until(lambda: fleet.noted("begun"))
        left = world.runs.start("Go", agent="refund")
        until(lambda: left.id in [event["run"] for event in fleet.events(new, "run.left")])
        fleet.open_the_gate()
        reaches(world, left, "succeeded")
    late = reaches(world, world.runs.start("Go", agent="refund"), "held")

    assert world.calls.show(id=world.calls.list(run=left.id).items[0].id).result == "revision 1"
    assert (late.reason, fleet.noted("refunds")) == ("tool_changed", {left.id: 1})


def test_a_search_sees_what_another_process_has_just_changed(world):
    world.knowledge.add(path=[str(world.write("old.md", "Leave is thirty days."))])
    with counterfoil.open(world.root) as other:
        assert [hit.document for hit in other.knowledge.search("leave").items] == ["old.md"]
        world.knowledge.add(path=[str(world.write("new.md", "Leave is forty days."))])
        world.knowledge.remove("old.md")
        assert [hit.document for hit in other.knowledge.search("leave").items] == ["new.md"]


@pytest.mark.usefixtures("postgres_server")
def test_no_write_repeats_while_workers_are_killed_and_frozen_and_postgres_restarts(tmp_path):
    found = chaos(tmp_path, runs=40, faults=3, lease=3)

    assert found["faults"] == {"kill": 1, "freeze": 1, "restart": 1}
    assert (found["succeeded"] + found["held for a write in doubt"], found["other"]) == (40, [])
    assert (found["writes repeated"], found["writes lost"], found["verified"]) == (0, 0, True)

"""One worker, inside this process."""

import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

import counterfoil
from counterfoil.store.file_locks import FileMutex
from counterfoil.testing.provider import LoopbackProvider, Status
from counterfoil.testing.script import call, say
from counterfoil.workers.chores import Chore
from counterfoil.workers.tables import schedules
from tests.support.fleet import reaches, remote, until, worker_in


def test_a_worker_takes_whatever_is_due_and_a_wait_holds_no_slot(world, fleet):
    with LoopbackProvider(["Hello at last."]) as provider:
        fleet.configure(more=remote(provider) + '[tools.refund]\napproval = { ttl = "1s" }')
        provider.fail_next(Status(503))
        early = world.runs.start("Hello")
        assert (early.detail, world.runs.show(id=early.id).detail) == ("No worker is running.",) * 2

        with worker_in(world, concurrency=1):
            approved, expired, retried = (world.runs.start("Go", agent=a) for a in ("big_refund", "refund", "remote"))
            assert approved.detail is None
            approval = reaches(world, approved, "waiting").approvals[0]
            for run in (early, expired, retried):
                reaches(world, run, "succeeded")
            world.approvals.approve(id=approval.id, detach=True)
            reaches(world, approved, "succeeded")

    assert fleet.noted("refunds") == {approved.id: 1}
    assert [each.run for each in world.approvals.list(state="expired").items] == [expired.id]
    assert len(provider.requests) == 2
    assert world.runs.start("Hello").detail == "No worker is running."
    assert world.verify().ok


def test_an_owner_fills_only_their_share_and_their_highest_priority_goes_first(world, fleet):
    fleet.configure("concurrency = 3\nmax_per_owner = 1")
    world.users.add(name="clerk")
    low, usual, high = (world.runs.start("Go", agent="look", priority=each) for each in (-1, 0, 5))

    with worker_in(world):
        until(lambda: fleet.noted("begun"))
        reaches(world, world.as_user("clerk").runs.start("Hello"), "succeeded")
        assert list(fleet.noted("begun")) == [high.id]
        fleet.open_the_gate()
        reaches(world, low, "succeeded")

    assert list(fleet.noted("begun")) == [high.id, usual.id, low.id]


def test_no_more_runs_than_its_concurrency_and_a_cancel_frees_a_slot(sqlite_world, fleet):
    runs = [sqlite_world.runs.start("Go", agent="look") for _ in range(4)]

    with worker_in(sqlite_world, concurrency=2):
        until(lambda: len(fleet.noted("begun")) >= 2)
        assert sqlite_world.process("runs", "cancel", min(fleet.noted("begun")), "--json").json["state"] == "cancelled"
        until(lambda: len(fleet.noted("begun")) >= 3)
        states = [sqlite_world.runs.show(id=run.id).state for run in runs]
        with pytest.raises(counterfoil.Conflict, match="already has a worker"), worker_in(sqlite_world):
            pass
        fleet.open_the_gate()

    assert sorted(states) == ["cancelled", "queued", "running", "running"]


def test_a_missing_key_is_recorded_once_and_tried_less_and_less_often(sqlite_world, fleet, monkeypatch, caplog):
    def pauses():
        return [each.counterfoil["seconds"] for each in caplog.records if "run.put_off" in each.getMessage()]

    with LoopbackProvider(["Hello."]) as provider:
        fleet.configure(more=remote(provider, 'api_key_env = "SHOP_KEY"'))
        run = sqlite_world.runs.start("Hello", agent="remote")
        with worker_in(sqlite_world):
            until(lambda: len(pauses()) >= 2)
            waiting = sqlite_world.runs.show(id=run.id)
            monkeypatch.setenv("SHOP_KEY", "secret")
            reaches(sqlite_world, run, "succeeded")

    assert pauses()[:2] == [1, 2]
    assert (waiting.state, "SHOP_KEY" in waiting.detail) == ("queued", True)
    assert [event.kind for event in waiting.events].count("run.taken") == 1


def test_a_worker_inside_an_application_has_its_tools_and_fires_schedules(sqlite_world, fleet):
    def greet() -> str:
        """Say hello."""
        return "from the host"

    fleet.configure(scripts={"default": [call("greet"), say("Done.")]})
    sqlite_world.restart(tools=[greet])
    sqlite_world.schedules.add("Report", cron="@yearly")
    with sqlite_world.tx() as tx:
        tx.execute(schedules.update().values(next_at=tx.now))

    with sqlite_world.working():
        reaches(sqlite_world, until(lambda: sqlite_world.runs.list().items)[0], "succeeded")

    assert sqlite_world.calls.show(id=sqlite_world.calls.list().items[0].id).result == "from the host"


def test_a_failing_chore_is_tried_again_and_its_text_is_not_logged(sqlite_world, fleet, caplog):
    rounds = []

    def chore():
        rounds.append(None)
        if len(rounds) == 1:
            raise ValueError("Ana's home address")

    with caplog.at_level(logging.INFO), worker_in(sqlite_world, [Chore("test", 0.01, chore)]):
        until(lambda: len(rounds) > 2)

    assert "ValueError" in caplog.text
    assert "home address" not in caplog.text


def test_the_queues_connections_hold_the_sqlite_write_lock(sqlite_world):
    sqlite_world.users.add(name="clerk")
    backend = sqlite_world.services.store.backend
    another_process = FileMutex(f"{backend.path}-lock", 0.05, explain=lambda error: error)

    with backend.guest("queue") as (engine, _):
        with engine.begin() as connection, engine.connect():
            connection.execute(text("CREATE TABLE guests (id)"))
            with pytest.raises(TimeoutError), another_process:
                pass
        with engine.connect() as connection:
            connection.invalidate()
        with another_process:
            connected = threading.Thread(target=lambda: engine.connect().close())
            connected.start()
            connected.join(0.1)
            assert connected.is_alive()
        connected.join()


def test_the_library_and_the_command_line_import_neither_dbos_nor_opentelemetry(sqlite_world, fleet):
    program = """
import sys
from counterfoil.surfaces.cli.main import main
for command in (["run", "Hello"], ["run", "Hello", "--detach"]):
    assert main(command) == 0
assert not {"dbos", "opentelemetry"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=sqlite_world.root, check=True, capture_output=True)


def test_runs_in_flight_hold_no_threads_and_any_thread_can_start_or_stop_the_worker(sqlite_world, fleet):
    fleet.configure('grace = "100ms"', scripts={"default": [say("Hello.") | {"delay": "1m"}]})
    for _ in range(100):
        sqlite_world.runs.start("Hello")
    worker, before = worker_in(sqlite_world, concurrency=100), threading.active_count()

    with ThreadPoolExecutor(1) as starter, ThreadPoolExecutor(1) as stopper:
        starter.submit(worker.__enter__).result()
        try:
            until(lambda: not sqlite_world.runs.list(state="queued", limit=1).items)
            added = threading.active_count() - before
        finally:
            stopper.submit(worker.__exit__, None, None, None).result()

    assert added < 40
    assert len(sqlite_world.runs.list(state="queued", limit=100).items) == 100

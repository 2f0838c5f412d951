"""What only PostgreSQL has: poolers, a pool of connections, and announcements."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

import counterfoil
from counterfoil.kernel.errors import Unavailable
from counterfoil.runs.storage.tables import daily_spend
from tests.support import postgres
from tests.support.fleet import reaches
from tests.support.world import eventually

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture
def pooler(postgres_server):
    if postgres.find_pgbouncer() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")

    def start(mode):
        postgres_server.execute(f"CREATE DATABASE in_{mode}_mode")
        return postgres.pooled(postgres_server, f"in_{mode}_mode", mode)

    return start


def test_a_pooler_in_transaction_mode_is_refused_by_name_before_anything_is_written(
    sqlite_shop, pooler, postgres_server, monkeypatch
):
    monkeypatch.setattr("counterfoil.store.postgres.PROBE_SECONDS", 0.2)
    with pooler("transaction") as url:
        monkeypatch.setenv("COUNTERFOIL_DATABASE_URL", url)
        for command in (["run", "Refund A1"], ["worker"], ["migrate"], ["runs", "list"]):
            ran = sqlite_shop.cli(*command)
            assert (ran.status, "pooler in transaction mode" in ran.stderr, "session" in ran.stderr) == (2, True, True)
        assert "pooler in transaction mode" in sqlite_shop.cli("doctor").text

    with counterfoil.open(sqlite_shop.root, database_url=postgres_server.url("in_transaction_mode")) as direct:
        assert direct._services.store.version() is None


def test_a_worker_works_through_a_pooler_in_session_mode(sqlite_shop, pooler):
    with pooler("session") as url, counterfoil.open(sqlite_shop.root, database_url=url) as project:
        with project.working():
            reaches(project, project.runs.start("Refund A1"), "succeeded")

        assert (len(sqlite_shop.effects()), project.verify().ok) == (1, True)


@on_postgres
def test_a_worker_and_its_callers_never_wait_for_a_connection_while_they_hold_one(shop, monkeypatch):
    monkeypatch.setattr("counterfoil.store.postgres.CONNECTIONS", 1)
    shop.restart()

    with shop.working(), ThreadPoolExecutor(4) as callers:
        queued = [shop.runs.start("Refund A1") for _ in range(4)]
        driven = list(callers.map(shop.run, ["Refund A1"] * 4))
        for run in (*queued, *driven):
            reaches(shop, run, "succeeded")

    assert (len(shop.effects()), shop.verify().ok) == (8, True)


@on_postgres
def test_an_announcement_follows_its_commit(world):
    store = world.services.store
    with store.backend.listening() as announced:
        assert (announced(), announced()) == (True, False)
        with store.write() as tx:
            tx.announce()
            assert not announced()

        eventually(announced, 10)
        with store.read() as tx:
            assert tx.execute(text("SHOW transaction_read_only")).scalar() == "on"


@on_postgres
def test_runs_at_once_lose_none_of_their_owners_spend(shop):
    with ThreadPoolExecutor(6) as callers:
        runs = list(callers.map(shop.run, ["Refund A1"] * 12))

    with shop.tx() as tx:
        spent = sum(row.tokens for row in tx.execute(daily_spend.select()))
    assert spent == sum(run.usage.input_tokens + run.usage.output_tokens for run in runs) > 0


@on_postgres
def test_a_connection_that_is_lost_inside_a_transaction_is_named_and_replaced(world, postgres_server, caplog):
    world.users.add(name="clerk")

    with pytest.raises(Unavailable, match="cannot be used"), world.services.store.write() as tx:  # noqa: PT012
        pid = tx.connection.connection.driver_connection.info.backend_pid
        postgres_server.execute(f"SELECT pg_terminate_backend({pid}, 10000)")
        assert tx.now

    assert (len(world.users.list().items), caplog.text) == (2, "")

import pkgutil
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect, text

import counterfoil
from counterfoil.kernel.clock import system_clock
from counterfoil.store.migrate import VERSION_TABLE
from counterfoil.store.schema import metadata
from counterfoil.store.transactions import Store
from tests.support.postgres import free_port


def test_migrations_give_the_declared_schema(world):
    for module in pkgutil.walk_packages(counterfoil.__path__, "counterfoil."):
        if module.name.endswith(".tables"):
            import_module(module.name)

    with world.tx() as tx:
        context = MigrationContext.configure(tx.connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
    assert [table.name for table in metadata.tables.values() if "tenant" not in table.c] == ["workers"]


def test_reading_creates_nothing_and_writing_makes_a_private_ignored_folder(sqlite_world):
    assert [user.name for user in sqlite_world.users.list().items] == ["operator"]
    assert list(sqlite_world.root.iterdir()) == []

    sqlite_world.users.add(name="clerk")

    data = sqlite_world.root / ".counterfoil"
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
    assert (data / ".gitignore").read_text() == "*\n"
    with sqlite_world.tx() as tx:
        assert tx.execute(text("PRAGMA journal_mode")).scalar() == "wal"
        assert tx.execute(text("PRAGMA synchronous")).scalar() == 2


@pytest.mark.parametrize("version", ["9999", "not-a-version"])
def test_a_database_of_an_unknown_version_is_refused(world, version):
    with world.tx() as tx:
        tx.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = :version"), {"version": version})
    world.restart()

    with pytest.raises(counterfoil.Conflict) as refusal:
        world.users.add(name="clerk")

    assert refusal.value.code == "unknown_database_version"
    assert version in refusal.value.message


@pytest.mark.parametrize(
    ("statements", "code"),
    [
        ("CREATE TABLE invoices (id)", "unknown_database"),
        (
            f"CREATE TABLE {VERSION_TABLE} (version_num); INSERT INTO {VERSION_TABLE} VALUES ('9999')",
            "unknown_database_version",
        ),
    ],
)
def test_a_refused_sqlite_file_is_untouched(sqlite_world, statements, code):
    path = sqlite_world.write(".counterfoil/counterfoil.db", b"")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statements)
    before = path.read_bytes()

    ran = sqlite_world.cli("users", "add", "clerk", "--json")

    assert (ran.status, ran.json["error"]["code"]) == (1, code)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_anothers_postgres_tables_are_left_alone(world):
    engine = create_engine(world.database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE invoices (id int)"))

    assert world.cli("users", "list", "--json").json["error"]["code"] == "unknown_database"
    assert inspect(engine).get_table_names() == ["invoices"]
    engine.dispose()


def test_a_file_that_is_no_database_is_named(sqlite_world):
    sqlite_world.write(".counterfoil/counterfoil.db", b"Dear diary, " * 200)

    error = sqlite_world.cli("users", "list", "--json").json["error"]

    assert error["code"] == "database_damaged"
    assert "counterfoil.db" in error["message"]


def test_an_unreachable_server_is_reported_without_its_address_or_password(sqlite_world, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_DATABASE_URL", f"postgresql://app:hunter2@127.0.0.1:{free_port()}/agents")

    ran = sqlite_world.cli("users", "list")

    assert ran.status == 1
    assert ("Connection refused" in ran.stderr, "127.0.0.1" in ran.stderr) == (True, False)
    assert "hunter2" not in ran.stderr


def test_processes_that_start_together_on_a_new_store_all_succeed(world):
    children = [world.spawn("users", "add", f"user{number}") for number in range(4)]

    assert [(child.communicate()[1], child.returncode) for child in children] == [(b"", 0)] * 4
    assert len(world.users.list().items) == 5


def test_threads_share_one_project(world):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: world.users.add(name=f"user{number}"), range(40)))

    assert len(world.users.list().items) == 41


def test_a_failed_transaction_leaves_nothing_behind(world):
    def fail_halfway():
        with world.tx() as tx:
            tx.execute(text("UPDATE users SET name = 'renamed'"))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail_halfway()

    assert world.users.add(name="clerk").name == "clerk"
    assert {user.name for user in world.users.list().items} == {"operator", "clerk"}


def test_a_transaction_that_is_waiting_for_the_time_holds_up_no_other(tmp_path):
    both_are_asking = threading.Barrier(2, timeout=10)

    def clock():
        both_are_asking.wait()
        return system_clock()

    def asks_twice(_):
        with store.read() as tx:
            return tx.now is tx.now

    with closing(Store(f"sqlite:///{tmp_path}/a.db", clock=clock)) as store, ThreadPoolExecutor(2) as threads:
        store.upgrade()
        assert list(threads.map(asks_twice, range(2))) == [True, True]


def test_a_project_may_be_in_a_folder_with_an_awkward_name(tmp_path):
    root = tmp_path / "50% off? #1 é"
    root.mkdir()

    with counterfoil.open(root) as project:
        project.users.add(name="clerk")

    assert (root / ".counterfoil" / "counterfoil.db").exists()


def test_pages_cover_every_row_once_even_when_times_tie(world):
    world.stop_the_clock()
    for number in range(7):
        world.users.add(name=f"user{number}")

    seen, cursor = [], None
    for _ in range(3):
        page = world.users.list(limit=3, cursor=cursor)
        seen += [user.name for user in page.items]
        cursor = page.next

    assert cursor is None
    assert sorted(seen) == ["operator", *(f"user{number}" for number in range(7))]
    assert world.cli("users", "list", "--cursor", "nonsense").status == 2

import stat
import threading
import zipfile
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import select

import counterfoil
from counterfoil.store import migrate
from counterfoil.store.backend import transaction
from counterfoil.store.schema import metadata
from counterfoil.store.sqlite import Sqlite
from counterfoil.workers.heartbeat import Heartbeat
from counterfoil.workers.schedules import fire_due


def used(world):
    """Put something of every kind in a store, and return its finished run and its waiting one."""
    world.users.add(name="clerk", group=["support"])
    world.tokens.create(user="clerk")
    world.write("leave.md", "# Leave\n\nStaff have thirty days of leave.")
    world.knowledge.add(path=[str(world.root / "leave.md")])
    return world.run("Refund \x00 Zoë 🎉", agent="refund"), world.run("Go", agent="big_refund")


def rows(project):
    with project._services.store.read() as tx:
        names = ("chains", "entries", "parts", "runs", "calls", "approvals", "users", "tokens", "search_pages")
        return {name: sorted(map(repr, tx.execute(select(metadata.tables[name])))) for name in names}


def test_a_backup_taken_amid_writes_restores_on_another_machine_and_verifies(world, fleet, tmp_path):
    finished, _ = used(world)
    stop = threading.Event()

    def keep_writing():
        while not stop.is_set():
            world.run("Hello")

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        made = world.backup(str(tmp_path / "monday.zip"))
    finally:
        stop.set()
        writer.join()

    assert stat.S_IMODE((tmp_path / "monday.zip").stat().st_mode) == 0o600
    with zipfile.ZipFile(made.file) as archive:
        assert not any(b"PRIVATE KEY" in archive.read(name) for name in archive.namelist())
    with counterfoil.open(fleet.machine(), database_url=f"sqlite:///{tmp_path}/other.db") as other:
        other.restore(made.file, yes=True)
        assert other.verify().ok
        assert other.runs.export(id=finished.id).content == world.runs.export(id=finished.id).content
        assert other.knowledge.search("leave").items[0].document == "leave.md"
        assert other.keys.public().ids[0] not in made.public_keys


def test_a_restored_run_that_had_since_made_its_refund_does_nothing_by_itself(world, fleet, tmp_path):
    clock, file = world.stop_the_clock(), tmp_path / "monday.zip"
    _, waiting = used(world)
    queued = world.runs.start("Go", agent="refund")
    schedule = world.schedules.add("Report", cron="@hourly")
    world.backup(str(file))
    world.runs.wait(id=queued.id)
    world.approvals.approve(id=waiting.approvals[0].id)
    refunds, before = fleet.noted("refunds"), rows(world)
    clock.set(schedule.next_at + timedelta(minutes=1))

    refusal = world.cli("restore", file, "--json")
    assert (refusal.status, refusal.json["error"]["code"], rows(world)) == (1, "store_not_empty", before)
    restored = world.restore(str(file), overwrite=True)

    assert (restored.held, restored.warnings) == (2, [])
    with pytest.raises(counterfoil.Conflict, match="already cancelled"):
        world.approvals.approve(id=waiting.approvals[0].id)
    fire_due(world.services.runtime)
    for run in (queued, waiting):
        found = world.runs.wait(id=run.id)
        assert (found.state, found.reason) == ("held", "restored")
    assert (fleet.noted("refunds"), len(world.runs.list().items)) == (refunds, 3)
    assert world.runs.cancel(id=queued.id).state == "cancelled"
    assert world.verify().ok


def test_the_private_key_travels_only_when_asked(sqlite_world, fleet, tmp_path):
    sqlite_world.run("Hello")
    assert "holds the signing key" in sqlite_world.cli("backup", tmp_path / "all.zip", "--private-key").text

    with counterfoil.open(fleet.machine()) as other:
        other.restore(str(tmp_path / "all.zip"), yes=True)
        assert other.keys.public().ids == sqlite_world.keys.public().ids


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:900] + bytes(50) + data[950:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_backup_changes_nothing(sqlite_world, fleet, tmp_path, spoil):
    sqlite_world.run("Hello")
    file, before = tmp_path / "monday.zip", rows(sqlite_world)
    sqlite_world.backup(str(file))
    file.write_bytes(spoil(file.read_bytes()))

    assert sqlite_world.cli("restore", file, "--yes", "--json").json["error"]["code"] == "invalid_backup"
    assert rows(sqlite_world) == before


def test_what_would_do_harm_is_refused(sqlite_world, fleet, tmp_path):
    def refusal(*arguments):
        return sqlite_world.cli(*arguments, "--json").json["error"]["code"]

    file = tmp_path / "monday.zip"
    assert refusal("backup", file) == "nothing_recorded"
    sqlite_world.users.add(name="clerk")
    for _ in range(2):
        assert sqlite_world.cli("backup", file).status == 0
    assert refusal("backup", sqlite_world.root / ".counterfoil/counterfoil.db") == "file_exists"
    assert refusal("backup", tmp_path / "nowhere/monday.zip") == "cannot_write"
    assert refusal("backup", file, "--as", "clerk") == "role_not_allowed"
    assert refusal("restore", file, "--yes", "--as", "clerk") == "role_not_allowed"
    assert refusal("migrate", "--to", f"sqlite:///{tmp_path}/other.db") == "invalid_request"

    worker = Heartbeat(sqlite_world.services.runtime, "queue")
    worker.renew(timedelta(minutes=1))
    assert refusal("restore", file, "--yes") == "store_in_use"
    worker.end()
    assert sqlite_world.cli("restore", file, "--yes").status == 0


def test_an_older_store_is_upgraded_only_when_asked_and_backed_up_first(sqlite_world, fleet):
    path = sqlite_world.write(".counterfoil/counterfoil.db", b"")
    with closing(Sqlite(path)) as old, transaction(old, write=True) as connection:
        migrate.upgrade(connection, "0001")
    assert sqlite_world.cli("users", "list", "--json").json["error"]["code"] == "store_outdated"

    done = sqlite_world.cli("migrate", "--json").json

    assert (done["before"], done["version"]) == ("0001", migrate.known_versions()[-1])
    assert sqlite_world.run("Hello").state == "succeeded"
    assert sqlite_world.migrate().backup is None
    sqlite_world.restore(done["backup"], overwrite=True)
    assert sqlite_world.runs.list().items == []


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_store_moves_to_postgres_with_every_proof_and_its_runs_go_on_only_there(
    sqlite_world, fleet, database_url, monkeypatch
):
    monkeypatch.delenv("COUNTERFOIL_DATABASE_URL")
    _, waiting = used(sqlite_world)
    before, checkpoint = rows(sqlite_world), sqlite_world.keys.checkpoint().model_dump_json(by_alias=True)

    assert "Copied" in sqlite_world.cli("migrate", "--to", database_url).text

    with counterfoil.open(sqlite_world.root, database_url=database_url) as moved:
        assert rows(moved) == before
        assert moved.approvals.approve(id=waiting.approvals[0].id).run_state == "succeeded"
        assert moved.runs.verify(checkpoint=checkpoint).ok
        assert moved.knowledge.search("leave").items[0].document == "leave.md"
    assert sqlite_world.approvals.approve(id=waiting.approvals[0].id).run_state == "held"
    assert fleet.noted("refunds")[waiting.id] == 1
    with pytest.raises(counterfoil.Conflict, match="already in use"):
        sqlite_world.migrate(to=database_url)

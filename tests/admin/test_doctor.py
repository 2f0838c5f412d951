from datetime import timedelta

import pytest

import counterfoil
from counterfoil.journal import outbox
from counterfoil.journal.tables import outbox as messages
from counterfoil.store.sqlite import has_wal_reset_bug
from counterfoil.workers.heartbeat import Heartbeat
from counterfoil.workers.worker import working
from tests.support.postgres import free_port


def found(diagnosis, state="problem"):
    return {check.name: f"{check.message} {check.hint}" for check in diagnosis.checks if check.state == state}


def test_a_sound_project_passes_and_is_left_as_it_was(sqlite_world):
    sqlite_world.cli("init")

    ran = sqlite_world.cli("doctor")

    assert (ran.status, ran.text.splitlines()[-1], "SQLite 3." in ran.text) == (0, "Found no problems.", True)
    assert not (sqlite_world.root / ".counterfoil").exists()


def test_a_queued_run_with_no_worker_and_a_dead_letter_are_problems(world, fleet):
    world.runs.start("Hello")
    with world.tx() as tx:
        outbox.post(tx, "default", "episode", "run_1")
        tx.execute(messages.update().values(due_at=None))

    problems = found(world.doctor())

    assert problems.keys() == {"workers", "outbox"}
    assert ("counterfoil worker" in problems["workers"], "outbox retry" in problems["outbox"]) == (True, True)
    assert world.cli("doctor").status == 1
    worker = Heartbeat(world.services.runtime, "queue")
    worker.renew(timedelta(minutes=1))
    assert found(world.doctor()).keys() == {"outbox"}
    worker.end()


@pytest.mark.parametrize(
    ("file", "content", "check", "words"),
    [
        ("counterfoil.toml", "[workers]\nleese = '1s'", "configuration", "lease"),
        ("tools.py", "import no_such_module", "tools", "no_such_module"),
        (
            "counterfoil.toml",
            "[models.default]\napi = 'openai-chat'\nmodel = 'm'\n"
            "base_url = 'http://127.0.0.1:1'\napi_key_env = 'NO_KEY'",
            "agent default",
            "NO_KEY",
        ),
        (".counterfoil/counterfoil.db", "Dear diary, " * 200, "store", "damaged"),
        (".counterfoil/keys/signing.pem", "lost", "keys", "Ed25519"),
    ],
    ids=["settings", "tools", "model key", "store", "signing key"],
)
def test_each_fault_is_a_finding_that_names_its_cause(sqlite_world, file, content, check, words):
    sqlite_world.write(file, content)

    assert words in found(sqlite_world.doctor())[check]


def test_a_machine_without_the_stores_key_is_told_so_and_starts_no_worker(sqlite_world, fleet):
    sqlite_world.run("Hello")
    url = f"sqlite:///{sqlite_world.root}/.counterfoil/counterfoil.db"

    with counterfoil.open(fleet.machine(), database_url=url) as other:
        assert "COUNTERFOIL_SIGNING_KEY" in found(other.doctor())["keys"]
        with pytest.raises(counterfoil.Conflict, match="does not trust"), working(other._services.runtime):
            pass


def test_passages_without_vectors_are_counted(sqlite_world, fleet):
    sqlite_world.knowledge.add(path=[str(sqlite_world.write("leave.md", "Staff have thirty days of leave."))])
    fleet.configure(more=f'[embeddings]\napi = "openai"\nmodel = "m"\nbase_url = "http://127.0.0.1:{free_port()}/v1"')

    assert "so far: 1." in found(sqlite_world.doctor(), "warning")["embeddings"]


def test_a_member_is_not_told_of_others_runs(sqlite_world):
    sqlite_world.users.add(name="clerk")

    assert sqlite_world.cli("doctor", "--as", "clerk").status == 4


def test_the_sqlite_versions_with_the_wal_reset_bug():
    assert all(map(has_wal_reset_bug, [(3, 40, 1), (3, 44, 5), (3, 45, 0), (3, 50, 6), (3, 51, 2)]))
    assert not any(map(has_wal_reset_bug, [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]))

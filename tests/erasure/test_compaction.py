import itertools
import random
import re
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from counterfoil.search.index_writer import Index
from counterfoil.store import sqlite
from counterfoil.store.backend import transaction
from tests.support.knowledge import lines
from tests.support.memory import holding, recalled

MARKER = "qzjxkvwmarker"


def do_the_chores(world):
    for chore in world.services.chores:
        chore.work()
    return [receipt.verified for receipt in world.erasures.list().items]


@contextmanager
def a_reader(world):
    with closing(sqlite3.connect(world.root / ".counterfoil" / "counterfoil.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM memories").fetchall()
        yield


def test_a_reader_puts_off_verification_and_the_receipt_says_so(sqlite_world, monkeypatch):
    monkeypatch.setattr(sqlite, "READER_PATIENCE_SECONDS", 0.01)
    memory = sqlite_world.memory.add(MARKER)

    with a_reader(sqlite_world):
        receipt = sqlite_world.memory.forget(memory.id)
        assert (receipt.state, receipt.verified, recalled(sqlite_world, MARKER)) == ("pending", False, [])
        assert "Another process is reading" in sqlite_world.cli("erasures", "show", receipt.id).text
        assert "Not yet verified" in sqlite_world.cli("doctor").text
        assert holding(sqlite_world, MARKER) != []

    assert sqlite_world.erasures.show(receipt.id).verified
    assert holding(sqlite_world, MARKER) == []


def test_a_large_store_is_compacted_later_for_several_erasures_at_once(sqlite_world):
    clock = sqlite_world.stop_the_clock()
    sqlite_world.write("counterfoil.toml", "[retention]\ncompact_at_once_bytes = 1000")
    for number in range(2):
        assert "too large" in sqlite_world.memory.forget(sqlite_world.memory.add(f"{MARKER} {number}").id).detail
        clock.advance("25m")
        assert not any(do_the_chores(sqlite_world))

    clock.advance("10m")

    assert do_the_chores(sqlite_world) == [True, True]
    assert holding(sqlite_world, MARKER) == []
    sqlite_world.memory.forget(sqlite_world.memory.add(MARKER).id)
    assert [receipt.verified for receipt in sqlite_world.erasures.finish().items] == [True]


def test_a_long_text_among_many_leaves_nothing_in_split_or_overflow_pages(sqlite_world):
    sqlite_world.memory.import_(lines(sqlite_world, ({"text": f"filler {n} " * (n % 40 + 1)} for n in range(500))))
    memory = sqlite_world.memory.add(f"{MARKER} " * 4000)
    sqlite_world.memory.add(memory.text)

    assert sqlite_world.memory.forget(memory.id).verified
    assert holding(sqlite_world, MARKER) == []


def test_bytes_that_a_compaction_left_behind_are_noticed(sqlite_world, monkeypatch):
    memory = sqlite_world.memory.add(MARKER)
    monkeypatch.setattr(sqlite.Sqlite, "compact", lambda self: True)

    receipt = sqlite_world.memory.forget(memory.id)

    assert (receipt.verified, "still found" in receipt.detail) == (False, True)


def test_postings_that_were_left_behind_are_noticed(world, monkeypatch):
    memory = world.memory.add(MARKER)
    monkeypatch.setattr(Index, "remove", lambda self, tx, rows: None)

    receipt = world.memory.forget(memory.id)

    assert (receipt.verified, "search index" in receipt.detail) == (False, True)


def churn(path, seed, stop=None):
    """Rows that grow, move and are deleted, as a writer of ours would do it. Returns those that were deleted."""
    chance, deleted = random.Random(seed), []
    with closing(sqlite.Sqlite(path)) as backend:
        for _ in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()) if stop else range(40):
            with transaction(backend, write=True) as connection:
                run = connection.exec_driver_sql
                run("CREATE TABLE IF NOT EXISTS churn (word TEXT PRIMARY KEY, padding TEXT)")
                words = [(f"<{chance.getrandbits(64):016x}>", "x" * chance.randrange(300)) for _ in range(300)]
                run("INSERT INTO churn VALUES (?, ?)", words)
                doomed = f"%{chance.randrange(16):x}>"
                deleted += run("DELETE FROM churn WHERE word LIKE ? RETURNING word", (doomed,)).scalars()
    return set(deleted)


def words_in(world):
    files = [path for path in world.services.store.backend.files() if path.exists()]
    data = subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    return {word.decode() for word in re.findall(rb"<[0-9a-f]{16}>", data)}


def test_what_secure_delete_misses_is_zeroed_beside_a_writer_and_no_row_changes(sqlite_world):
    sqlite_world.memory.add("This makes the store.")
    store, stop = sqlite_world.services.store, threading.Event()
    deleted = churn(store.backend.path, seed=1)
    with store.backend.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert deleted & words_in(sqlite_world)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(churn, store.backend.path, 2, stop)
        try:
            assert all(store.compact() for _ in range(3))
        finally:
            stop.set()

    assert not deleted & words_in(sqlite_world)
    later = writer.result()
    assert store.compact()
    with store.read() as tx:
        assert tx.connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
        live = set(tx.connection.exec_driver_sql("SELECT word FROM churn").scalars())
    assert (words_in(sqlite_world), live & later) == (live, set())


def test_what_an_earlier_release_left_in_free_pages_goes_when_the_store_is_upgraded(sqlite_world):
    sqlite_world.memory.add("This makes the store.")
    sqlite_world.project.close()
    with closing(sqlite3.connect(sqlite_world.root / ".counterfoil" / "counterfoil.db")) as old:
        old.executescript(f"""
            PRAGMA secure_delete=OFF; PRAGMA user_version=0;
            CREATE TABLE old AS SELECT replace(hex(zeroblob(5000)), '00', '{MARKER}'); DROP TABLE old;
        """)
    assert MARKER.encode() in (sqlite_world.root / ".counterfoil" / "counterfoil.db").read_bytes()

    sqlite_world.restart()

    assert sqlite_world.memory.forget(sqlite_world.memory.add(MARKER).id).verified
    assert holding(sqlite_world, MARKER) == []


def test_every_connection_zeroes_what_it_frees_and_flushes_the_drives_cache(sqlite_world):
    sqlite_world.memory.add("This makes the store.")
    backend = sqlite_world.services.store.backend

    with backend.guest("queue") as (guest, _):
        for engine in (backend.engine, guest):
            with engine.connect() as connection:
                pragmas = ("secure_delete", "fullfsync", "checkpoint_fullfsync")
                assert [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in pragmas] == [1, 1, 1]

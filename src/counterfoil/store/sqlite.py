"""SQLite: one file in WAL mode, synced at every commit."""

import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, Table, create_engine, event
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import OperationalError

from counterfoil.kernel.clock import system_clock
from counterfoil.kernel.errors import Corrupt, Error, Unavailable
from counterfoil.store import sqlite_scrubber
from counterfoil.store.file_locks import FileMutex
from counterfoil.store.prepared_statements import cursor_of

BUSY_TIMEOUT_SECONDS = 60.0
READER_PATIENCE_SECONDS = 1.0
PAGE_BYTES = 2048
"""A commit adds a few hundred bytes to each of a dozen pages, and writes and syncs every one of them whole."""
VERSION = sqlite3.sqlite_version

_ERASURE_LOCK_TIMEOUT_SECONDS = 600.0
_ZEROED = 1
"""The `user_version` of a file in which `secure_delete` has zeroed every cell and page that was ever freed."""


class Sqlite:
    writers = 1

    def __init__(self, path: Path | None) -> None:
        """With no path, a database in memory."""
        self.path = path
        self.name = str(path)
        self._mutex = FileMutex(f"{path}-lock", BUSY_TIMEOUT_SECONDS, self._lock_failed) if path else nullcontext()
        self._turn = (
            FileMutex(f"{path}-erasing", _ERASURE_LOCK_TIMEOUT_SECONDS, self._lock_failed) if path else nullcontext()
        )
        # With isolation_level=None the driver begins nothing by itself, so `begin` decides what is locked and when.
        driver = {"isolation_level": None, "check_same_thread": False, "timeout": BUSY_TIMEOUT_SECONDS}
        pool: dict[str, Any] = {"pool_size": 8, "max_overflow": -1} if path else {"poolclass": StaticPool}
        url = URL.create("sqlite", database=str(path) if path else None)
        self.engine = create_engine(url, connect_args=driver, hide_parameters=True, **pool)
        event.listen(self.engine, "connect", _configure)

    def exists(self) -> bool:
        return self.path is None or self.path.exists()

    def adopt(self) -> None:
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        with self.writing(), self.engine.connect() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                    break
                except OperationalError as error:  # This pragma ignores the busy timeout.
                    if _code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)
            if connection.exec_driver_sql("PRAGMA user_version").scalar() != _ZEROED:
                if connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
                    connection.exec_driver_sql("VACUUM")  # An earlier release wrote it. This is part of its upgrade.
                connection.exec_driver_sql(f"PRAGMA user_version={_ZEROED}")

    def writing(self) -> AbstractContextManager[object]:
        # Most builds of SQLite can lose commits when one connection checkpoints while another writes. A checkpoint
        # runs inside a commit or a close, after SQLite has let go of its own write lock, so ours covers both.
        return self._mutex

    def begin(self, connection: Connection, *, write: bool) -> None:
        with cursor_of(connection) as cursor:
            cursor.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def exclude_migrators(self, connection: Connection) -> None:
        """A write transaction already excludes every other."""

    def now(self, connection: Connection) -> datetime:
        return system_clock()

    def insert(self, table: Table) -> Any:
        return insert(table)

    def limit_stalls(self, seconds: float) -> None:
        """Nothing can take a file lock from a live process."""

    def announce(self, connection: Connection) -> None:
        """Listeners see every commit."""

    @contextmanager
    def listening(self) -> Iterator[Callable[[], bool]]:
        seen: object = None

        def version() -> object:
            with suppress(sqlite3.Error):
                return cursor.execute("PRAGMA data_version").fetchall()
            return None

        def changed() -> bool:
            nonlocal seen
            before, seen = seen, version()
            return seen != before

        with self.engine.connect() as connection:
            cursor: Any = connection.connection.cursor()
            seen = version()
            yield changed

    @contextmanager
    def guest(self, name: str) -> Iterator[tuple[Engine, str | None]]:
        """Nothing tells a guest's reads from its writes, so it holds our write lock whenever it has a connection."""
        driver = {"isolation_level": "IMMEDIATE", "check_same_thread": False, "timeout": BUSY_TIMEOUT_SECONDS}
        engine = create_engine(self.engine.url, connect_args=driver, hide_parameters=True, max_overflow=-1)
        inside: set[int] = set()

        def check_out(_: object, record: Any, __: object) -> None:
            if (thread := threading.get_ident()) not in inside:  # A thread may take a second connection.
                held = record.info["held"] = ExitStack()
                held.enter_context(self.writing())
                inside.add(thread)
                held.callback(inside.discard, thread)

        event.listen(engine, "connect", _configure_guest)
        event.listen(engine, "checkout", check_out)
        for ending in ("checkin", "close"):
            event.listen(engine, ending, lambda _, record: record.info.pop("held", ExitStack()).close())
        try:
            yield engine, None
        finally:
            with self.writing():
                engine.dispose()

    def enter_gate(self, connection: Connection, *, alone: bool) -> None:
        """A write transaction already excludes every other."""

    def files(self) -> list[Path]:
        return [self.path.with_name(self.path.name + end) for end in ("", "-wal")] if self.path else []

    def erasing(self) -> AbstractContextManager[object]:
        return self._turn

    def compact(self) -> bool:
        if self.path is None:
            return True
        with self.engine.connect() as connection:
            pages, mapped = connection.exec_driver_sql("SELECT * FROM pragma_page_count, pragma_auto_vacuum").one()
        if mapped or pages >= sqlite_scrubber.MAX_PAGES // 2:  # Its pages cannot be told apart by their first byte.
            return self._rebuild()
        program = [sys.executable, "-I", "-S", sqlite_scrubber.__file__]
        arguments = [self.name, f"{self.name}-lock", str(READER_PATIENCE_SECONDS)]
        try:
            scrubbed = subprocess.run([*program, *arguments], capture_output=True, text=True, check=False)
        except OSError as error:
            raise self._unusable(str(error.strerror)) from None
        if scrubbed.returncode not in (0, sqlite_scrubber.BLOCKED_BY_A_READER):
            raise self._unusable(scrubbed.stderr.strip().rpartition("\n")[2] or "its compaction was stopped")
        return scrubbed.returncode == 0

    def explain(self, error: BaseException) -> Error | None:
        match _code(error):
            case sqlite3.SQLITE_FULL:
                hint = "Free some space, then try again. Everything that was accepted is still there."
                return Unavailable("disk_full", f"The disk that holds {self.name} is full.", hint)
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return self._busy()
            case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return self._unusable(str(error))
            case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
                hint = "Restore it from a backup, or move it aside to start afresh."
                return Corrupt("database_damaged", f"{self.name} is damaged, or is not a SQLite database.", hint)
        return None

    def close(self) -> None:
        with ExitStack() as stack:
            if self.exists():
                with suppress(Unavailable):
                    stack.enter_context(self.writing())
            self.engine.dispose()

    def _rebuild(self) -> bool:
        with self.writing(), self.engine.connect() as connection:
            # With a reader in the way, VACUUM would only add a copy of the whole database to the log.
            if not _log_emptied(connection):
                return False
            connection.exec_driver_sql("VACUUM")
            return _log_emptied(connection)

    def _lock_failed(self, error: OSError) -> Error:
        return self._busy() if isinstance(error, TimeoutError) else self._unusable(str(error.strerror))

    def _busy(self) -> Error:
        message = f"Another process has kept {self.name} locked for {BUSY_TIMEOUT_SECONDS:.0f} seconds."
        return Unavailable("database_busy", message, "Let it finish or stop it, then try again.")

    def _unusable(self, cause: str) -> Error:
        hint = "Check that the disk is not full and that this user may write there. Nothing accepted is lost."
        return Unavailable("storage_failed", f"{self.name} cannot be used: {cause}.", hint)


def has_wal_reset_bug(version: tuple[int, ...] = sqlite3.sqlite_version_info) -> bool:
    """Whether this SQLite needs the lock that `writing` takes. Two older series had the fix brought back."""
    return version < {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get((version[0], version[1]), (3, 51, 3))


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.text_factory = _text
    connection.execute(f"PRAGMA page_size={PAGE_BYTES}")  # It counts only while the file is empty.
    _configure_any(connection, synchronous="FULL")


def _configure_guest(connection: sqlite3.Connection, _: object) -> None:
    # A power cut may take back a guest's last commits, though never one of ours or anything before it.
    _configure_any(connection, synchronous="NORMAL")


def _configure_any(connection: sqlite3.Connection, *, synchronous: str) -> None:
    connection.execute(f"PRAGMA synchronous={synchronous}")
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")
    # On macOS, a plain fsync leaves the data in the drive's cache. Elsewhere these do nothing.
    connection.execute("PRAGMA fullfsync=ON")
    connection.execute("PRAGMA checkpoint_fullfsync=ON")


def _log_emptied(connection: Connection) -> bool:
    connection.exec_driver_sql(f"PRAGMA busy_timeout={READER_PATIENCE_SECONDS * 1000:.0f}")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={BUSY_TIMEOUT_SECONDS * 1000:.0f}")


def _text(stored: bytes) -> str:
    return stored.decode("utf-8", "replace")  # A damaged byte is then found, and placed, by a digest.


def _code(error: BaseException | None) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF

"""Zeroes the deleted bytes that `secure_delete` misses in a SQLite file, without keeping writers waiting.

When SQLite moves cells between b-tree pages, it may leave their old bytes in the gap between a page's cell pointers
and its cells. That gap means nothing to SQLite (sqlite.org/fileformat2.html#b_tree_pages), so zeroing it changes no
row, is invisible to readers, and is harmless if cut short.
The file is gone through in slices, and writers have a turn after each.

This is a program, run with the standard library alone. Closing any descriptor of a file drops every POSIX lock that
the process has on it, SQLite's included, so a process that uses the store must never open the file itself. It takes
its own locks, so it is still safe if its parent is killed.
"""

import fcntl
import os
import signal
import sqlite3
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

BLOCKED_BY_A_READER = 3
"""The exit status when the log could not be emptied."""
MAX_PAGES = 2**25
"""In a larger file, a page that begins with the number of another could be taken for a b-tree page."""

_SLICE_BYTES = 16 * 2**20
_LOCK_TIMEOUT_SECONDS = 60
_WRITERS_WAIT_MILLISECONDS = 100
_WRITERS_TURN_SECONDS = 0.02
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By a b-tree page's first byte. That of any other page is 0 or 1, or the S that begins the file."""
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_CELLS_AND_CONTENT_START = struct.Struct(">3xHH")


def main(database: str, lock: str, reader_timeout: str) -> int:
    with (
        Path(database).open("r+b", buffering=0) as file,  # It outlasts the connection, and so that one's locks.
        closing(sqlite3.connect(database, isolation_level=None)) as connection,
    ):
        log, changed = Path(f"{os.path.realpath(database)}-wal"), set[int]()
        connection.execute("PRAGMA fullfsync=ON")
        connection.execute(f"PRAGMA busy_timeout={_LOCK_TIMEOUT_SECONDS * 1000}")
        connection.execute("PRAGMA schema_version").fetchall()  # The first read opens the log, and may have to wait.
        connection.execute(f"PRAGMA busy_timeout={_WRITERS_WAIT_MILLISECONDS}")
        page_bytes = connection.execute("PRAGMA page_size").fetchall()[0][0]
        offset, give_up = 0, time.monotonic() + float(reader_timeout)
        while True:
            with _locked(lock):
                changed |= _offsets_in(log, page_bytes)  # A writer may swap a page with one that has been done.
                if _begin_with_an_empty_log(connection, log):
                    pages = range(offset, min(offset + _SLICE_BYTES, os.fstat(file.fileno()).st_size), page_bytes)
                    _zero_gaps(file.fileno(), [*pages, *(each for each in changed if each < offset)], page_bytes)
                    _expire_caches(connection)
                    offset, give_up, changed = offset + _SLICE_BYTES, time.monotonic() + float(reader_timeout), set()
                if (done := offset >= os.fstat(file.fileno()).st_size) or time.monotonic() > give_up:
                    connection.close()  # Which may checkpoint, and so needs the lock.
                    return 0 if done else BLOCKED_BY_A_READER
            time.sleep(_WRITERS_TURN_SECONDS)


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """The lock that every writer of ours holds."""
    with Path(path).open("rb") as lock:
        signal.alarm(_LOCK_TIMEOUT_SECONDS)
        fcntl.flock(lock, fcntl.LOCK_EX)
        signal.alarm(0)
        yield


def _begin_with_an_empty_log(connection: sqlite3.Connection, log: Path) -> bool:
    """With SQLite's own write lock and nothing to checkpoint, no program can change the file."""
    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
        return False
    connection.execute("BEGIN IMMEDIATE")
    if log.stat().st_size:  # A program that ignores our lock has written in between.
        connection.execute("ROLLBACK")
    return connection.in_transaction


def _offsets_in(log: Path, page_bytes: int) -> set[int]:
    """Where in the database the pages in its log belong."""
    with log.open("rb") as file:
        frames = range(_LOG_HEADER_BYTES, log.stat().st_size - page_bytes, _FRAME_HEADER_BYTES + page_bytes)
        numbers = {int.from_bytes(os.pread(file.fileno(), 4, frame)) for frame in frames}
    return {(number - 1) * page_bytes for number in numbers if number}


def _zero_gaps(descriptor: int, offsets: Iterable[int], page_bytes: int) -> None:
    for offset in offsets:
        page = os.pread(descriptor, page_bytes, offset)
        if page and (header := _HEADER_BYTES.get(page[0])):
            cells, content_start = _CELLS_AND_CONTENT_START.unpack_from(page)
            start, end = header + 2 * cells, content_start or 65536
            if start < end <= page_bytes and page[start:end] != (zeros := bytes(end - start)):
                os.pwrite(descriptor, zeros, offset + start)
    os.fsync(descriptor)


def _expire_caches(connection: sqlite3.Connection) -> None:
    """A commit makes every connection drop its cached pages, which it might otherwise write back as they were."""
    version = connection.execute("PRAGMA user_version").fetchall()[0][0]
    connection.execute(f"PRAGMA user_version={version}")
    connection.execute("COMMIT")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

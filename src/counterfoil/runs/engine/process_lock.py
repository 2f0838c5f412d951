"""A file lock that the operating system drops when its process dies. It tells whether an attempt can still be sent.

Drivers that overlap in a process share one locked file. A driver's token is the file's, with a number after it. One
that ends while a call of its own is unsettled leaves a marker, since the lock may outlast it.
"""

import fcntl
import itertools
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Row, select

from counterfoil.kernel.ids import new_id
from counterfoil.project.atomic_write import cannot_write
from counterfoil.project.folder import Folder
from counterfoil.runs.storage.tables import workers
from counterfoil.store.file_locks import try_lock
from counterfoil.store.transactions import Tx

KEEP_SECONDS = 30 * 24 * 3600
"""How long a dead process's file is kept. After that, only a person can say that its attempts are over."""


class ProcessLock:
    """Hands out holders, and keeps a file locked for as long as any of them lasts."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._counting = threading.Lock()
        self._file: _LockedFile | None = None

    def holder(self) -> "Holder":
        with self._counting:
            if self._file is None:
                sweep(self._folder)
            if self._file is None or not self._file.holders or self._file.pid != os.getpid():
                self._file = _LockedFile(self._folder)
            self._file.holders += 1
            return Holder(self._file, self._counting)


class _LockedFile:
    def __init__(self, folder: Folder) -> None:
        self.path = folder.make_data() / "holders" / new_id("hld")
        try:
            self.path.parent.mkdir(exist_ok=True)
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise cannot_write(self.path, error) from None
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        self.token = _token(self.path, self.descriptor)
        self.pid = os.getpid()
        self.numbers = itertools.count(1)
        self.holders = 0
        self.needed = False


class Holder:
    """Lasts until a driver, and every step that it started, has ended. Its `token` is the `holder` in the record."""

    def __init__(self, file: _LockedFile, counting: threading.Lock) -> None:
        self._file = file
        self._counting = counting
        self._number = next(file.numbers)
        self._users = 1
        self._lost_track = False
        self.token = f"{file.token}.{self._number}"
        self.needed = True
        """Whether anyone may ask about it once it has ended."""

    def retain(self) -> None:
        with self._counting:
            self._users += 1

    def lose_track(self) -> None:
        """A step may have left something running. Once this has ended, it is `elsewhere` until the process ends too."""
        self._lost_track = True

    def release(self) -> None:
        file = self._file
        with self._counting, suppress(OSError):  # With no marker it passes for alive, which is the safe mistake.
            self._users -= 1
            if self._users:
                return
            if self._lost_track:  # The file stays locked.
                _marker(file.path, f"{self._number}-untracked").touch()
                return
            file.holders -= 1
            file.needed |= self.needed
            if not file.holders:
                os.close(file.descriptor)
                if not file.needed:
                    file.path.unlink()
            elif self.needed:
                _marker(file.path, str(self._number)).touch()


def liveness(folder: Folder, token: str | None) -> Literal["alive", "gone", "elsewhere"]:
    """`elsewhere` means that this host cannot tell."""
    path, of_file, number = _parsed(folder, token or "")
    try:
        with path.open("rb") as file:
            if _token(path, file.fileno()) != of_file:
                return "elsewhere"
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        if _marker(path, f"{number}-untracked").exists():
            return "elsewhere"
        return "gone" if _marker(path, number).exists() else "alive"
    except OSError:
        return "elsewhere"
    return "gone"


def live_workers(tx: Tx, folder: Folder) -> list[Row[*tuple[Any, ...]]]:
    """Those that have been heard from within their lease, unless this host can tell that they have died since."""
    heard = tx.execute(select(workers).where(workers.c.expires_at > tx.now).order_by(workers.c.id))
    return [worker for worker in heard if liveness(folder, worker.holder) != "gone"]


def sweep(folder: Folder) -> None:
    """Remove the files of processes that ended long ago, and their markers."""
    for path in (folder.data / "holders").glob("hld_*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEEP_SECONDS and not _locked(path.with_suffix("")):
                path.unlink()


def _locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return not try_lock(file.fileno())
    return False


def _token(path: Path, descriptor: int) -> str:
    # A copy of the data folder on another machine has the file, unlocked, but with another inode and change time.
    status = os.fstat(descriptor)
    return f"{path.name}.{status.st_ino:x}.{status.st_ctime_ns:x}"


def _parsed(folder: Folder, token: str) -> tuple[Path, str, str]:
    """A token's file, that file's own token, and the holder's number."""
    fields = [re.sub(r"\W", "", each) for each in token.split(".")]
    return folder.data / "holders" / fields[0], ".".join(fields[:3]), "".join(fields[3:])


def _marker(path: Path, number: str) -> Path:
    return path.with_name(f"{path.name}.{number}")

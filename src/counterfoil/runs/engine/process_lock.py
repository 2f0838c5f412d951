"""A file lock that the operating system drops when its process dies. It tells whether an attempt can still be sent."""

import fcntl
import os
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Row, select

from counterfoil.kernel.ids import new_id
from counterfoil.project.atomic_write import cannot_write
from counterfoil.project.folder import Folder
from counterfoil.runs.storage.tables import workers
from counterfoil.store.transactions import Tx


class ProcessLock:
    """Held until a driver, and every thread that it started, has ended. Its `token` is the `holder` in the record."""

    def __init__(self, folder: Folder) -> None:
        self._path = folder.make_data() / "holders" / new_id("hld")
        try:
            self._path.parent.mkdir(exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError as error:
            raise cannot_write(self._path, error) from None
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.token = _token(self._path, self._descriptor)
        self._users = 1
        self._counting = threading.Lock()

    def retain(self) -> None:
        with self._counting:
            self._users += 1

    def release(self) -> None:
        with self._counting:
            self._users -= 1
            if not self._users:
                os.close(self._descriptor)


def liveness(folder: Folder, token: str | None) -> Literal["alive", "gone", "elsewhere"]:
    """`elsewhere` means that this host cannot tell."""
    path = _path_of(folder, token or "")
    try:
        with path.open("rb") as file:
            if _token(path, file.fileno()) != token:
                return "elsewhere"
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return "alive"
    except OSError:
        return "elsewhere"
    return "gone"


def live_workers(tx: Tx, folder: Folder) -> list[Row[*tuple[Any, ...]]]:
    """Those that have been heard from within their lease, unless this host can tell that they have died since."""
    heard = tx.execute(select(workers).where(workers.c.expires_at > tx.now).order_by(workers.c.id))
    return [worker for worker in heard if liveness(folder, worker.holder) != "gone"]


def forget(folder: Folder, token: str) -> None:
    """Remove a holder's file, once nobody can need to ask about it."""
    with suppress(OSError):
        _path_of(folder, token).unlink()


def _token(path: Path, descriptor: int) -> str:
    # A copy of the data folder on another machine has the file, unlocked, but with another inode and change time.
    status = os.fstat(descriptor)
    return f"{path.name}.{status.st_ino:x}.{status.st_ctime_ns:x}"


def _path_of(folder: Folder, token: str) -> Path:
    return folder.data / "holders" / re.sub(r"\W.*", "", token, flags=re.DOTALL)

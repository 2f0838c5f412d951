"""Locks that the operating system releases when their holder dies, however it dies."""

import fcntl
import os
import threading
import time
from collections.abc import Callable


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class FileMutex:
    """Excludes other threads and other processes, for a `with` block."""

    def __init__(self, path: str, timeout: float, explain: Callable[[OSError], Exception]) -> None:
        """What `explain` returns is raised. It is given a `TimeoutError` after `timeout` seconds of waiting."""
        self._path = path
        self._timeout = timeout
        self._explain = explain
        self._threads = threading.Lock()

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._timeout
        if not self._threads.acquire(timeout=self._timeout):
            raise self._explain(TimeoutError())
        try:
            self._descriptor = _locked(self._path, deadline)
        except BaseException as error:
            self._threads.release()
            if isinstance(error, OSError):
                raise self._explain(error) from None
            raise

    def __exit__(self, *_: object) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
        finally:
            self._threads.release()


def _locked(path: str, deadline: float) -> int:
    # Opened each time, since a descriptor kept open would be shared with any child that a host forks.
    descriptor, pause = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), 0.0002
    try:
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(pause)
            pause = min(pause * 2, 0.005)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor

"""A pool of daemon threads. Unlike the standard one, it lets the process exit while a function hangs."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakSet

IDLE_SECONDS = 5.0

T = TypeVar("T")


class ThreadPool:
    """Threads are started as they are needed, up to `limit` if there is one, and end when they have been idle."""

    def __init__(self, name: str, limit: int | None = None) -> None:
        self._name = f"counterfoil-{name}"
        self._limit = limit
        self._reset()
        _pools.add(self)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        return self.fulfil(Future(), function)

    def fulfil(self, future: Future[T], function: Callable[[], T]) -> Future[T]:
        """`submit`, for a future that the caller has made."""
        with self._lock:
            self._jobs.append((future, function))
            if self._idle:
                self._idle.pop().release()
            elif self._limit is None or self._threads < self._limit:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
        return future

    def is_current(self) -> bool:
        """Whether the calling thread is one of this pool's."""
        return threading.current_thread().name == self._name

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._idle: list[threading.Lock] = []
        """What each idle thread sleeps on. The last to fall idle is woken first, so that spare ones time out."""
        self._threads = 0

    def _serve(self) -> None:
        woken = threading.Lock()
        woken.acquire()
        while True:
            with self._lock:
                job = self._jobs.popleft() if self._jobs else None
                if job is None:
                    self._idle.append(woken)
            if job:
                _run(*job)
                del job
            elif not woken.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if not woken.acquire(blocking=False):
                        self._idle.remove(woken)
                        self._threads -= 1
                        return


def _run(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


def _reset_after_fork() -> None:
    for pool in _pools:
        pool._reset()


_pools: WeakSet[ThreadPool] = WeakSet()
os.register_at_fork(after_in_child=_reset_after_fork)

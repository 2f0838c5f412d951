"""Commits short transactions for callers that must not block. On SQLite, those that come together share one sync."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy.exc import DBAPIError

from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Error
from counterfoil.kernel.threads import ThreadPool
from counterfoil.store.transactions import Store, Tx

LONGEST_BATCH_SECONDS = 0.02
"""A batch takes on no more work after this long, since other processes are waiting for the lock."""

T = TypeVar("T")


@dataclass
class _Job:
    work: Callable[[Tx], Any]
    caller: Caller | None
    future: Future[Any] = field(default_factory=Future)
    result: Any = None
    error: BaseException | None = None


class Committer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads = ThreadPool("commit", store.backend.writers)
        self._jobs: deque[_Job] = deque()
        self._taking = threading.Lock()

    def submit(self, work: Callable[[Tx], T], caller: Caller | None = None, *, urgent: bool = False) -> Future[T]:
        """The future has the result once it is durable. If `work` raises, only its own changes are rolled back.

        What is `urgent` goes ahead of all that is waiting.
        """
        job = _Job(work, caller)
        job.future.set_running_or_notify_cancel()
        (self._jobs.appendleft if urgent else self._jobs.append)(job)
        self._threads.submit(self._commit_next)
        return job.future

    def _commit_next(self) -> None:
        if (first := self._take()) is None:
            return  # An earlier batch has taken it.
        batch = [first]
        try:
            with self._store.write(first.caller) as tx:
                full_at = time.monotonic() + LONGEST_BATCH_SECONDS
                first.result = first.work(tx)
                tx.finish_own_writes()
                # Where writers do not exclude each other, the database shares syncs itself, and a batch would take
                # row locks in no fixed order.
                while tx.is_exclusive and time.monotonic() < full_at and (job := self._take()):
                    batch.append(job)
                    _join(tx, job)
        except BaseException as error:
            for job in batch:
                job.error = copy(error) if isinstance(error, Error) and job is not first else error
        for job in batch:
            job.future.set_exception(job.error) if job.error else job.future.set_result(job.result)

    def _take(self) -> _Job | None:
        with self._taking:
            return self._jobs.popleft() if self._jobs else None


def _join(tx: Tx, job: _Job) -> None:
    try:
        with tx.savepoint(job.caller) as own:
            job.result = job.work(own)
    except DBAPIError:
        raise  # The database may have rolled everything back.
    except BaseException as error:
        job.error = error

"""Enqueues due runs and reclaims those of dead workers. It is stateless: what a round misses, the next finds."""

import threading
import time
from datetime import timedelta

from sqlalchemy import bindparam, select

from counterfoil.observability import logs
from counterfoil.runs.engine.lease import may_take
from counterfoil.runs.engine.process_lock import live_workers
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.storage.tables import runs
from counterfoil.workers.executor import Executor
from counterfoil.workers.queue import Queue

ROUND_SECONDS = 1.0
QUIET_ROUND_SECONDS = 3.0
BUSY_SECONDS = 0.03
RESPITE_SECONDS = 3.0
BATCH = 200


class Enqueuer:
    def __init__(self, runtime: Runtime, queue: Queue, executor: Executor, lease: timedelta) -> None:
        self._runtime = runtime
        self._queue = queue
        self._executor = executor
        self._lease = lease
        self._quiet = False
        """At the last poll, no run was executing or would be due within a lease."""
        # A running run is due when its lease ends, or sooner if its process is seen to have died.
        self._due = (
            select(runs.c.id, runs.c.owner, runs.c.priority, runs.c.state, runs.c.due_at, runs.c.holder)
            .where(runs.c.due_at <= bindparam("horizon"), ~queue.holds(runs.c.id))
            .order_by(runs.c.priority.desc(), runs.c.due_at, runs.c.id)
        )

    def run(self, stop: threading.Event) -> None:
        """Make a round every second, or less often while it is quiet, and look again whenever a run is announced."""
        while not stop.is_set():
            try:
                self._follow(stop)
            except Exception as error:
                logs.failure("queue.failed", error)
                self._wait_out_outage(stop)

    def _follow(self, stop: threading.Event) -> None:
        last_round = not_before = float("-inf")
        notified, announced = False, threading.Event()
        with self._runtime.watcher.listening(announced.set):
            while not stop.is_set():
                began = time.monotonic()
                round_due = began >= last_round + (QUIET_ROUND_SECONDS if self._quiet else ROUND_SECONDS)
                if round_due or (notified and began >= not_before):
                    more = self._enqueue_due(reap=round_due)
                    # With a long backlog each look is slow, and must not take the worker's time from its runs.
                    not_before = began + (time.monotonic() - began) * (1 if more else 5)
                    last_round = began if round_due else last_round
                    if notified:  # It may have been offered already, by a worker with no free slot.
                        self._queue.wake()
                    notified = more
                if self._executor.freed_a_slot():
                    self._quiet = False
                    self._queue.wake()
                next_second = ROUND_SECONDS - (time.monotonic() - last_round) % ROUND_SECONDS
                if announced.wait(BUSY_SECONDS if notified or self._executor.busy() else next_second):
                    announced.clear()
                    notified = True

    def _enqueue_due(self, *, reap: bool) -> bool:
        """Offer a batch of due runs, and with `reap`, take back what dead workers had. True means: look again."""
        folder, due = self._runtime.folder, []
        with self._runtime.store.read() as tx:
            claimants = self._queue.claimants(tx) if reap else set()
            if dead := claimants - {self._executor.worker}:
                dead -= {worker.id for worker in live_workers(tx, folder)}
            self._quiet = (reap or self._quiet) and not claimants
            with tx.execute(self._due, {"horizon": tx.now + self._lease}) as rows:
                for row in rows:
                    self._quiet = False
                    if self._executor.wants(row.id) and may_take(tx, folder, row):
                        due.append(row)
                    if len(due) == BATCH:
                        break
        if dead:
            logs.info("worker.lost", workers=sorted(dead), runs=self._queue.reclaim(dead))
        raced = bool(due) and not self._queue.offer(due)
        if due or dead:
            self._queue.wake()
        return raced or len(due) == BATCH

    def _wait_out_outage(self, stop: threading.Event) -> None:
        """Wait for the database, and then a little longer: leases lapse in an outage, though nobody has died."""
        while not stop.wait(ROUND_SECONDS / 2):
            try:
                with self._runtime.store.read():
                    break
            except Exception:
                continue
        stop.wait(min(RESPITE_SECONDS, self._lease.total_seconds()))

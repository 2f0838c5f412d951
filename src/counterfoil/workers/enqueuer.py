"""Enqueues due runs and reclaims those of dead workers. It is stateless: what a round misses, the next finds."""

import threading
import time
from datetime import timedelta
from typing import Any

from sqlalchemy import Integer, bindparam, select

from counterfoil.observability import logs
from counterfoil.runs.engine.lease import may_take
from counterfoil.runs.engine.process_lock import live_workers
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.store.prepared_statements import Prepared
from counterfoil.store.transactions import Tx
from counterfoil.workers.executor import Executor
from counterfoil.workers.queue import Queue

ROUND_SECONDS = 1.0
QUIET_ROUND_SECONDS = 3.0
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
        unoffered = select(runs.c.id, runs.c.owner, runs.c.priority, runs.c.state, runs.c.due_at, runs.c.holder).where(
            runs.c.due_at <= bindparam("until"), ~queue.holds(runs.c.id)
        )
        in_order = unoffered.order_by(runs.c.priority.desc(), runs.c.due_at, runs.c.id)
        self._due = Prepared(in_order.limit(bindparam("most", type_=Integer)))
        later = unoffered.where(runs.c.due_at > bindparam("now"))
        self._due_soon = Prepared(later.limit(1))
        self._leased = Prepared(later.where(runs.c.state == State.RUNNING.value))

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
                    not_before = began + (time.monotonic() - began) * (1 if more else 10)
                    last_round = began if round_due else last_round
                    if notified:  # It may have been offered already, by a worker with no free slot.
                        self._queue.wake()
                    notified = more
                next_second = ROUND_SECONDS - (time.monotonic() - last_round) % ROUND_SECONDS
                if notified:
                    stop.wait(min(not_before - time.monotonic(), next_second))
                elif notified := announced.wait(next_second):
                    announced.clear()

    def _enqueue_due(self, *, reap: bool) -> bool:
        """Offer a batch of due runs, and with `reap`, take back what dead workers had. True means: look again."""
        dead = set[str]()
        with self._runtime.store.read() as tx:
            rows = tx.run(self._due, {"until": tx.now, "most": BATCH + self._executor.postponed()})
            if reap:
                claimants, soon = self._queue.claimants(tx), {"now": tx.now, "until": tx.now + self._lease}
                if dead := claimants - {self._executor.worker}:
                    dead -= {worker.id for worker in live_workers(tx, self._runtime.folder)}
                self._quiet = not (claimants or tx.run(self._due_soon, soon))
                rows = [*([] if self._quiet else self._orphans(tx, soon)), *rows]
        self._quiet &= not rows
        due = [row for row in rows if self._executor.wants(row.id)][:BATCH]
        if dead:
            logs.info("worker.lost", workers=sorted(dead), runs=self._queue.reclaim(dead))
        raced = bool(due) and not self._queue.offer(due)
        if due or dead:
            self._queue.wake()
        return raced or len(due) == BATCH

    def _orphans(self, tx: Tx, soon: dict[str, Any]) -> list[Any]:
        """Runs whose lease has not ended, but whose process is seen to have died."""
        return [row for row in tx.run(self._leased, soon) if may_take(tx, self._runtime.folder, row)]

    def _wait_out_outage(self, stop: threading.Event) -> None:
        """Wait for the database, and then a little longer: leases lapse in an outage, though nobody has died."""
        while not stop.wait(ROUND_SECONDS / 2):
            try:
                with self._runtime.store.read():
                    break
            except Exception:
                continue
        stop.wait(min(RESPITE_SECONDS, self._lease.total_seconds()))

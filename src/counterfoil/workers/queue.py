"""The queue of run ids, kept by DBOS in the store's own database."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Engine, Row, Text, column, event, exists, select, table

from counterfoil.kernel.errors import Conflict, Invalid, missing_extra
from counterfoil.runs.contract.runs import MAX_PRIORITY
from counterfoil.store.backend import explained
from counterfoil.store.prepared_statements import Prepared
from counterfoil.store.transactions import Store, Tx

try:
    from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowSerializationFormat, error
except ImportError:
    raise missing_extra("workers", "A worker") from None

# Rows in users' databases name these. DBOS strands whatever was enqueued under other values.
_APPLICATION = "counterfoil"
_WORKFLOW = "drive"
_VERSION = "1"

_FINISHED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_BATCH = 500
_POLL_SECONDS = 3.0  # Only for what another worker offers unannounced. Anything else comes with a `wake`.
_REFILL_SECONDS = 0.1  # A poll costs more than a commit, so with many slots each poll fills several.
_THREADS = 2  # They only record that a workflow has ended.
_PROCESS_LOCK = threading.Lock()  # DBOS keeps its state in module globals.


@dataclass(frozen=True)
class WorkerKind:
    """Workers of one kind share a queue.

    DBOS keeps limits for a queue and not for a process, and lets no process pass over what it cannot serve. So a
    run is offered to every kind of worker, and its lease decides which one drives it.
    """

    slots: int
    per_owner: int
    tools: str
    """A digest of the versions of the tools that it started with."""

    @property
    def queue(self) -> str:
        return f"runs-{self.slots}-{self.per_owner}-{self.tools}"


class Queue:
    def __init__(self, kind: WorkerKind, engine: Engine, schema: str | None) -> None:
        self._kind = kind
        self._engine = engine
        self._refill_due = False
        self._refill_seconds = _REFILL_SECONDS * min(kind.per_owner / 32, 1)
        self._client = DBOSClient(
            system_database_engine=engine,
            dbos_system_schema=schema,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            lazy=True,
        )
        columns = (column(name, Text) for name in ("queue_name", "deduplication_id", "status", "executor_id"))
        self._workflows = table("workflow_status", *columns, schema=schema)
        workflows = self._workflows.c
        self._claimants = Prepared(select(workflows.executor_id).distinct().where(workflows.status == "PENDING"))

    def declare(self) -> None:
        """Each owner's runs are a partition, and DBOS gives a free slot to a partition chosen at random."""
        kind = self._kind
        DBOS.register_queue(
            kind.queue,
            worker_concurrency=kind.slots,
            partition_worker_concurrency=kind.per_owner,
            polling_interval_sec=_POLL_SECONDS,
            on_conflict="never_update",
        )

    def holds(self, run: ColumnElement[str]) -> ColumnElement[bool]:
        """Whether a run is waiting here, or has been handed to a worker that has not finished with it."""
        workflows = self._workflows.c
        return exists().where(workflows.queue_name == self._kind.queue, workflows.deduplication_id == run)

    def offer(self, runs: Sequence[Row[*tuple[Any, ...]]]) -> bool:
        """Add runs in one transaction, since on SQLite each waits its turn behind every driver.

        Returns `False`, and adds none, if another worker has just added one of them.
        """
        try:
            with self._engine.begin() as connection:
                for run in runs:
                    options: EnqueueOptions = {
                        "workflow_name": _WORKFLOW,
                        "app_version": _VERSION,
                        "queue_name": self._kind.queue,
                        "deduplication_id": run.id,
                        "queue_partition_key": run.owner,
                        "priority": 1 + MAX_PRIORITY - run.priority,  # DBOS takes the lowest first.
                        "serialization_type": WorkflowSerializationFormat.PORTABLE,
                    }
                    self._client.enqueue_in_transaction(connection, options, run.id)
        except error.DBOSQueueDeduplicatedError:
            return False
        return True

    def wake(self) -> None:
        DBOS.wake_queue(self._kind.queue)

    def refill(self, _: object) -> None:
        """Fill the slot of a workflow whose task is done. It is called on DBOS's loop."""

        def wake() -> None:
            self._refill_due = False
            with suppress(error.DBOSException):  # It is being shut down.
                self.wake()

        if not self._refill_due:
            self._refill_due = True
            asyncio.get_running_loop().call_later(self._refill_seconds, wake)

    def claimants(self, tx: Tx) -> set[str]:
        """The workers, alive or not, that have been handed a run and have not finished with it."""
        return {row.executor_id for row in tx.run(self._claimants, {})}

    def reclaim(self, workers: Collection[str]) -> int:
        """Put back what was handed to these workers."""
        return len(DBOS.recover_workflows(list(workers)))

    def tidy(self, queues_in_use: Callable[[], Collection[str]]) -> bool:
        """Forget finished workflows, and the queues of kinds that are gone. Returns whether there may be more."""
        self.declare()  # In case this worker was away for long enough to be taken for gone.
        # A worker writes its heartbeat before it declares its queue, so the queues are listed first.
        for name in {queue.name for queue in DBOS.list_queues()} - set(queues_in_use()):
            if self._delete_workflows(queue_name=name):
                return True
            DBOS.delete_queue(name)
        return self._delete_workflows(status=_FINISHED)

    def _delete_workflows(self, *, queue_name: str | None = None, status: list[str] | None = None) -> bool:
        found = DBOS.list_workflows(
            queue_name=queue_name, status=status, limit=_BATCH, load_input=False, load_output=False
        )
        if found:
            DBOS.delete_workflows([workflow.workflow_id for workflow in found])
        return len(found) == _BATCH


@contextmanager
def launched(store: Store, worker: str, kind: WorkerKind, take: Callable[[str], Future[None]]) -> Iterator[Queue]:
    """Call `take` with each run that this worker is handed. Its future holds a slot, and must not fail.

    With no loop running on this thread, DBOS starts one of its own. On the engine's, it would replace the executor.
    """
    if os.environ.get("DBOS__CLOUD") == "true":
        message = "DBOS__CLOUD is set, which would make DBOS use another database and report to its cloud."
        raise Invalid("dbos_cloud", message, "Unset it.")
    if not _PROCESS_LOCK.acquire(blocking=False):
        raise Conflict("worker_running", "This process already has a worker.", "Start another in a process of its own.")
    try:
        with store.backend.guest("queue") as (engine, schema):
            DBOS(
                config={
                    "name": _APPLICATION,
                    "application_version": _VERSION,
                    "executor_id": worker,
                    "system_database_engine": engine,
                    "system_database_url": f"{engine.dialect.name}:///unused",  # It tells the dialect by this.
                    "dbos_system_schema": schema,
                    "serializer": DBOSPortableJSONSerializer(),
                    "use_listen_notify": False,
                    "scheduler_polling_interval_sec": 3600,  # It has no schedules of ours to find.
                    "max_executor_threads": _THREADS,
                    "enable_otlp": False,
                    "log_level": "WARNING",
                }
            )
            try:
                queue = Queue(kind, engine, schema)

                @DBOS.workflow(name=_WORKFLOW, serialization_type=WorkflowSerializationFormat.PORTABLE)
                async def drive(run: str) -> None:
                    if task := asyncio.current_task():  # DBOS counts the slot as taken until this is done.
                        task.add_done_callback(queue.refill)
                    await asyncio.wrap_future(take(run))

                DBOS.listen_queues([kind.queue])
                with explained(store.backend):
                    DBOS.launch()
                    queue.declare()
                yield queue
            finally:
                logging.getLogger("dbos").addFilter(_is_no_cancellation)
                DBOS.destroy(destroy_registry=True)
                event.listen(engine, "do_connect", _refuse)
    finally:
        _PROCESS_LOCK.release()


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    # DBOS warns of each workflow that it drops when it stops. None holds a run by then, and a worker reclaims it.
    return not str(record.msg).startswith("Asyncio task cancelled")


def _refuse(*_: object) -> None:
    # A thread of DBOS's would otherwise wait for ever for a database that is down, and keep the process from ending.
    raise RuntimeError("The worker has stopped.")

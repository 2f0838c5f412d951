"""A worker's lifecycle: register, execute runs and chores, and shut down gracefully."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from counterfoil.kernel.digests import digest
from counterfoil.observability import logs
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.workers import heartbeat
from counterfoil.workers.chores import Chore, repeat
from counterfoil.workers.enqueuer import Enqueuer
from counterfoil.workers.executor import Executor
from counterfoil.workers.queue import WorkerKind, launched

TIDY_SECONDS = 60.0
LAST_COMMIT_SECONDS = 5.0
SHORTEST_STALL_SECONDS = 4.0


@dataclass(frozen=True)
class Worker:
    id: str
    executor: Executor

    def hurry(self) -> None:
        """Abandon the steps in progress now, with no grace period."""
        self.executor.shutdown.issue(0)


@contextmanager
def working(runtime: Runtime, chores: Sequence[Chore] = (), *, concurrency: int | None = None) -> Iterator[Worker]:
    """Take runs and do `chores` on other threads, until the block ends.

    Leaving it waits for the steps under way, for the grace period at most, and hands their runs back to the queue.
    """
    settings = runtime.folder.settings().workers
    slots = concurrency or settings.concurrency
    tools = digest(*(version.encode() for version in heartbeat.tool_versions(runtime)))[-12:]
    kind = WorkerKind(slots, min(settings.max_per_owner or slots, slots), tools)
    runtime.store.backend.limit_stalls(max(settings.lease.total_seconds(), SHORTEST_STALL_SECONDS))
    with runtime.store.read() as tx:
        heartbeat.require_trusted_key(tx, runtime.keys)
    own_heartbeat = heartbeat.Heartbeat(runtime, kind.queue)
    executor = Executor(runtime, own_heartbeat.id)
    renew = partial(own_heartbeat.renew, settings.lease)

    with ExitStack() as stack:
        stack.callback(_log_failure, own_heartbeat.end)
        renew()
        stack.enter_context(_threads([partial(_beat, renew, settings.lease.total_seconds() / 3)]))
        queue = stack.enter_context(launched(runtime.store, own_heartbeat.id, kind, executor.take))

        def tidy() -> bool:
            executor.forget_pauses()
            return queue.tidy(partial(heartbeat.queues_in_use, runtime))

        jobs = [partial(repeat, chore) for chore in (Chore("tidy", TIDY_SECONDS, tidy), *chores)]
        with _threads([Enqueuer(runtime, queue, executor, settings.lease).run, *jobs]) as stop:
            logs.info("worker.started", worker=own_heartbeat.id, concurrency=slots, store=runtime.store.backend.name)
            try:
                yield Worker(own_heartbeat.id, executor)
            finally:
                grace = settings.grace.total_seconds()
                logs.info("worker.stopping", worker=own_heartbeat.id, grace=grace)
                executor.shutdown.issue(grace)
                stop.set()
                own_heartbeat.leaving = True
                _log_failure(renew)
                executor.wait_until_idle(grace + LAST_COMMIT_SECONDS)
    logs.info("worker.stopped", worker=own_heartbeat.id)


def _beat(renew: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    pause = seconds
    while not stop.wait(pause):
        pause = seconds if _log_failure(renew) else min(seconds, 0.5)


def _log_failure(work: Callable[[], None]) -> bool:
    try:
        work()
    except Exception as error:
        logs.failure("roster.failed", error)
        return False
    return True


@contextmanager
def _threads(jobs: Sequence[Callable[[threading.Event], None]]) -> Iterator[threading.Event]:
    """Run each job until the event is set. One that does not stop soon is left to die with the process."""
    stop = threading.Event()
    threads = [threading.Thread(target=job, args=(stop,), name="counterfoil-worker", daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield stop
    finally:
        stop.set()
        for thread in threads:
            thread.join(LAST_COMMIT_SECONDS)

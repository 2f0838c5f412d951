"""The event loop on which async tools and MCP clients run. It is not the engine's, so a tool cannot block that."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from counterfoil.kernel.event_loop import Job, LoopThread

T = TypeVar("T")

_threads: ContextVar[set[Future[Any]] | None] = ContextVar("threads", default=None)


class _Executor(ThreadPoolExecutor):
    """Notes which call each `asyncio.to_thread` belongs to, since cancelling the call does not stop that thread."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        job = super().submit(function, *args, **kwargs)
        if (jobs := _threads.get()) is not None:
            jobs.add(job)
            job.add_done_callback(jobs.discard)
        return job


loop = LoopThread("async", partial(_Executor, 256, "counterfoil-async")).get
"""One for the process, so that a client which a tool keeps between calls stays on the loop that made it."""


async def with_its_threads(work: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine. If it fails or is cancelled, this raises only once the threads that it used have ended."""
    _threads.set(jobs := set[Future[Any]]())
    try:
        return await work
    except (Exception, asyncio.CancelledError):
        await asyncio.gather(*map(asyncio.wrap_future, jobs.copy()), return_exceptions=True)
        raise


def run(work: Coroutine[Any, Any, T], stop: threading.Event | None = None) -> T:
    """Block on a coroutine. Setting `stop` cancels it, but this raises only once it and its threads have ended."""
    return Job(loop(), with_its_threads(work), copy_context()).result_unless(stop)


def result_of(returned: object, stop: threading.Event) -> Any:
    """What a function gave, whether it is `def` or `async def`."""
    return run(returned, stop) if inspect.iscoroutine(returned) else returned

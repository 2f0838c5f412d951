"""The event loop on which async tools and MCP clients run. It is not the engine's, so a tool cannot block that.

In a project that was opened with `open_async`, Python tools' own coroutines go on from here to the application's loop.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from counterfoil.kernel.event_loop import Job, LoopThread, Wakeup
from counterfoil.tools.interface import ToolContext, ToolError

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


async def in_application(work: Coroutine[Any, Any, T], ctx: ToolContext) -> T:
    """Await a Python tool's coroutine on the application's loop, if it gave one. A cancel waits for it to end."""
    if ctx.host.loop is None:
        return await work
    try:
        job = Job(ctx.host.loop, work, copy_context())
    except RuntimeError:
        work.close()
        raise ToolError("The call did not run, because the application's event loop has been closed.") from None
    ended = Wakeup()
    job.add_done_callback(lambda _: ended.set())
    while not job.done():  # Unlike `wrap_future`, this keeps the cause of a TimeoutError.
        try:
            await ended.wait()
        except asyncio.CancelledError:
            job.stop()
    return job.result()


def result_of(returned: object, ctx: ToolContext) -> Any:
    """What a Python tool's function gave, whether it is `def` or `async def`."""
    return run(in_application(returned, ctx), ctx.stop) if inspect.iscoroutine(returned) else returned


def cut_short(error: BaseException | None) -> bool:
    """Whether something was cancelled on the way to this error, as by `asyncio.timeout` or a task group."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, asyncio.CancelledError | CancelledError | BaseExceptionGroup):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False

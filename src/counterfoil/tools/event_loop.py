"""The one event loop, on which async tools and MCP clients run while the rest of the runtime stays synchronous."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.05
_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_jobs: ContextVar[set[Future[Any]] | None] = ContextVar("jobs", default=None)


class _Executor(ThreadPoolExecutor):
    """Notes which call each `asyncio.to_thread` belongs to, since cancelling the call does not stop that thread."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        job = super().submit(function, *args, **kwargs)
        if (jobs := _jobs.get()) is not None:
            jobs.add(job)
            job.add_done_callback(jobs.discard)
        return job


def loop() -> asyncio.AbstractEventLoop:
    """One for the process, so that a client which a tool keeps between calls stays on the loop that made it."""
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            _loop.set_default_executor(_Executor(max_workers=256, thread_name_prefix="counterfoil-async"))
            threading.Thread(target=_loop.run_forever, name="counterfoil-async", daemon=True).start()
        return _loop


def _forget_loop() -> None:
    """A forked child has no thread to run its parent's loop."""
    global _loop, _starting
    _loop, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_loop)


def run(work: Coroutine[Any, Any, T], stop: threading.Event | None = None) -> T:
    """Wait for a coroutine. Setting `stop` cancels it, but this raises only once it and its threads have ended."""
    outcome: Future[T] = Future()
    jobs: set[Future[Any]] = set()

    async def guarded() -> None:
        _jobs.set(jobs)
        try:
            outcome.set_result(await work)
        except asyncio.CancelledError:
            outcome.set_exception(CancelledError("it was cancelled"))
        except BaseException as error:  # A SystemExit that reached the loop would end it for every other tool.
            outcome.set_exception(error)

    task = asyncio.run_coroutine_threadsafe(guarded(), loop())
    while not wait([outcome], _POLL_SECONDS).done:
        if stop is not None and stop.is_set():
            task.cancel()
    if outcome.exception():
        wait(jobs.copy())
    return outcome.result()

"""Event loops on threads of their own, and the ways in which threads and coroutines wait for each other.

Only the runtime's own code runs on `ENGINE`, and none of it blocks, so no tool or observer can hold up another run.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from counterfoil.kernel.threads import ThreadPool

T = TypeVar("T")

_POLL_SECONDS = 0.05


class LoopThread:
    """One event loop for the process, started on first use."""

    _loop: asyncio.AbstractEventLoop | None

    def __init__(self, name: str, executor: Callable[[], ThreadPoolExecutor]) -> None:
        self._name = f"counterfoil-{name}"
        self._executor = executor
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def get(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._loop.set_default_executor(self._executor())
                threading.Thread(target=self._loop.run_forever, name=self._name, daemon=True).start()
            return self._loop

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._loop = None


ENGINE = LoopThread("engine", partial(ThreadPoolExecutor, 8, "counterfoil-engine"))
_BLOCKING = ThreadPool("blocking", 8)


class Job(Future[T]):
    """A coroutine on some loop, which any thread may wait for. It is done only once the coroutine has ended."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # So that to give up waiting for it does not cancel it.
        self._loop = loop
        self._work = work
        _call_in(loop, partial(self._start, context))

    def stop(self) -> None:
        """Cancel the coroutine, from any thread."""
        with suppress(RuntimeError):  # Its loop has been closed.
            self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    def result_unless(self, stop: threading.Event | None) -> T:
        """Block until it has ended. Setting `stop` cancels it."""
        while stop and not wait([self], _POLL_SECONDS).done:
            if stop.is_set():
                self.stop()
                break
        return self.result()

    def _start(self, context: Context | None) -> None:
        self._task = self._loop.create_task(self._run(), context=context)
        self._task.add_done_callback(self._cancelled)
        _tasks.add(self._task)

    async def _run(self) -> None:
        try:
            self.set_result(await self._work)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # A SystemExit that reached the loop would end it for everyone.
            self.set_exception(error)

    def _cancelled(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if not self.done():
            self._work.close()
            self.set_exception(CancelledError("it was cancelled"))


_tasks: set[asyncio.Task[None]] = set()
"""A loop refers to its tasks only weakly."""


class Wakeup:
    """Wakes one coroutine, from any thread. If that is not waiting, its next wait returns at once."""

    def __init__(self) -> None:
        self._set = False
        self._sleeper: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._set = True
        if sleeper := self._sleeper:
            with suppress(RuntimeError):
                _call_in(sleeper.get_loop(), partial(_resolve, sleeper))

    async def wait(self, seconds: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        sleeper = self._sleeper = loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, _resolve, sleeper)
        try:
            if not self._set:
                await sleeper
        finally:
            self._sleeper, self._set = None, False
            if timer:
                timer.cancel()


def blocking(function: Callable[..., T], /, *arguments: Any) -> asyncio.Future[T]:
    """Do something short that blocks, such as a read of the store, on one of a few shared threads."""
    return asyncio.wrap_future(_BLOCKING.submit(partial(function, *arguments)))


def _call_in(loop: asyncio.AbstractEventLoop, function: Callable[[], None]) -> None:
    if asyncio._get_running_loop() is loop:
        function()
    else:
        loop.call_soon_threadsafe(function)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)

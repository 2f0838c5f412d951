"""Runs blocking calls off the event loop, with one thread for all the coroutines that want the same result."""

import asyncio
import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from importlib import import_module
from typing import Any, TypeVar, cast

T = TypeVar("T")

_running: dict[Hashable, Future[Any]] = {}
_results: dict[Hashable, Any] = {}
os.register_at_fork(after_in_child=_running.clear)


async def shared(function: Callable[..., T], *arguments: Hashable) -> T:
    """Call `function` on a daemon thread, or join an equal call that is under way."""
    key = (function, arguments)
    ours: Future[T] = Future()
    ours.set_running_or_notify_cancel()  # So that one waiter's cancellation does not reach the others.

    def call() -> None:
        try:
            try:
                result = function(*arguments)
            finally:
                del _running[key]
        except BaseException as error:
            ours.set_exception(error)
        else:
            ours.set_result(result)

    if (future := _running.setdefault(key, ours)) is ours:
        try:
            threading.Thread(target=call, name="counterfoil-offload", daemon=True).start()
        except RuntimeError as error:
            _running.pop(key).set_exception(error)
    return cast(T, await asyncio.wrap_future(future))


async def once(function: Callable[..., T], *arguments: Hashable) -> T:
    """As `shared`, but a result is kept, so that later calls need no thread."""
    key = (function, arguments)
    if key not in _results:
        _results[key] = await shared(function, *arguments)
    return cast(T, _results[key])


async def preload(module: str) -> None:
    """Import a slow module, so that an import statement which follows costs the loop nothing."""
    await once(import_module, module)

"""Builds the application's dependencies around one call of a Python tool, its check or its status query."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.waiter import STEP_THREADS
from counterfoil.tools.event_loop import result_of
from counterfoil.tools.interface import ToolContext, ToolError
from counterfoil.tools.secret_masking import diagnostic_of

Function = Callable[[ToolContext], Any]

_SWALLOWED = "The dependencies swallowed what the tool raised."


def require_function(deps: Any) -> None:
    try:
        inspect.signature(deps).bind(None)
    except (TypeError, ValueError):
        hint = "Write def deps(ctx: ToolContext). For one shared value, give deps=lambda ctx: value."
        raise Invalid("invalid_app", "deps is not a function of one argument.", hint) from None


def call_blocking(function: Function, ctx: ToolContext, *, is_async: bool = False) -> Any:
    """From a step's thread. Async dependencies, and an async function, run on the application's loop."""
    if (deps := ctx.host.deps) is None:
        return result_of(function(ctx), ctx)
    if is_async or _is_async(deps):
        return result_of(call_async(function if is_async else partial(_on_a_thread, function), ctx), ctx)
    with ExitStack() as stack:
        with _as_not_run():
            made = _enter(deps, ctx, stack)
        return result_of(function(replace(ctx, deps=made)), ctx)
    raise RuntimeError(_SWALLOWED)


async def call_async(function: Function, ctx: ToolContext) -> Any:
    """One task enters the dependencies, awaits the function and leaves them, as a session or a cancel scope needs."""
    if (deps := ctx.host.deps) is None:
        return await function(ctx)
    async with AsyncExitStack() as stack:
        with _as_not_run():
            if inspect.isasyncgenfunction(inspect.unwrap(deps)):
                manager = asynccontextmanager(deps) if inspect.isasyncgenfunction(deps) else deps
                made = await stack.enter_async_context(manager(ctx))
            elif inspect.isawaitable(made := _enter(deps, ctx, stack)) and _is_async(deps):
                made = await made
        return await function(replace(ctx, deps=made))
    raise RuntimeError(_SWALLOWED)


def _is_async(deps: Function) -> bool:
    inner = inspect.unwrap(deps)
    return inspect.isasyncgenfunction(inner) or inspect.iscoroutinefunction(inner)


def _enter(deps: Function, ctx: ToolContext, stack: ExitStack | AsyncExitStack) -> Any:
    """Only a function that yields is entered. A shared client that one returns must not be closed after the call."""
    if not inspect.isgeneratorfunction(inspect.unwrap(deps)):
        return deps(ctx)
    return stack.enter_context((contextmanager(deps) if inspect.isgeneratorfunction(deps) else deps)(ctx))


async def _on_a_thread(function: Function, ctx: ToolContext) -> Any:
    """A thread cannot be cancelled, so its dependencies stay open until it ends."""
    job = asyncio.wrap_future(STEP_THREADS.submit(partial(copy_context().run, lambda: result_of(function(ctx), ctx))))
    while not job.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([job])
    return job.result()


@contextmanager
def _as_not_run() -> Iterator[None]:
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        logging.getLogger("counterfoil").error("deps raised, so a call did not run: %s", diagnostic_of(error))
        raise ToolError(f"The call did not run, because its dependencies raised {type(error).__name__}.") from None

"""Finds and follows a run from the event loop, holding no thread between polls."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Invalid, NotFound, Unavailable
from counterfoil.runs.contract.runs import RunDetail, RunEvents, RunView
from counterfoil.runs.contract.stream import RunUpdates
from counterfoil.runs.handlers import wait
from counterfoil.runs.state.entries import QuestionAsked
from counterfoil.runs.state.states import State
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher

FIRST_PAUSE_SECONDS = 0.03
MAX_PAUSE_SECONDS = 1.0


async def poll(dispatcher: AsyncDispatcher, credential: Credential, name: str, fields: dict[str, Any]) -> Any:
    """Read the run `fields["id"]`, waiting out a restart of the database. If it stays down, the error names the run."""
    give_up = time.monotonic() + wait.OUTAGE_PATIENCE_SECONDS
    while True:
        try:
            return await dispatcher.call(credential, name, fields)
        except Unavailable as error:
            if error.code != "database_unavailable" or dispatcher.stopping or time.monotonic() > give_up:
                error.name_run(fields["id"])
                raise
        await dispatcher.pause(MAX_PAUSE_SECONDS)


async def find_run(dispatcher: AsyncDispatcher, credential: Credential, id: str, *, retry: bool) -> RunDetail | None:
    """The run with exactly this id, though `runs.show` takes a prefix. `retry` waits out a database restart."""
    run: RunDetail | None = None
    with suppress(Invalid, NotFound):
        run = await (partial(poll, dispatcher) if retry else dispatcher.call)(credential, "runs.show", {"id": id})
    return run if run and run.id == id else None


async def follow(
    dispatcher: AsyncDispatcher, credential: Credential, id: str, cursor: str | None = None
) -> AsyncIterator[RunEvents]:
    """Pages of the events after `cursor`, empty while nothing happens, until the run ends or the server stops.

    Each poll is authorised afresh, so a revoked token loses its stream.
    """
    pause, last_event_at, woken = FIRST_PAUSE_SECONDS, time.monotonic(), asyncio.Event()
    while True:
        page: RunEvents = await poll(dispatcher, credential, "runs.events", {"id": id, "cursor": cursor, "limit": 1000})
        yield page
        if page.items:
            id, cursor = page.run, str(page.items[-1].seq)
            pause, last_event_at = FIRST_PAUSE_SECONDS, time.monotonic()
        if page.next:
            continue
        if page.state.final or dispatcher.stopping:
            return
        if not page.state.stopped:
            if page.run in dispatcher.stuck:
                raise dispatcher.stuck.pop(page.run)
            dispatcher.ensure_driven(credential, page.run)
        with dispatcher.watching(page.run, page.state, woken):
            await dispatcher.pause(max(pause, dispatcher.least_pause(last_event_at)), woken)
        pause = min(pause * 1.5, MAX_PAUSE_SECONDS)


async def follow_waits(
    dispatcher: AsyncDispatcher, credential: Credential, id: str, cursor: str | None = None
) -> AsyncIterator[tuple[RunEvents, RunView | None]]:
    """`follow`, with the run as it was just after each page whenever it may be waiting for something new."""
    look = cursor is not None
    last: RunView | None = None
    async for page in follow(dispatcher, credential, id, cursor):
        # A child's question leaves no entry in its parent's record.
        look = look or page.state is State.RETRY_WAIT or (last is not None and has_overslept(last))
        look = look or any(each.kind == QuestionAsked.kind or each.state is State.WAITING for each in page.items)
        run = await poll(dispatcher, credential, "runs.show", {"id": page.run}) if look else None
        if (last := run or last) and has_overslept(last):
            dispatcher.ensure_driven(credential, page.run)
        yield page, run
        look = run is not None and bool(run.questions or run.state is not page.state)


def has_overslept(run: RunView) -> bool:
    return run.reason == "timer" and run.wake_at is not None and run.wake_at <= datetime.now(UTC)


async def updates(
    dispatcher: AsyncDispatcher, credential: Credential, id: str, cursor: str | None = None
) -> AsyncIterator[RunUpdates]:
    """Pages of typed events, until the run or the server stops. The first comes at once, and may be empty."""
    wait = None
    while not dispatcher.stopping:
        page: RunUpdates = await poll(
            dispatcher, credential, "runs.updates", {"id": id, "cursor": cursor, "wait": wait}
        )
        yield page
        if page.ended:
            return
        id, cursor, wait = page.run, page.cursor, "10s"

"""Follows a run from the event loop, holding no thread between looks."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Unavailable
from counterfoil.runs.contract.runs import RunEvents
from counterfoil.runs.handlers import control
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher
from counterfoil.surfaces.shared.run_watcher import Watch

FIRST_PAUSE_SECONDS = 0.03
LONGEST_PAUSE_SECONDS = 1.0


async def look(dispatcher: AsyncDispatcher, credential: Credential, name: str, fields: dict[str, Any]) -> Any:
    """Read the run `fields["id"]`, waiting out a restart of the database. If it stays down, the error names the run."""
    give_up = time.monotonic() + control.OUTAGE_PATIENCE_SECONDS
    while True:
        try:
            return await dispatcher.call(credential, name, fields)
        except Unavailable as error:
            if error.code != "database_unavailable" or dispatcher.stopping or time.monotonic() > give_up:
                error.name_run(fields["id"])
                raise
        await dispatcher.pause(LONGEST_PAUSE_SECONDS)


async def follow(
    dispatcher: AsyncDispatcher, credential: Credential, id: str, cursor: str | None = None
) -> AsyncIterator[RunEvents]:
    """Pages of the events after `cursor`, empty while nothing happens, until the run ends or the server stops.

    Each look is authorised afresh, so a revoked token loses its stream.
    """
    pause, heard, woken = FIRST_PAUSE_SECONDS, time.monotonic(), asyncio.Event()
    watch = Watch(partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set))
    while True:
        page: RunEvents = await look(dispatcher, credential, "runs.events", {"id": id, "cursor": cursor, "limit": 1000})
        yield page
        if page.items:
            id, cursor = page.run, str(page.items[-1].seq)
            pause, heard = FIRST_PAUSE_SECONDS, time.monotonic()
        if page.next:
            continue
        if page.state.final or dispatcher.stopping:
            return
        if not page.state.stopped:
            if page.run in dispatcher.stuck:
                raise dispatcher.stuck.pop(page.run)
            dispatcher.keep_moving(credential, page.run)
        with dispatcher.run_watcher.watching(page.run, watch):
            await dispatcher.pause(max(pause, dispatcher.least_pause(heard)), woken)
        pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)

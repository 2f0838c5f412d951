"""`runs.stream`, for both clients. It asks `runs.updates` again and again, so it works wherever that does."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from counterfoil.app.client.binding import Namespace

if TYPE_CHECKING:
    from counterfoil.runs.contract.stream import StreamEvent

WAIT = "20s"


class RunStreams(Namespace):
    def stream(self, id: str, *, cursor: str | None = None) -> Iterator[StreamEvent]:
        """A run's events from its start, or after `cursor`, until it stops. The last is `ended`."""
        while True:
            page = self._call("runs.updates", id=id, cursor=cursor, wait=WAIT)
            yield from page.items
            if page.ended:
                return
            id, cursor = page.run, page.cursor


class AsyncRunStreams(Namespace):
    async def stream(self, id: str, *, cursor: str | None = None) -> AsyncIterator[StreamEvent]:
        """A run's events from its start, or after `cursor`, until it stops. The last is `ended`."""
        while True:
            page = await self._call("runs.updates", id=id, cursor=cursor, wait=WAIT)
            for event in page.items:
                yield event
            if page.ended:
                return
            id, cursor = page.run, page.cursor

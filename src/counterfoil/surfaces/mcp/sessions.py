"""What a client of 2025-11-25 has asked to be told: a level of logging, and which runs it follows.

A session is the list of those requests. It costs nothing until the first of them, and grants nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mcp_types import LoggingLevel
from pydantic import Field

from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Invalid
from counterfoil.surfaces.mcp.event_store import EventStore, InMemory

MAX_CHANGES = 1000
MAX_SUBSCRIPTIONS = 32


class Subscription(Record):
    run: str
    seen: int
    """The last event that the run had when it was subscribed to."""


class Wishes(Record):
    level: LoggingLevel | None = None
    subscriptions: Mapping[str, Subscription | None] = Field(default_factory=dict)
    """By URI. In a change, `None` ends one."""

    def changed_by(self, change: "Wishes") -> "Wishes":
        kept = {uri: each for uri, each in {**self.subscriptions, **change.subscriptions}.items() if each}
        return Wishes(level=change.level or self.level, subscriptions=kept)


@dataclass(frozen=True)
class Session:
    shelf: EventStore = field(default_factory=InMemory)
    id: str = "local"

    async def wishes(self) -> Wishes:
        return _folded(await self.shelf.get(self.id))

    async def change(self, change: Wishes) -> None:
        while True:
            earlier = await self.shelf.get(self.id)
            if len(earlier) >= MAX_CHANGES:
                raise Invalid("session_full", f"A session takes {MAX_CHANGES:,} changes.", "Connect again.")
            if len(_folded(earlier).changed_by(change).subscriptions) > MAX_SUBSCRIPTIONS:
                message = f"At most {MAX_SUBSCRIPTIONS} resources can be followed together."
                raise Invalid("too_many_subscriptions", message, "Drop those of runs that have ended.")
            if await self.shelf.put(self.id, max(earlier, default=-1) + 1, change.model_dump_json().encode()):
                return

    async def first_to_tell(self, run: str, seq: int) -> bool:
        """Of all the session's streams, on any server, one tells of an event."""
        return await self.shelf.put(f"{self.id}/{run}", seq, b"")


def _folded(changes: dict[int, bytes | None]) -> Wishes:
    wishes = Wishes()
    for place in sorted(changes):
        wishes = wishes.changed_by(Wishes.model_validate_json(changes[place] or b"{}"))
    return wishes

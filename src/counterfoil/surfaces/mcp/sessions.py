"""MCP 2025-11-25 sessions: a client's log level, resource subscriptions and declined questions.

A session is stored as its list of changes. It costs nothing until the first of them, and grants nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mcp_types import LoggingLevel
from pydantic import Field

from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Invalid
from counterfoil.surfaces.shared.event_store import EventStore, MemoryEventStore

MAX_CHANGES = 1000
MAX_SUBSCRIPTIONS = 32
TAKES_FORMS = "-forms"
"""Ends the id of a session whose client declared elicitation, so that any server knows it with nothing stored."""


class Subscription(Record):
    run: str
    seen: int
    """The last event that the run had when it was subscribed to."""


class SessionState(Record):
    level: LoggingLevel | None = None
    subscriptions: Mapping[str, Subscription | None] = Field(default_factory=dict)
    """By URI. In a change, `None` ends one."""

    def merged(self, change: "SessionState") -> "SessionState":
        kept = {uri: each for uri, each in {**self.subscriptions, **change.subscriptions}.items() if each}
        return SessionState(level=change.level or self.level, subscriptions=kept)


@dataclass(frozen=True)
class Session:
    store: EventStore = field(default_factory=MemoryEventStore)
    id: str = "local"

    @property
    def takes_forms(self) -> bool:
        return self.id.endswith(TAKES_FORMS)

    async def state(self) -> SessionState:
        return _replay(await self.store.get(self.id))

    async def change(self, change: SessionState) -> None:
        while True:
            earlier = await self.store.get(self.id)
            if len(earlier) >= MAX_CHANGES:
                raise Invalid("session_full", f"A session takes {MAX_CHANGES:,} changes.", "Connect again.")
            if len(_replay(earlier).merged(change).subscriptions) > MAX_SUBSCRIPTIONS:
                message = f"At most {MAX_SUBSCRIPTIONS} resources can be followed together."
                raise Invalid("too_many_subscriptions", message, "Drop those of runs that have ended.")
            if await self.store.put(self.id, max(earlier, default=-1) + 1, change.model_dump_json().encode()):
                return

    async def decline(self, question: str) -> None:
        await self.store.put(f"{self.id}/{question}", 0, b"")

    async def has_declined(self, question: str) -> bool:
        return bool(await self.store.get(f"{self.id}/{question}"))

    async def claim_event(self, run: str, seq: int) -> bool:
        """True for exactly one of the session's streams, on any server, which then sends the notification."""
        return await self.store.put(f"{self.id}/{run}", seq, b"")


def _replay(changes: dict[int, bytes | None]) -> SessionState:
    state = SessionState()
    for seq in sorted(changes):
        state = state.merged(SessionState.model_validate_json(changes[seq] or b"{}"))
    return state

"""Append-only storage for MCP's streams and sessions and A2A's messages, keyed by a name and a sequence number."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from counterfoil.journal import retained_replies
from counterfoil.kernel.caller import Caller, Credential
from counterfoil.store.transactions import Store
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher


class EventStore(Protocol):
    async def put(self, name: str, seq: int, content: bytes) -> bool:
        """`False` if that sequence number is taken."""

    async def get(self, name: str) -> dict[int, bytes | None]:
        """By sequence number. What was erased is `None`."""


@dataclass(frozen=True)
class MemoryEventStore:
    _entries: dict[str, dict[int, bytes | None]] = field(default_factory=dict)

    async def put(self, name: str, seq: int, content: bytes) -> bool:
        entries = self._entries.setdefault(name, {})
        if free := seq not in entries:
            entries[seq] = content
        return free

    async def get(self, name: str) -> dict[int, bytes | None]:
        return dict(self._entries.get(name, {}))


@dataclass(frozen=True)
class SqlEventStore:
    """One user's events in the database, which every server can read for `[server] retention`."""

    dispatcher: AsyncDispatcher
    store: Store
    credential: Credential

    async def put(self, name: str, seq: int, content: bytes) -> bool:
        def write(caller: Caller) -> bool:
            with self.store.write(caller) as tx:
                return retained_replies.keep(tx, name, seq, content, self.dispatcher.settings().server.retention)

        return await asyncio.to_thread(write, await self.dispatcher.caller(self.credential))

    async def get(self, name: str) -> dict[int, bytes | None]:
        def read(caller: Caller) -> dict[int, bytes | None]:
            with self.store.read(caller) as tx:
                return retained_replies.kept(tx, name)

        return await asyncio.to_thread(read, await self.dispatcher.caller(self.credential))

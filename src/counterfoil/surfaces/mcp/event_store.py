"""Where a stream or a session is remembered: numbered places under a name, each of which is written once."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from counterfoil.journal import retained_replies
from counterfoil.kernel.caller import Caller, Credential
from counterfoil.store.transactions import Store
from counterfoil.surfaces.shared.async_dispatcher import AsyncDispatcher


class EventStore(Protocol):
    async def put(self, name: str, place: int, content: bytes) -> bool:
        """`False` if the place was taken."""

    async def get(self, name: str) -> dict[int, bytes | None]:
        """By place. What was erased is `None`."""


@dataclass(frozen=True)
class InMemory:
    _places: dict[str, dict[int, bytes | None]] = field(default_factory=dict)

    async def put(self, name: str, place: int, content: bytes) -> bool:
        places = self._places.setdefault(name, {})
        if free := place not in places:
            places[place] = content
        return free

    async def get(self, name: str) -> dict[int, bytes | None]:
        return dict(self._places.get(name, {}))


@dataclass(frozen=True)
class InStore:
    """One user's, which every server can read for `[server] retention`."""

    dispatcher: AsyncDispatcher
    store: Store
    credential: Credential

    async def put(self, name: str, place: int, content: bytes) -> bool:
        def write(caller: Caller) -> bool:
            with self.store.write(caller) as tx:
                return retained_replies.keep(tx, name, place, content, self.dispatcher.settings().server.retention)

        return await asyncio.to_thread(write, await self.dispatcher.caller(self.credential))

    async def get(self, name: str) -> dict[int, bytes | None]:
        def read(caller: Caller) -> dict[int, bytes | None]:
            with self.store.read(caller) as tx:
                return retained_replies.kept(tx, name)

        return await asyncio.to_thread(read, await self.dispatcher.caller(self.credential))

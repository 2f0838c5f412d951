"""The async Python client. It has the blocking client's methods, and none of them holds up the event loop."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from counterfoil.app.bootstrap import agents_by_name
from counterfoil.app.client.async_methods import AsyncProjectMethods
from counterfoil.app.client.async_sender import AsyncSender, off_loop
from counterfoil.app.client.credentials import user_credential
from counterfoil.app.client.known_agents import KnownAgents
from counterfoil.app.client.worker_thread import WorkerThread
from counterfoil.app.dispatch import begin
from counterfoil.app.services import Services
from counterfoil.kernel.caller import Bearer, Credential
from counterfoil.kernel.progress import Observer, unobserved

if TYPE_CHECKING:
    from counterfoil.context.agent import Agent


class AsyncClient(AsyncProjectMethods):
    """A `Client` whose methods are awaited. Cancelling one ends the wait, and the run goes on."""

    def __init__(
        self, sender: AsyncSender, credential: Credential, observe: Observer = unobserved, key: str | None = None
    ) -> None:
        super().__init__(self.call)
        self._sender = sender
        self._key = key
        self._credential = credential
        self._observe = observe

    async def call(self, name: str, /, **fields: Any) -> Any:
        """Call any operation by its name, such as `runs.show`."""
        return await self._sender.send(self._credential, name, fields, self._observe, self._key)

    def as_user(
        self, name: str, *, tenant: str | None = None, groups: Iterable[str] | None = None, via: str | None = None
    ) -> AsyncClient:
        """The same project as another user, of this client's tenant unless one is named.

        With `via`, which says how you authenticated them, they are added when first seen, and given these `groups`.
        """
        credential = user_credential(self._credential, name, tenant, groups, via)
        return AsyncClient(self._sender, credential, self._observe, self._key)

    def as_token(self, token: str) -> AsyncClient:
        """The same project as whoever holds `token`, within its scopes. The token is checked at every call."""
        return AsyncClient(self._sender, Bearer(token), self._observe, self._key)

    def observed_by(self, observe: Observer) -> AsyncClient:
        """The same caller, with a function that is told of streamed text and of progress, on the caller's loop."""
        return AsyncClient(self._sender, self._credential, observe, self._key)

    def with_key(self, key: str) -> AsyncClient:
        """The same caller, for one write that is safe to repeat: the same key and input take effect once."""
        return AsyncClient(self._sender, self._credential, self._observe, key)


class AsyncProject(AsyncClient):
    """What `open_async` gives: an open project, acting as its operator."""

    def __init__(self, services: Services, credential: Credential) -> None:
        super().__init__(AsyncSender(partial(begin, services), KnownAgents(services.agents), drives=True), credential)
        self._services = services

    def working(self, *, concurrency: int | None = None) -> AbstractAsyncContextManager[object]:
        """A worker inside this process, for as long as an `async with` block lasts."""
        return _working(WorkerThread(self._services, concurrency))

    async def close(self) -> None:
        """Wait for the steps under way, hand their runs back to the queue, and close the store."""
        await self._sender.close(self._services.close)


class AsyncConnection(AsyncClient):
    """What `connect_async` gives: a project on a server."""

    def __init__(self, url: str, credential: Credential, agents: Iterable[Agent[Any]] = ()) -> None:
        from counterfoil.app.client.remote import Remote

        self._remote = Remote(url)
        known = KnownAgents(agents_by_name(agents), learns=True)
        super().__init__(AsyncSender(self._remote.begin, known, drives=False), credential)

    async def close(self) -> None:
        await self._sender.close(self._remote.close)


@asynccontextmanager
async def _working(worker: WorkerThread) -> AsyncIterator[object]:
    try:
        yield await off_loop(worker.started)
    finally:
        await off_loop(worker.stop)

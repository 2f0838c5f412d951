"""`open_async` and `connect_async`. This module imports nothing heavy, since it is imported on a running loop."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from counterfoil.kernel.caller import DEFAULT_TENANT, Anonymous, Bearer, Local

if TYPE_CHECKING:
    from counterfoil.app.client.async_project import AsyncConnection, AsyncProject
    from counterfoil.context.agent import Agent
    from counterfoil.kernel.clock import Clock
    from counterfoil.tools.interface import ToolContext

C = TypeVar("C", "AsyncProject", "AsyncConnection")


class Opening(Generic[C]):
    """Use it in `async with`, or await it and close what it gives."""

    def __init__(self, build: Callable[[asyncio.AbstractEventLoop], C]) -> None:
        self._build: Callable[[asyncio.AbstractEventLoop], C] = build

    def __await__(self) -> Generator[Any, None, C]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> C:
        self._client: C = await asyncio.to_thread(self._build, asyncio.get_running_loop())
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()


def open_async(
    directory: str | os.PathLike[str] | None = None,
    *,
    agents: Iterable[Agent[Any]] = (),
    tools: Iterable[Callable[..., Any]] = (),
    deps: Callable[[ToolContext], Any] | None = None,
    tenant: str = DEFAULT_TENANT,
    database_url: str | None = None,
    clock: Clock | None = None,
) -> Opening[AsyncProject]:
    """`open` for async code. Use it in `async with`, or await it. Async tools run on the loop that does so."""

    def build(loop: asyncio.AbstractEventLoop) -> AsyncProject:
        from counterfoil.app.bootstrap import ProjectServices
        from counterfoil.app.client.async_project import AsyncProject
        from counterfoil.project.folder import Folder

        folder = Folder.find(directory)
        services = ProjectServices(
            folder, agents=agents, tools=tools, deps=deps, clock=clock, database_url=database_url, loop=loop
        )
        return AsyncProject(services, Local(tenant=tenant))

    return Opening(build)


def connect_async(url: str, *, token: str | None = None, agents: Iterable[Agent[Any]] = ()) -> Opening[AsyncConnection]:
    """`connect` for async code. Use it in `async with`, or await it."""

    def build(_: asyncio.AbstractEventLoop) -> AsyncConnection:
        from counterfoil.app.client.async_project import AsyncConnection

        return AsyncConnection(url, Anonymous() if token is None else Bearer(token), agents)

    return Opening(build)

"""The Python client: `open` for a project on this machine, and `connect` for one on a server."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from counterfoil.app import registry
from counterfoil.app.bootstrap import ProjectServices, agents_by_name
from counterfoil.app.client.credentials import user_credential
from counterfoil.app.client.known_agents import KnownAgents
from counterfoil.app.client.methods import ProjectMethods
from counterfoil.app.client.worker_thread import WorkerThread
from counterfoil.app.dispatch import Send, dispatch
from counterfoil.app.services import Services
from counterfoil.kernel.caller import DEFAULT_TENANT, Anonymous, Bearer, Credential, Local
from counterfoil.kernel.clock import Clock
from counterfoil.kernel.progress import Observer, unobserved
from counterfoil.project.folder import Folder
from counterfoil.tools.interface import ToolContext

if TYPE_CHECKING:
    from counterfoil.context.agent import Agent


class Client(ProjectMethods):
    """A project as one caller sees it. It may be used from many threads."""

    def __init__(
        self, send: Send, credential: Credential, observe: Observer = unobserved, key: str | None = None
    ) -> None:
        super().__init__(self.call)
        self._send = send
        self._key = key
        self._credential = credential
        self._observe = observe

    def call(self, name: str, /, **fields: Any) -> Any:
        """Call any operation by its name, such as `runs.show`."""
        return self._send(self._credential, registry.find(name), fields, self._observe, self._key)

    def as_user(
        self, name: str, *, tenant: str | None = None, groups: Iterable[str] | None = None, via: str | None = None
    ) -> Client:
        """The same project as another user, of this client's tenant unless one is named.

        With `via`, which says how you authenticated them, they are added when first seen, and given these `groups`.
        """
        credential = user_credential(self._credential, name, tenant, groups, via)
        return Client(self._send, credential, self._observe, self._key)

    def as_token(self, token: str) -> Client:
        """The same project as whoever holds `token`, within its scopes. The token is checked at every call."""
        return Client(self._send, Bearer(token), self._observe, self._key)

    def observed_by(self, observe: Observer) -> Client:
        """The same caller, with a function that is told of streamed text and of progress."""
        return Client(self._send, self._credential, observe, self._key)

    def with_key(self, key: str) -> Client:
        """The same caller, for one write that is safe to repeat: the same key and input take effect once."""
        return Client(self._send, self._credential, self._observe, key)


class _ClosableClient(Client, ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Project(_ClosableClient):
    """An open project, acting as its operator. Close it, or use it in a `with` block."""

    def __init__(self, services: Services, credential: Credential) -> None:
        super().__init__(KnownAgents(services.agents).around(partial(dispatch, services)), credential)
        self._services = services

    @contextmanager
    def working(self, *, concurrency: int | None = None) -> Iterator[object]:
        """A worker inside this process, with the host application's tools, for as long as a `with` block lasts."""
        worker = WorkerThread(self._services, concurrency)
        try:
            yield worker.started()
        finally:
            worker.stop()

    def close(self) -> None:
        self._services.close()


class Connection(_ClosableClient):
    """A project on a server. Close it, or use it in a `with` block."""

    def __init__(self, url: str, credential: Credential, agents: Iterable[Agent[Any]] = ()) -> None:
        from counterfoil.app.client.remote import Remote

        self._remote = Remote(url)
        super().__init__(KnownAgents(agents_by_name(agents), learns=True).around(self._remote.send), credential)

    def close(self) -> None:
        self._remote.close()


def connect(url: str, *, token: str | None = None, agents: Iterable[Agent[Any]] = ()) -> Connection:
    """The project that `counterfoil serve` offers at `url`. With no token, only public operations can be called.

    The output of a run of one of `agents` is an instance of that agent's output class.
    """
    return Connection(url, Anonymous() if token is None else Bearer(token), agents)


def open(
    directory: str | os.PathLike[str] | None = None,
    *,
    agents: Iterable[Agent[Any]] = (),
    tools: Iterable[Callable[..., Any]] = (),
    deps: Callable[[ToolContext], Any] | None = None,
    tenant: str = DEFAULT_TENANT,
    database_url: str | None = None,
    clock: Clock | None = None,
) -> Project:
    """Open the project in `directory`, or else the one that the working directory is in.

    `agents` and `tools` are the host application's own, beside those in counterfoil.toml and tools.py, and `deps`
    builds each call's `ctx.deps`. `database_url` overrides the project's store, and `clock` the database's time, for
    tests.
    """
    services = ProjectServices(
        Folder.find(directory), agents=agents, tools=tools, deps=deps, clock=clock, database_url=database_url
    )
    return Project(services, Local(tenant=tenant))

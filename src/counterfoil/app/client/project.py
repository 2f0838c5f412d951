"""The Python client. Each method is an operation of the registry, typed by its request and its result."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, ParamSpec, Self, TypeVar

from pydantic import BaseModel

from counterfoil.answers import contract as answers
from counterfoil.app import contract as project
from counterfoil.app import registry
from counterfoil.app.dispatch import Send, dispatch
from counterfoil.app.services import Services
from counterfoil.erasure import contract as erasure
from counterfoil.evals import contract as evals
from counterfoil.events.catalogue import contract as catalogue
from counterfoil.events.directory import contract as directory
from counterfoil.events.intake import contract as intake
from counterfoil.identity import contract as identity
from counterfoil.journal import contract as journal
from counterfoil.kernel.caller import DEFAULT_TENANT, Anonymous, Bearer, Credential, Local
from counterfoil.kernel.clock import Clock
from counterfoil.kernel.contract import positional_fields
from counterfoil.kernel.errors import Forbidden
from counterfoil.kernel.operation import Operation
from counterfoil.kernel.progress import Observer, unobserved
from counterfoil.knowledge import contract as knowledge
from counterfoil.memory import contract as memory
from counterfoil.procedures import contract as procedures
from counterfoil.project.folder import Folder
from counterfoil.runs.contract import activity, approvals_and_calls, runs
from counterfoil.tools import contract as tools
from counterfoil.workers import contract as workers

P = ParamSpec("P")
R = TypeVar("R", bound=BaseModel)


class Method(Generic[P, R]):
    """An operation as a method that takes its request's fields."""

    def __init__(self, operation: Operation[P, R]) -> None:
        self.operation = operation

    def __get__(self, noun: Noun | Client, owner: type) -> Callable[P, R]:
        client = noun._client if isinstance(noun, Noun) else noun

        def method(*values: Any, **fields: Any) -> R:
            names = positional_fields(self.operation.request_model)[: len(values)]
            if len(names) < len(values) or not fields.keys().isdisjoint(names):
                raise TypeError(f"{self.operation.name} was given too many positional arguments")
            result: R = client.call(self.operation.name, **dict(zip(names, values, strict=True)), **fields)
            return result

        method.__doc__ = self.operation.summary
        return method


class Noun:
    def __init__(self, client: Client) -> None:
        self._client = client


class Runs(Noun):
    start = Method(runs.START)
    list = Method(runs.LIST)
    show = Method(runs.SHOW)
    recent = Method(runs.RECENT)
    events = Method(runs.EVENTS)
    timeline = Method(activity.TIMELINE)
    summary = Method(activity.SUMMARY)
    check = Method(activity.CHECK)
    watch = Method(runs.WATCH)
    wait = Method(runs.WAIT)
    resume = Method(runs.RESUME)
    cancel = Method(runs.CANCEL)
    fork = Method(runs.FORK)
    request = Method(runs.REQUEST)
    context = Method(runs.CONTEXT)
    replay = Method(runs.REPLAY)
    export = Method(runs.EXPORT)
    verify = Method(runs.VERIFY)
    erase = Method(erasure.ERASE_RUN)


class Approvals(Noun):
    list = Method(approvals_and_calls.LIST_APPROVALS)
    show = Method(approvals_and_calls.SHOW_APPROVAL)
    approve = Method(approvals_and_calls.APPROVE)
    deny = Method(approvals_and_calls.DENY)


class Calls(Noun):
    list = Method(approvals_and_calls.LIST_CALLS)
    show = Method(approvals_and_calls.SHOW_CALL)
    resolve = Method(approvals_and_calls.RESOLVE)


class Tools(Noun):
    list = Method(tools.LIST_TOOLS)
    call = Method(runs.CALL_TOOL)


class Schedules(Noun):
    add = Method(workers.ADD_SCHEDULE)
    list = Method(workers.LIST_SCHEDULES)
    remove = Method(workers.REMOVE_SCHEDULE)


class Keys(Noun):
    public = Method(journal.PUBLIC)
    rotate = Method(journal.ROTATE)
    trust = Method(journal.TRUST)
    checkpoint = Method(journal.CHECKPOINT)


class Erasures(Noun):
    list = Method(erasure.LIST)
    show = Method(erasure.SHOW)
    finish = Method(erasure.FINISH)


class Holds(Noun):
    add = Method(erasure.ADD_HOLD)
    release = Method(erasure.RELEASE_HOLD)
    list = Method(erasure.LIST_HOLDS)


class Outbox(Noun):
    list = Method(journal.LIST_OUTBOX)
    retry = Method(journal.RETRY_OUTBOX)


class Knowledge(Noun):
    add = Method(knowledge.ADD)
    import_ = Method(knowledge.IMPORT)
    upload = Method(knowledge.UPLOAD)
    search = Method(knowledge.SEARCH)
    show = Method(knowledge.SHOW)
    list = Method(knowledge.LIST)
    share = Method(knowledge.SHARE)
    remove = Method(erasure.REMOVE_DOCUMENT)
    check = Method(knowledge.CHECK)
    embed = Method(knowledge.EMBED)


class Memory(Noun):
    add = Method(memory.ADD)
    recall = Method(memory.RECALL)
    list = Method(memory.LIST)
    show = Method(memory.SHOW)
    conflicts = Method(memory.CONFLICTS)
    resolve = Method(memory.RESOLVE)
    forget = Method(erasure.FORGET)
    import_ = Method(memory.IMPORT)
    export = Method(memory.EXPORT)
    embed = Method(memory.EMBED)


class Answers(Noun):
    ask = Method(answers.ASK)
    standard = Method(answers.STANDARD)
    rlm = Method(answers.RLM)


class Procedures(Noun):
    add = Method(procedures.ADD)
    list = Method(procedures.LIST)
    show = Method(procedures.SHOW)
    evaluate = Method(procedures.EVALUATE)
    promote = Method(procedures.PROMOTE)
    retire = Method(procedures.RETIRE)
    run = Method(procedures.RUN)


class Eval(Noun):
    knowledge = Method(evals.KNOWLEDGE)
    memory = Method(evals.MEMORY)


class Catalogue(Noun):
    import_ = Method(catalogue.IMPORT)
    discover = Method(catalogue.DISCOVER)
    events = Method(catalogue.EVENTS)
    event = Method(catalogue.EVENT)
    agenda = Method(catalogue.AGENDA)
    speakers = Method(catalogue.SPEAKERS)
    tickets = Method(catalogue.TICKETS)
    recordings = Method(catalogue.RECORDINGS)
    participate = Method(catalogue.PARTICIPATE)
    search = Method(catalogue.SEARCH)
    ask = Method(catalogue.ASK)
    plan = Method(catalogue.PLAN)


class Directory(Noun):
    import_ = Method(directory.IMPORT)
    disciplines = Method(directory.DISCIPLINES)
    tools = Method(directory.TOOLS)
    tool = Method(directory.TOOL)


class Proposals(Noun):
    draft = Method(intake.DRAFT)
    preview = Method(intake.PREVIEW)
    export = Method(intake.EXPORT)
    prepare = Method(intake.PREPARE)
    submit = Method(intake.SUBMIT)
    status = Method(intake.STATUS)
    withdraw = Method(intake.WITHDRAW)
    review = Method(intake.REVIEW)


class Users(Noun):
    add = Method(identity.ADD_USER)
    edit = Method(identity.EDIT_USER)
    disable = Method(identity.DISABLE_USER)
    erase = Method(erasure.ERASE_USER)
    list = Method(identity.LIST_USERS)
    whoami = Method(identity.WHOAMI)


class Tokens(Noun):
    create = Method(identity.CREATE_TOKEN)
    list = Method(identity.LIST_TOKENS)
    revoke = Method(identity.REVOKE_TOKEN)


class Sessions(Noun):
    open = Method(identity.OPEN_SESSION)
    close = Method(identity.CLOSE_SESSION)


class Tenants(Noun):
    add = Method(identity.ADD_TENANT)
    list = Method(identity.LIST_TENANTS)


class Client:
    """A project as one caller sees it. It may be used from many threads."""

    run = Method(project.RUN)
    verify = Method(project.VERIFY)
    doctor = Method(project.DOCTOR)
    backup = Method(project.BACKUP)
    restore = Method(project.RESTORE)
    migrate = Method(project.MIGRATE)

    def __init__(
        self, send: Send, credential: Credential, observe: Observer = unobserved, key: str | None = None
    ) -> None:
        self._send = send
        self._key = key
        self._credential = credential
        self._observe = observe
        self.runs = Runs(self)
        self.approvals = Approvals(self)
        self.calls = Calls(self)
        self.tools = Tools(self)
        self.schedules = Schedules(self)
        self.keys = Keys(self)
        self.erasures = Erasures(self)
        self.holds = Holds(self)
        self.outbox = Outbox(self)
        self.knowledge = Knowledge(self)
        self.memory = Memory(self)
        self.answers = Answers(self)
        self.ask = self.answers.ask
        self.procedures = Procedures(self)
        self.eval = Eval(self)
        self.catalogue = Catalogue(self)
        self.directory = Directory(self)
        self.proposals = Proposals(self)
        self.users = Users(self)
        self.tokens = Tokens(self)
        self.sessions = Sessions(self)
        self.tenants = Tenants(self)

    def call(self, name: str, /, **fields: Any) -> Any:
        """Any operation, by name."""
        return self._send(self._credential, registry.find(name), fields, self._observe, self._key)

    def as_user(self, name: str, *, tenant: str | None = None) -> Client:
        """The same project as another user, of this client's tenant unless one is named."""
        if not isinstance(self._credential, Local):
            raise Forbidden("local_only", "A token acts only as its own user.", "Use that user's token.")
        return Client(self._send, Local(name, tenant or self._credential.tenant), self._observe, self._key)

    def as_token(self, token: str) -> Client:
        """The same project as whoever holds `token`, within its scopes. The token is checked at every call."""
        return Client(self._send, Bearer(token), self._observe, self._key)

    def observed_by(self, observe: Observer) -> Client:
        """The same caller, with a function that is told of streamed text and of progress."""
        return Client(self._send, self._credential, observe, self._key)

    def with_key(self, key: str) -> Client:
        """The same caller, for one write that is safe to repeat: the same key and input take effect once."""
        return Client(self._send, self._credential, self._observe, key)


class _Closing(Client, ABC):
    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Project(_Closing):
    """An open project, acting as its operator. Close it, or use it in a `with` block."""

    def __init__(self, services: Services, credential: Credential) -> None:
        super().__init__(partial(dispatch, services), credential)
        self._services = services

    def working(self, *, concurrency: int | None = None) -> AbstractContextManager[object]:
        """A worker inside this process, with the host application's tools, for as long as a `with` block lasts."""
        from counterfoil.workers.worker import working

        return working(self._services.runtime, self._services.chores, concurrency=concurrency)

    def close(self) -> None:
        self._services.close()


class Connection(_Closing):
    """A project on a server. Close it, or use it in a `with` block."""

    def __init__(self, url: str, credential: Credential) -> None:
        from counterfoil.app.client.remote import Remote

        self._remote = Remote(url)
        super().__init__(self._remote.send, credential)

    def close(self) -> None:
        self._remote.close()


def connect(url: str, *, token: str | None = None) -> Connection:
    """The project that `counterfoil serve` offers at `url`. With no token, only public operations can be called."""
    return Connection(url, Anonymous() if token is None else Bearer(token))


def open(
    directory: str | os.PathLike[str] | None = None,
    *,
    tools: Iterable[Callable[..., Any]] = (),
    tenant: str = DEFAULT_TENANT,
    database_url: str | None = None,
    clock: Clock | None = None,
) -> Project:
    """Open the project in `directory`, or else the one that the working directory is in.

    `tools` are the host application's own, offered beside those in tools.py. `database_url` overrides the project's
    store, and `clock` the database's time, for tests.
    """
    services = Services(Folder.find(directory), tools=tools, clock=clock, database_url=database_url)
    return Project(services, Local(tenant=tenant))

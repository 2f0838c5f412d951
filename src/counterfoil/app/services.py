"""The long-lived parts of one open project. A handler gets one by naming it as a parameter."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from counterfoil.app import registry
from counterfoil.kernel.clock import Clock, system_clock
from counterfoil.project.folder import Folder

if TYPE_CHECKING:
    from counterfoil.evals.datasets import Scratch
    from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
    from counterfoil.journal.keys import Keyring
    from counterfoil.journal.outbox import Consumers, Message
    from counterfoil.journal.restore_log_file import LedgerFile
    from counterfoil.knowledge.visible_rows import VisibilityCache
    from counterfoil.memory.quotations import Documents
    from counterfoil.memory.ranking_columns import ColumnCache
    from counterfoil.memory.scope import ScopeOfRun
    from counterfoil.observability.tracing import Tracing
    from counterfoil.procedures.validation import Operations
    from counterfoil.runs.engine.kinds import Kind
    from counterfoil.runs.engine.lease import Lease
    from counterfoil.runs.engine.runtime import Runtime, Tracer
    from counterfoil.runs.state.entries import RunKind
    from counterfoil.search.embedders import Embedders
    from counterfoil.search.index_reader import Indexes
    from counterfoil.search.vectors import Vectors
    from counterfoil.store.transactions import Store
    from counterfoil.tools.toolbox import Toolbox
    from counterfoil.workers.chores import Chore

T = TypeVar("T")


class provided(Generic[T]):
    """A part that is imported and built on first use, once, whichever threads ask."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build = build

    def __get__(self, services: Services, owner: type) -> T:
        with services._building:
            if self._build.__name__ not in vars(services):
                vars(services)[self._build.__name__] = self._build(services)
            part: T = vars(services)[self._build.__name__]
            return part


class Services:
    def __init__(
        self,
        folder: Folder,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        clock: Clock | None = None,
        database_url: str | None = None,
    ) -> None:
        self.folder = folder
        self._tools = list(tools)
        self._clock = clock
        self._database_url = database_url
        self._building = threading.RLock()
        self._open = ExitStack()

    @provided
    def store(self) -> Store:
        return self._store(None)

    @provided
    def intake(self) -> Store:
        return self._store("intake")

    @provided
    def stores(self) -> dict[str, Store]:
        """Every store of the project, by the name that it has in a backup."""
        return {"main": self.store, "intake": self.intake}

    @provided
    def ledger_file(self) -> LedgerFile:
        from counterfoil.journal.restore_log_file import LedgerFile

        return LedgerFile(self.folder)

    @provided
    def keys(self) -> Keyring:
        from counterfoil.journal.keys import Keyring

        return Keyring(self.folder)

    @provided
    def indexes(self) -> Indexes:
        from counterfoil.search.index_reader import Indexes

        return Indexes()

    @provided
    def toolbox(self) -> Toolbox:
        from counterfoil.app.dispatch import dispatch
        from counterfoil.tools.toolbox import Toolbox

        toolbox = Toolbox(self.folder, self._tools, registry.operations, partial(dispatch, self))
        self._open.callback(toolbox.close)
        return toolbox

    @provided
    def runtime(self) -> Runtime:
        from counterfoil.app.dispatch import dispatch
        from counterfoil.runs.engine.runtime import Runtime

        return Runtime(
            self.folder,
            self.store,
            self.keys,
            self.toolbox,
            partial(dispatch, self),
            self.consumers,
            self._kind,
            self.tracer,
        )

    def tracer(self) -> Tracer:
        from counterfoil.runs.engine.runtime import Tracer

        return self._tracing.tracer() if self.folder.settings().telemetry else Tracer()

    @provided
    def _tracing(self) -> Tracing:
        from counterfoil.observability.tracing import Tracing

        settings = self.folder.settings().telemetry
        assert settings is not None
        tracing = Tracing(settings)
        self._open.callback(tracing.close)
        return tracing

    @provided
    def consumers(self) -> Consumers:
        """Who acts on each topic of the outbox."""
        from counterfoil.runs.engine.approval_gate import APPROVAL_REQUESTED
        from counterfoil.runs.storage.writer import EPISODE

        def write_episode(message: Message) -> None:
            from counterfoil.runs.handlers.episodes import write_episode

            write_episode(self.store, self.folder, message)

        def notify(message: Message) -> None:
            from counterfoil.runs.handlers.webhook import notify

            notify(self.store, self.folder, message)

        return {EPISODE: write_episode, APPROVAL_REQUESTED: notify}

    @provided
    def scope_of_run(self) -> ScopeOfRun:
        from counterfoil.runs.handlers.memory_scope import scope_of_run

        return scope_of_run

    @provided
    def documents(self) -> Documents:
        from counterfoil.runs.handlers.quoted_documents import QuotableDocuments

        return QuotableDocuments()

    @provided
    def columns(self) -> ColumnCache:
        from counterfoil.memory.ranking_columns import ColumnCache

        return ColumnCache()

    @provided
    def vectors(self) -> Vectors:
        from counterfoil.search.vectors import Vectors

        return Vectors()

    @provided
    def embedders(self) -> Embedders:
        from counterfoil.search.embedders import Embedders

        embedders = Embedders(self.folder)
        self._open.callback(embedders.close)
        return embedders

    @provided
    def audiences(self) -> VisibilityCache:
        from counterfoil.knowledge.visible_rows import VisibilityCache

        return VisibilityCache()

    @provided
    def scratch(self) -> Scratch:
        from counterfoil.app.scratch_project import scratch_store

        return partial(scratch_store, self.folder)

    @provided
    def snapshots(self) -> SnapshotCache:
        from counterfoil.events.catalogue.snapshot_cache import SnapshotCache

        return SnapshotCache(self.folder, self._clock or system_clock)

    @provided
    def chores(self) -> list[Chore]:
        from counterfoil.app.chores import chores

        return chores(self)

    @provided
    def operations(self) -> Operations:
        return registry.operations

    @provided
    def known_scopes(self) -> frozenset[str]:
        return registry.scopes()

    def _store(self, annex: str | None) -> Store:
        from counterfoil.journal import restore_log
        from counterfoil.store.transactions import Store

        url = self._database_url or self.folder.database_url()
        store = Store(url, clock=self._clock, make_folder=self.folder.make_data, annex=annex)
        restore_log.attach(store, self.ledger_file)
        self._open.callback(store.close)
        return store

    def forget_searches(self) -> None:
        """Drop the caches that follow the store's indexes, for a store whose rows have been replaced."""
        with self._building:
            for name in ("indexes", "audiences", "columns", "vectors"):
                vars(self).pop(name, None)

    def close(self) -> None:
        self._open.close()

    def _kind(self, name: RunKind, lease: Lease) -> Kind:
        from counterfoil.runs.engine.kinds import Kind, SingleCall

        if name == "answer":
            from counterfoil.answers.run_kind import AnswerKind

            return AnswerKind(lease, self.indexes)
        if name == "procedure":
            from counterfoil.procedures.run_kind import ProcedureKind

            return ProcedureKind(lease, self.operations)
        return SingleCall(lease) if name == "call" else Kind(lease)

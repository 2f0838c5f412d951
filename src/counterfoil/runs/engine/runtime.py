"""The services of an open project that the engine uses."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from counterfoil.journal.keys import Keyring
from counterfoil.journal.outbox import Consumers
from counterfoil.kernel.caller import Credential
from counterfoil.kernel.errors import Error
from counterfoil.kernel.operation import AnyOperation
from counterfoil.project.folder import Folder
from counterfoil.project.settings import WorkerSettings
from counterfoil.runs.engine.capacity import Capacity
from counterfoil.runs.engine.kinds import Kind, RunContext
from counterfoil.runs.engine.live_output import LiveOutput
from counterfoil.runs.engine.process_lock import ProcessLock
from counterfoil.runs.engine.watcher import Watcher
from counterfoil.runs.state.entries import RunKind
from counterfoil.runs.storage.writer import RunWriter
from counterfoil.store.committer import Committer
from counterfoil.store.transactions import Store
from counterfoil.tools.toolbox import Toolbox

LAST_COMMIT_SECONDS = 5.0


class Tracer:
    """Is told of each commit of one driver, to make spans. This one makes none."""

    def saw(self, writer: RunWriter) -> None:
        """What was added has been committed, and the transaction is over."""

    def end(self) -> None:
        """The driver has let the run go."""


@dataclass(frozen=True)
class Runtime:
    folder: Folder
    store: Store
    keys: Keyring
    toolbox: Toolbox
    dispatch: Callable[[Credential, AnyOperation, Mapping[str, Any]], Any]
    consumers: Consumers
    kinds: Callable[[RunKind, RunContext], Kind]
    committer: Committer
    watcher: Watcher
    process_lock: ProcessLock
    live_output: LiveOutput
    tracer: Callable[[], Tracer] = Tracer
    capacity: Capacity = field(default_factory=Capacity)
    streamed: dict[str, Future[Any]] = field(default_factory=dict)
    """The runs that this process is carrying on because someone here is reading their stream."""

    def close(self) -> None:
        grace = WorkerSettings().grace
        with suppress(Error):
            grace = self.folder.settings().workers.grace
        self.capacity.close(grace.total_seconds(), LAST_COMMIT_SECONDS)
        self.watcher.close()

"""The parts of an open project that a run needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from counterfoil.journal.keys import Keyring
from counterfoil.journal.outbox import Consumers
from counterfoil.kernel.caller import Credential
from counterfoil.kernel.operation import Operation
from counterfoil.kernel.progress import Drafts
from counterfoil.project.folder import Folder
from counterfoil.runs.storage.writer import RunWriter
from counterfoil.store.transactions import Store
from counterfoil.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from counterfoil.runs.engine.kinds import Kind
    from counterfoil.runs.engine.lease import Lease
    from counterfoil.runs.state.entries import RunKind


class Tracer:
    """Is shown one driver's work, for traces. This one ignores it."""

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
    dispatch: Callable[[Credential, Operation[..., Any], Mapping[str, Any]], Any]
    consumers: Consumers
    kinds: Callable[[RunKind, Lease], Kind]
    tracer: Callable[[], Tracer] = Tracer
    drafts: Drafts = field(default_factory=Drafts)

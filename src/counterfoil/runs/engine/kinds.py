"""What differs between kinds of run. The driver, the ledger, the calls and the record are the same for all."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from counterfoil.journal.keys import Keyring
from counterfoil.project.folder import Folder
from counterfoil.runs.engine.call_snapshot import CallSnapshot
from counterfoil.runs.engine.steps import Step, Stop
from counterfoil.runs.storage.writer import RunSnapshot, RunWriter
from counterfoil.store.transactions import Store
from counterfoil.tools.interface import Tool
from counterfoil.tools.toolbox import Changed, Toolbox


@dataclass(frozen=True)
class RunContext:
    """What a run's kind, and its tools, may use while the run is being driven."""

    folder: Folder
    store: Store
    keys: Keyring
    toolbox: Toolbox
    commit: Callable[[], AbstractContextManager[RunWriter]]
    """Adds to the run, from any thread. Raises `Replaced` unless the run is still this driver's."""


class Kind(ABC):
    """One is made for each run that a driver takes."""

    advice = "Raise {limit} for the agent, then carry on with `runs fork --repin`."
    """What to do when the run has met a limit."""

    def __init__(self, context: RunContext) -> None:
        self.context = context

    @abstractmethod
    def proceed(self, writer: RunWriter) -> Stop | list[Step] | None:
        """Called in a commit when every call is settled. End the run, propose a call, or leave it to the model.

        A step that it gives has the key `MODEL`, and it is asked again when that has ended.
        """

    def tool(self, snapshot: RunSnapshot, call_info: CallSnapshot) -> Tool | Changed | None:
        """Called outside any transaction, in a call's preflight. `None` leaves it to the project's tools."""
        return None

    def close(self) -> None:  # noqa: B027
        """The driver has let the run go. A step that it gave up on may still be running."""

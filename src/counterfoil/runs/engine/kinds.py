"""What differs between kinds of run. The loop, the ledger, the calls and the record are the same for all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from counterfoil.runs.engine import finish

if TYPE_CHECKING:
    from counterfoil.runs.engine.lease import Lease
    from counterfoil.runs.engine.steps import Stop
    from counterfoil.runs.engine.tool_preflight import CallSnapshot
    from counterfoil.runs.storage.writer import RunSnapshot, RunWriter
    from counterfoil.tools.interface import Tool
    from counterfoil.tools.toolbox import Changed


class Kind:
    """One driver's view of one run. This is an agent's, and the base of the others."""

    advice = "Raise {limit} for the agent, then carry on with `runs fork --repin`."
    """What to do when the run has met a limit."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease

    def proceed(self, writer: RunWriter) -> Stop | None:
        """Called in a commit when every call is settled. End the run, propose a call, or leave it to the model."""
        return finish.of_answer(writer) if writer.run.answered else None

    def tool(self, snapshot: RunSnapshot, subject: CallSnapshot) -> Tool | Changed | None:
        """Called outside any transaction, as a call is screened. `None` leaves it to the project's tools."""
        return None

    def close(self) -> None:
        """The driver has let the run go. A step that it gave up on may still be running."""


class SingleCall(Kind):
    def proceed(self, writer: RunWriter) -> Stop:
        return finish.of_call(writer)

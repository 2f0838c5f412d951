"""The typed events of a run's stream, and the operation that every stream is built on."""

from datetime import timedelta
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from counterfoil.kernel.clock import Duration
from counterfoil.kernel.contract import View
from counterfoil.kernel.operation import Authenticated, Effect, Operation
from counterfoil.runs.contract.runs import OneRun, RunView
from counterfoil.runs.state.states import CallState

LONGEST_WAIT = timedelta(seconds=30)


class _Event(View):
    cursor: str
    """Where a stream would go on from, after this event."""


class TextEvent(_Event):
    type: Literal["text"] = "text"
    text: str
    request: int
    """The model request that it answers. Each reply has its own number."""


class TextDiscarded(_Event):
    """The text of that request was cut off, and is no part of the run."""

    type: Literal["text_discarded"] = "text_discarded"
    request: int


class CallStarted(_Event):
    type: Literal["call_started"] = "call_started"
    call: str
    tool: str | None
    arguments: dict[str, Any] | None
    """`None` once they have been erased."""


class CallProgress(_Event):
    type: Literal["progress"] = "progress"
    call: str
    text: str


class CallEnded(_Event):
    """A call that was refused ends without having started."""

    type: Literal["call_finished"] = "call_finished"
    call: str
    tool: str | None
    state: CallState
    result: Any


class RunWaiting(_Event):
    """The run needs a person. `ended` follows."""

    type: Literal["waiting"] = "waiting"
    run: RunView


class StreamEnded(_Event):
    """The last event of a stream. The run has finished, or is waiting or held."""

    type: Literal["ended"] = "ended"
    run: RunView


StreamEvent: TypeAlias = Annotated[
    TextEvent | TextDiscarded | CallStarted | CallProgress | CallEnded | RunWaiting | StreamEnded,
    Field(discriminator="type"),
]


class RunUpdates(View):
    items: list[StreamEvent]
    run: str
    cursor: str
    """For the next call."""

    @property
    def ended(self) -> bool:
        return any(event.type == "ended" for event in self.items[-1:])


class ListUpdates(OneRun):
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,20}(\.[0-9]{1,20}){3}$")] | None = None
    """That of the last event or page that you have."""
    wait: Annotated[Duration, Field(le=LONGEST_WAIT)] | None = None
    """If there is nothing new, how long to wait for something."""


UPDATES = Operation(
    name="runs.updates",
    summary="Give a run's text, calls and progress since a cursor, as typed events.",
    request=ListUpdates,
    result=RunUpdates,
    effect=Effect.READ,
    scope="runs:read",
    mode=Authenticated,
    example=lambda: ListUpdates(id="run_7f3a"),
)

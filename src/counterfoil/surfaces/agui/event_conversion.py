"""Converts a run's typed events to AG-UI's."""

from collections.abc import Iterator
from typing import Any

from ag_ui import core as ag

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Error
from counterfoil.runs.contract import stream
from counterfoil.runs.contract.runs import RunView
from counterfoil.runs.state.states import State
from counterfoil.surfaces.agui.interrupts import Position, interrupts_of
from counterfoil.surfaces.shared.offered_operations import standing


class EventConverter:
    """For one response. It closes each message that it opens, and announces each call once, before its result."""

    def __init__(self, asked: ag.RunAgentInput, start: Position) -> None:
        self._ids: dict[str, Any] = {"thread_id": asked.thread_id, "run_id": asked.run_id}
        self._run = start.run
        self._announced = set(start.announced)
        self._open: str | None = None

    def started(self) -> ag.BaseEvent:
        return ag.RunStartedEvent(protocol_version=ag.PROTOCOL_VERSION, metadata={"run": self._run}, **self._ids)

    def failed(self, error: Error) -> Iterator[ag.BaseEvent]:
        yield from self._close_message()
        yield ag.RunErrorEvent(message=_text(str(error)), code=error.code)

    def convert(self, event: stream.StreamEvent) -> Iterator[ag.BaseEvent]:
        if isinstance(event, stream.TextEvent):
            if (id := self._message_id(event.request)) != self._open:
                yield from self._close_message()
                self._open = id
                yield ag.TextMessageStartEvent(message_id=id, role="assistant")
            yield ag.TextMessageContentEvent(message_id=id, delta=_text(event.text))
            return
        if isinstance(event, stream.CallProgress):
            content = {"toolCallId": event.call, "text": event.text}
            yield ag.ActivitySnapshotEvent(
                message_id=f"{event.call}-progress", activity_type="progress", content=content
            )
            return
        yield from self._close_message()
        match event:
            case stream.TextDiscarded():
                yield ag.CustomEvent(name="text_discarded", value={"messageId": self._message_id(event.request)})
            case stream.CallStarted():
                yield from self._announce(event.call, event.tool, event.arguments)
            case stream.CallEnded():
                yield from self._announce(event.call, event.tool, None)
                yield ag.ToolCallResultEvent(
                    message_id=f"{event.call}-result",
                    tool_call_id=event.call,
                    content=_text(event.result),
                    role="tool",
                    metadata={"state": event.state},
                )
            case stream.StreamEnded():
                for approval in event.run.approvals:
                    yield from self._announce(approval.call, approval.tool, approval.arguments)
                yield self._ending(event.run, event.cursor)

    def _ending(self, run: RunView, cursor: str) -> ag.BaseEvent:
        match run.state:
            case State.SUCCEEDED:
                result = jsontext.portable(run.output)
                return ag.RunFinishedEvent(outcome=ag.RunFinishedSuccessOutcome(), result=result, **self._ids)
            case State.CANCELLED:
                return ag.RunFinishedEvent(outcome=ag.RunFinishedCancelledOutcome(), **self._ids)
            case State.WAITING:
                outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts_of(run, cursor))
                return ag.RunFinishedEvent(outcome=outcome, **self._ids)
        return ag.RunErrorEvent(message=_text(standing(run)), code=run.reason, metadata={"state": run.state})

    def _announce(self, call: str, tool: str | None, arguments: dict[str, Any] | None) -> Iterator[ag.BaseEvent]:
        if call not in self._announced:
            self._announced.add(call)
            yield ag.ToolCallStartEvent(tool_call_id=call, tool_call_name=tool or "unknown")
            yield ag.ToolCallArgsEvent(tool_call_id=call, delta=_text(arguments or {}))
            yield ag.ToolCallEndEvent(tool_call_id=call)

    def _close_message(self) -> Iterator[ag.BaseEvent]:
        if self._open:
            yield ag.TextMessageEndEvent(message_id=self._open)
            self._open = None

    def _message_id(self, request: int) -> str:
        return f"{self._run}-{request}"


def _text(value: Any) -> str:
    return jsontext.well_formed(value) if isinstance(value, str) else jsontext.encode(value).decode()

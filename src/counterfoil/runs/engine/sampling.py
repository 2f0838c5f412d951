"""A model call that a tool asks for. It is recorded and charged like any other, and stays out of the conversation."""

import threading
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError
from typing import Literal

from counterfoil.kernel import crash_points, jsontext
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Error
from counterfoil.kernel.event_loop import ENGINE, Job
from counterfoil.models import client as provider
from counterfoil.models.contract import AssistantMessage, Failure
from counterfoil.models.formats.registry import wire_for
from counterfoil.runs.conversation.history import said_in
from counterfoil.runs.engine import model_turn
from counterfoil.runs.engine.kinds import RunContext
from counterfoil.runs.state.entries import ModelReplied
from counterfoil.runs.storage.writer import RunWriter
from counterfoil.tools.interface import ToolError

MAX_SAMPLES_PER_CALL = 8


def sample(
    context: RunContext,
    call_id: str,
    system: str,
    messages: Sequence[tuple[Literal["user", "assistant"], str]],
    most: int,
    *,
    place: int | None = None,
    sources: Collection[str] = (),
    stop: threading.Event | None = None,
) -> str:
    """With a `place`, whose number its caller bounds, `recorded_reply` finds the reply again."""
    with context.commit() as writer:
        run = writer.run
        if writer.manifest.model is None:
            raise ToolError("This call was made without a model, so there is none to ask.")
        if run.cancel_requested or (stop and stop.is_set()) or run.calls[call_id].stage != "running":
            raise ToolError("The call is no longer running.")
        if place is None and sum(attempt.request.call == call_id for attempt in run.attempts) >= MAX_SAMPLES_PER_CALL:
            raise ToolError(f"One call may ask the model {MAX_SAMPLES_PER_CALL} times at most.")
        pinned = writer.snapshot.model
        most = max(16, min(most, pinned.max_output_tokens or most, 1_000_000))
        model = pinned.model_copy(update={"max_output_tokens": most, "thinking": None, "background": False})
        wire = wire_for(model)
        head, tail = wire.envelope(model, system, [], None)
        before, after = (glue.encode() for glue in wire.user())
        rendered = (
            before + jsontext.encode(jsontext.well_formed(text)) + after
            if role == "user"
            else wire.write(AssistantMessage(text))
            for role, text in messages
        )
        body = head + b",".join(rendered) + tail
        part = writer.contents.part(writer.put_bytes(body, sources))
        what = {"body": part.ref, "call": call_id, "place": place, "digest": digest(body, part.salt)}
        attempt = model_turn.reserve(writer, context.folder, model, len(body), **what)
        if isinstance(attempt, Error):
            raise ToolError(attempt.message)
        step, time_left = run.step, run.ledger.time_left(writer.manifest.limits)

    timeout = min(model.timeout, time_left or model.timeout)
    asking = provider.ask(model, body, step=step, taken_ids=frozenset(), timeout=timeout, folder=context.folder)
    try:
        result = Job(ENGINE.get(), asking).result_unless(stop)
    except CancelledError:
        result = provider.STOPPED
    crash_points.point("after_model")
    with context.commit() as writer:
        model_turn.record_outcome(writer, number=attempt.request.number, result=result)
    if isinstance(result, Failure):
        raise ToolError(result.message)
    return result.said.text


def recorded_reply(writer: RunWriter, call_id: str, place: int) -> str | None:
    """What the model said when this call last asked it at this place, or `None` if it is to be asked now.

    Raises `ToolError` if that request failed, and must not be sent again.
    """
    asked = [each for each in writer.run.attempts if (each.request.call, each.request.place) == (call_id, place)]
    if not asked or writer.manifest.model is None:
        return None
    outcome = asked[-1].outcome
    if isinstance(outcome, ModelReplied):
        return said_in(writer.snapshot, writer.contents, outcome).text
    if outcome is None or outcome.code == model_turn.CRASHED.code:
        if writer.snapshot.model.on_unknown == "resend" and writer.run.calls[call_id].stage == "running":
            return None
        raise ToolError(model_turn.CRASHED.message)
    raise ToolError(writer.contents.json(outcome.detail)["message"])

"""How a run stops, and what it leaves behind when it does."""

import re
from collections.abc import Callable
from typing import Any

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Error
from counterfoil.runs.asking import lose
from counterfoil.runs.contents import as_text
from counterfoil.runs.entries import Value
from counterfoil.runs.history import add_user_message, wire_of
from counterfoil.runs.record import Pen
from counterfoil.runs.states import State
from counterfoil.runs.steps import Stop
from counterfoil.tools.schemas import Schema

MAX_CORRECTIONS = 2

INTERRUPTED = Error("interrupted", "It was interrupted.", "Nothing will carry it on until you resume it.")

_ENDED = {State.CANCELLED: "was cancelled", State.FAILED: "failed"}
_FENCED = re.compile(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", re.DOTALL)


def stop(pen: Pen, how: Stop) -> None:
    if how.state.final:
        for attempt in pen.run.unanswered.copy().values():
            lose(pen, attempt)
        for call in pen.run.open_calls:
            if call.stage in ("proposed", "accepted"):
                pen.finish(call, "refused", f"This call did not run, because the run {_ENDED[how.state]}.")
            elif call.stage == "unknown" and not call.has_effect:
                pen.finish(call, "failed", f"This call has no result, because the run {_ENDED[how.state]}.")
    pen.move(how.state, how.problem, wake_at=how.wake_at, output=how.output, child=how.child)


def keeps_dying(deaths: int) -> Error:
    message = f"Its process died or froze {deaths} times in a row, with no step completed in between."
    return Error("kills_its_worker", message, "Look for a tool that crashes, or that uses up the machine's memory.")


def of_call(pen: Pen) -> Stop:
    """A run of one call ends as that call did."""
    call = pen.run.open_calls[0]
    if call.stage == "succeeded":
        return Stop(State.SUCCEEDED, output=call.result)
    return Stop(State.FAILED, Error(f"call_{call.stage}", pen.contents.value(call.result)))


def of_answer(
    pen: Pen, *, accept: Callable[[Any], Value | Error] | None = None, corrections: int = MAX_CORRECTIONS
) -> Stop | None:
    """The end that the model's last message makes, or `None` if it has been asked to correct that message.

    `accept` turns a value that fits the output schema into the run's output, or says what is wrong with it.
    """
    run, reply = pen.run, pen.run.last_reply
    assert reply is not None
    text = wire_of(pen.manifest).read(pen.contents.part(reply.message).content).text

    def output(value: object) -> Value:
        written, structured = as_text(value)
        return Value(text=pen.put_text(written, [reply.message.part]), structured=structured)

    if reply.stop == "refusal":
        return Stop(State.FAILED, Error("model_declined", "The model declined to answer."), output=output(text))
    if pen.manifest.output_schema is None:
        cut = Error("output_cut", "The answer was cut off at the model's output limit.", "Raise max_output_tokens.")
        return Stop(State.SUCCEEDED, cut if reply.stop == "length" else None, output=output(text))

    try:
        fenced = _FENCED.fullmatch(text)
        value = jsontext.decode(fenced[1] if fenced else text)
        problem = Schema(pen.manifest.output_schema, "output_schema").problem(value)
    except jsontext.BadJson as error:
        problem = f"it is not JSON: {error}"
    if problem is not None:
        hint = "Simplify the schema, or use a model that supports structured output."
        hint = "It was cut off. Raise max_output_tokens." if reply.stop == "length" else hint
        fault = Error("invalid_output", f"The answer does not fit output_schema: {problem}.", hint)
        correction = f"That answer does not fit the required JSON Schema: {problem}."
    elif isinstance(verdict := (accept or output)(value), Value):
        return Stop(State.SUCCEEDED, output=verdict)
    else:
        fault, correction = verdict, verdict.message
    if sum(message.role == "user" for message in run.messages[run.prompt_at + 1 :]) >= corrections:
        return Stop(State.FAILED, fault)
    add_user_message(pen, pen.put_text(f"{correction} Answer again, with only the JSON.", [reply.message.part]))
    return None

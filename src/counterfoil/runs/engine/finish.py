"""Ends a run: turns the model's last reply, or a single call's result, into an output or a failure."""

import re
from collections.abc import Callable
from typing import Any

from counterfoil.context.manifest import Manifest
from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Error
from counterfoil.runs.conversation.history import add_user_message, said_in
from counterfoil.runs.engine.deferred_calls import give_up
from counterfoil.runs.engine.model_turn import mark_lost
from counterfoil.runs.engine.steps import Stop
from counterfoil.runs.state.entries import Value
from counterfoil.runs.state.fold import Run
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.contents import as_text
from counterfoil.runs.storage.writer import RunWriter
from counterfoil.tools.schemas import Schema

MAX_CORRECTIONS = 2

INTERRUPTED = Error("interrupted", "It was interrupted.", "Nothing will carry it on until you resume it.")

_ENDED = {State.CANCELLED: "was cancelled", State.FAILED: "failed"}
_FENCED = re.compile(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", re.DOTALL)
# The forms in which open models' chat templates spell a call.
_WRITTEN_CALL = re.compile(
    r"""
      (?:<tool_call>\s*)? <function=(?P<tagged>[\w-]+) .*
    | (?:\[TOOL_CALLS\]|\[)? (?P<named>[\w-]+) (?:\(.*\)\]? | (?:\[ARGS\])?\{.*\})
    | (?P<opening><tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>)? \s* (?P<json>[\[{].*[\]}]) \s* (?:</tool_call>)?
    """,
    re.DOTALL | re.VERBOSE,
)
_MALFORMED_CALL = Error(
    "malformed_call",
    "The model kept writing a tool call that could not be read as one.",
    "Use a model that is trained to call tools, and check that its server has tool calling switched on.",
)
_EMPTY_ANSWER = Error("empty_answer", "The model's answer was empty.", "Ask again, or use another model.")
_ALL_THINKING = Error(
    "empty_answer",
    "The model reached its output limit before it began to answer.",
    "Raise max_output_tokens or the token limit, or lower thinking.",
)


def stop(writer: RunWriter, how: Stop) -> None:
    if how.state.final:
        for attempt in writer.run.unanswered.copy().values():
            mark_lost(writer, attempt)
        for call in writer.run.open_calls:
            if call.stage in ("proposed", "accepted"):
                writer.finish(call, "refused", f"This call did not run, because the run {_ENDED[how.state]}.")
            elif call.stage == "pending":
                give_up(writer, call, f"Its result had not come when the run {_ENDED[how.state]}.")
            elif call.stage == "unknown" and not call.has_effect:
                writer.finish(call, "failed", f"This call has no result, because the run {_ENDED[how.state]}.")
    writer.move(how.state, how.problem, wait=how.wait, output=how.output)


def crash_loop(crashes: int) -> Error:
    message = f"Its process died or froze {crashes} times in a row, with no step completed in between."
    return Error("kills_its_worker", message, "Look for a tool that crashes, or that uses up the machine's memory.")


def content_erased(run: Run) -> Error:
    made = sorted({str(call.proposal.tool) for call in run.calls.values() if call.has_effect and call.dispatches})
    already = f" It had already called {', '.join(made)}: do not ask for that again." if made else ""
    return Error("content_erased", f"Content that this run needs has been erased.{already}", "Cancel it.")


def of_call(writer: RunWriter) -> Stop:
    """A run of one call ends as that call did."""
    call = writer.run.open_calls[0]
    if call.stage == "succeeded":
        return Stop(State.SUCCEEDED, output=call.result)
    return Stop(State.FAILED, Error(f"call_{call.stage}", writer.contents.value(call.result)))


def of_answer(
    writer: RunWriter,
    *,
    accept: Callable[[Any], Value | Error] | None = None,
    corrections: int = MAX_CORRECTIONS,
    rejected: str | None = None,
) -> Stop | None:
    """The end that the model's last message makes, or `None` if it has been asked to correct that message.

    `accept` turns a value that fits the output schema into the run's output, or says what is wrong with it.
    `rejected` is what the agent's output class found wrong with it.
    """
    run, reply = writer.run, writer.run.last_reply
    assert reply is not None
    text = said_in(writer.snapshot, writer.contents, reply).text

    def output(value: object) -> Value:
        written, structured = as_text(value)
        return Value(text=writer.put_text(written, [reply.message.part]), structured=structured)

    if reply.stop == "refusal":
        return Stop(State.FAILED, Error("model_declined", "The model declined to answer."), output=output(text))

    def correct(fault: Error, correction: str) -> Stop | None:
        if run.corrections >= corrections:
            return Stop(State.FAILED, fault)
        add_user_message(writer, writer.put_text(correction, [reply.message.part]))
        return None

    if reply.stop == "malformed_call" or (writer.manifest.output_schema is None and _is_a_call(text, writer.manifest)):
        return correct(_MALFORMED_CALL, "That was not a tool call, and nothing ran. Call the tool properly, or answer.")
    if not text.strip():
        if reply.stop == "length":
            return Stop(State.FAILED, _ALL_THINKING)
        return correct(_EMPTY_ANSWER, "That reply was empty. Give your answer.")
    if writer.manifest.output_schema is None:
        cut = Error("output_cut", "The answer was cut off at the model's output limit.", "Raise max_output_tokens.")
        return Stop(State.SUCCEEDED, cut if reply.stop == "length" else None, output=output(text))

    try:
        value = jsontext.decode(_unfenced(text))
        problem = Schema(writer.manifest.output_schema, "output_schema").problem(value)
    except jsontext.BadJson as error:
        problem = f"it is not JSON: {error}"
    if problem is not None:
        hint = "Simplify the schema, or use a model that supports structured output."
        hint = "It was cut off. Raise max_output_tokens." if reply.stop == "length" else hint
        fault = Error("invalid_output", f"The answer does not fit output_schema: {problem}.", hint)
        correction = f"That answer does not fit the required JSON Schema: {problem}."
    elif rejected is not None:
        hint = "Say in the agent's instructions what its validators require."
        fault = Error("invalid_output", f"The answer was rejected: {rejected}.", hint)
        correction = f"That answer was rejected: {rejected}."
    elif isinstance(verdict := (accept or output)(value), Value):
        return Stop(State.SUCCEEDED, output=verdict)
    else:
        fault, correction = verdict, verdict.message
    return correct(fault, f"{correction} Answer again, with only the JSON.")


def json_text(writer: RunWriter) -> str:
    """The model's last message, without any code fence around it."""
    assert writer.run.last_reply is not None
    return _unfenced(said_in(writer.snapshot, writer.contents, writer.run.last_reply).text)


def _unfenced(text: str) -> str:
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _is_a_call(text: str, manifest: Manifest) -> bool:
    """Whether an answer is nothing but a call of one of the run's tools, which the server did not read as one."""
    written = _WRITTEN_CALL.fullmatch(_unfenced(text).strip())
    if written is None:
        return False
    if name := written["tagged"] or written["named"]:
        return manifest.tool(name) is not None
    try:
        value = jsontext.decode(written["json"])
    except jsontext.BadJson:
        return written["opening"] is not None
    call = value[0] if isinstance(value, list) and value else value
    call = call["function"] if isinstance(call, dict) and isinstance(call.get("function"), dict) else call
    if not isinstance(call, dict) or call.keys().isdisjoint(("arguments", "parameters", "input")):
        return False
    return manifest.tool(str(call.get("name") or call.get("tool"))) is not None

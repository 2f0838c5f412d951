"""The steps that run a tool: the call itself, its status query, and the hooks that follow its result."""

import asyncio
import inspect
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal, TypedDict

from counterfoil.journal.entries import PartRef
from counterfoil.kernel import crash_points
from counterfoil.kernel.attachments import Attachment
from counterfoil.kernel.clock import format_duration
from counterfoil.models.attachments import MeasuredAttachment
from counterfoil.runs.engine.call_snapshot import CallSnapshot
from counterfoil.runs.engine.child_runs import Suspended
from counterfoil.runs.engine.deferred_calls import Deferral, await_event, defer, length_of
from counterfoil.runs.engine.kinds import RunContext
from counterfoil.runs.engine.lease import Replaced
from counterfoil.runs.engine.process_lock import Holder
from counterfoil.runs.engine.runtime import Runtime
from counterfoil.runs.engine.sampling import sample
from counterfoil.runs.engine.steps import OnLoop, Outcome, Step
from counterfoil.runs.engine.tool_preflight import has_post_hooks, live_tool
from counterfoil.runs.engine.tool_results import NOT_RECORDED, ToolResult, of_effect, recorded
from counterfoil.runs.state import entries as e
from counterfoil.runs.storage.contents import as_text
from counterfoil.runs.storage.writer import RunWriter
from counterfoil.tools import event_loop
from counterfoil.tools.hooks import HookOutcome, load_hooks
from counterfoil.tools.interface import (
    Described,
    DidNotHappen,
    Errored,
    Happened,
    OutcomeUnknown,
    Owner,
    Pending,
    Tool,
    ToolContext,
    ToolError,
    WithAttachments,
)
from counterfoil.tools.secret_masking import diagnostic_of, masked
from counterfoil.tools.toolbox import Changed

MAX_MESSAGE_CHARACTERS = 4000
EFFECT_UNKNOWN = (
    "The call ran and reported an error. It is not known whether it took effect, so check before repeating it."
)

Cause = Literal["crash", "timeout", "exception"]


class _ErrorTexts(TypedDict):
    detail: str
    """For the model and for members."""
    diagnostic: str
    """For operators."""


@dataclass(frozen=True)
class CallHost:
    """What a running tool can ask of its run."""

    context: RunContext
    call_id: str
    progress: Callable[[str], None]
    owner: Owner | None

    @property
    def loop(self) -> AbstractEventLoop | None:
        return self.context.toolbox.loop

    @property
    def deps(self) -> Callable[[ToolContext], Any] | None:
        return self.context.toolbox.deps

    def record(self, references: Mapping[str, str]) -> None:
        # A replaced driver records nothing, and failing the tool halfway through its effect would help nobody.
        with suppress(Replaced), self.context.commit() as writer:
            snapshot = writer.contents.shown(writer.run.calls[self.call_id].references, erased={}) or {}
            added = {name: value[:MAX_MESSAGE_CHARACTERS] for name, value in references.items()}
            writer.add(e.CallReferenced(call=self.call_id, references=writer.put(snapshot | added)))

    def sample(self, system: str, messages: Sequence[tuple[Literal["user", "assistant"], str]], max_tokens: int) -> str:
        try:
            return sample(self.context, self.call_id, system, messages, max_tokens)
        except ToolError as refusal:  # That the model was not asked says nothing of what the tool has done so far.
            raise Errored(str(refusal)) from None


def invoke(
    runtime: Runtime, holder: Holder, call_info: CallSnapshot, tool: Tool, attempt: int, timeout: timedelta
) -> Step:
    """One attempt, whose intent is in the commit that this step follows."""
    unknown = partial(mark_unknown, call_id=call_info.call_id, attempt=attempt)
    unwanted = threading.Event()
    # On the application's loop, a cancelled await may leave behind a thread that cannot be seen from here.
    unseen = runtime.toolbox.loop is not None and call_info.spec.kind == "python" and call_info.spec.effect != "read"

    def finished(ending: e.Ending, text: str, **more: Any) -> Outcome:
        def record(writer: RunWriter) -> None:
            call = writer.run.calls[call_info.call_id]
            if ending != "succeeded" and call.may_have_acted:
                unknown(
                    writer, cause="exception", detail=f"An earlier attempt may have taken effect. The last said: {text}"
                )
            elif call.stage == "running" and call.dispatches == attempt:
                writer.finish(call, ending, text, **more)

        return record

    def raised(error: BaseException) -> Outcome:
        if isinstance(error, ToolError):
            return finished("failed", str(error) or "The tool refused.")
        if isinstance(error, Errored):
            reads = call_info.spec.effect == "read"
            return finished("failed", str(error)) if reads else finished("errored", f"{EFFECT_UNKNOWN} {error}")
        if isinstance(error, Suspended):
            return error.outcome
        if unseen and event_loop.cut_short(error):
            holder.lose_track()
            return partial(unknown, cause="timeout", **_described("It", error))
        return partial(unknown, cause="exception", **_described("It", error))

    def returned(result: ToolResult, attachments: Sequence[MeasuredAttachment], ctx: ToolContext) -> Outcome:
        more = {"quotes": tuple(dict.fromkeys(ctx.quoted)), "hooks_due": has_post_hooks(runtime, call_info.spec)}
        return finished("succeeded", result.text, structured=result.structured, attachments=attachments, **more)

    def on_thread(stop: threading.Event) -> list[Outcome]:
        ctx = call_info.context(stop, unwanted)
        try:
            if isinstance(given := tool.invoke(ctx), Deferral):
                outcome = defer(runtime, call_info.call_id, attempt, given)
            else:
                outcome = returned(result := _result_of(given, call_info), result.measured(), ctx)
        except BaseException as error:
            outcome = raised(error)
        crash_points.point("after_tool")
        return [outcome]

    async def on_loop(stop: threading.Event) -> list[Outcome]:
        ctx = call_info.context(stop, unwanted)
        try:
            if isinstance(given := await event_loop.with_its_threads(tool.invoke(ctx)), Deferral):
                outcome = defer(runtime, call_info.call_id, attempt, given)
            else:
                result = _result_of(given, call_info)
                outcome = returned(result, await asyncio.to_thread(result.measured) if result.attachments else (), ctx)
        except BaseException as error:
            outcome = raised(error)
        if unseen and stop.is_set():
            holder.lose_track()
        crash_points.point("after_tool")
        return [outcome]

    work = OnLoop(event_loop.loop(), on_loop) if inspect.iscoroutinefunction(tool.invoke) else on_thread
    late = partial(unknown, cause="timeout", detail=f"It did not answer within {format_duration(timeout)}.")
    return Step(call_info.call_id, work, timeout, late, None if call_info.spec.effect == "read" else unwanted)


def mark_unknown(
    writer: RunWriter, *, call_id: str, attempt: int, cause: Cause, detail: str, diagnostic: str = ""
) -> None:
    call = writer.run.calls[call_id]
    if call.stage == "running" and call.dispatches == attempt:
        writer.add(
            e.CallUnknown(
                call=call_id,
                cause=cause,
                detail=_note(writer, detail),
                diagnostic=_note(writer, diagnostic) if diagnostic else None,
            )
        )


def query_status(runtime: Runtime, call_info: CallSnapshot, query: str) -> Step:
    """Ask the tool's `reconcile` what became of an attempt. Anything but a clear answer leaves it unknown."""

    def record(
        writer: RunWriter, *, answer: object, detail: str = "", diagnostic: str = "", hooks_due: bool = False
    ) -> None:
        call = writer.run.calls[call_info.call_id]
        if call.stage != "unknown" or call.answer is not None or call.query is None or call.query.query != query:
            return
        answered = partial(e.StatusAnswered, call=call.id, query=query)
        if isinstance(answer, Happened):
            result = reconciled_result(answer.result)
            writer.add(answered(verdict="happened"))
            more: dict[str, Any] = {"structured": result.structured, "attachments": result.measured()}
            writer.finish(call, "succeeded", result.text, hooks_due=hooks_due, **more)
        elif isinstance(answer, Pending) and call.deferred is None:  # It was cut off before it could say so itself.
            writer.add(answered(verdict="happened"))
            await_event(runtime, writer, call, answer.key, writer.tx.now + length_of(answer))
        elif isinstance(answer, DidNotHappen):
            writer.add(answered(verdict="did_not_happen"))
        else:
            writer.add(
                answered(
                    verdict="unknown",
                    detail=_note(writer, detail),
                    diagnostic=_note(writer, diagnostic) if diagnostic else None,
                )
            )

    def work(stop: threading.Event) -> list[Outcome]:
        try:
            tool = live_tool(runtime, call_info)
            if isinstance(tool, Changed) or tool.reconcile is None:
                how = tool.how if isinstance(tool, Changed) else "it no longer has one"
                return [partial(record, answer=None, detail=f"The tool's status query could not be made: {how}.")]
            if isinstance(answer := tool.reconcile(call_info.context(stop)), Pending):
                length_of(answer)
                return [partial(record, answer=answer, detail="The status query says that it is still pending.")]
        except BaseException as error:
            return [partial(record, answer=None, **_described("The status query", error))]
        detail = f"The status query returned {type(answer).__name__}, and not Happened(...) or DidNotHappen()."
        return [partial(record, answer=answer, detail=detail, hooks_due=has_post_hooks(runtime, call_info.spec))]

    late = partial(record, answer=None, detail="The status query timed out.")
    return Step(call_info.call_id, work, call_info.spec.timeout, late)


def run_hooks_after(runtime: Runtime, call_info: CallSnapshot, result: Any) -> Step:
    """The result is already on the record, so a crash here repeats the hooks and never the call."""
    hooks = load_hooks(runtime.folder)

    def record(writer: RunWriter, *, said: HookOutcome) -> None:
        call = writer.run.calls[call_info.call_id]
        if not call.finished or call.settled:
            return
        sources, output = [call.finished.result.text.part], None
        if said.output is not None:
            text, structured = as_text(said.output)
            output = e.Value(text=writer.put_text(text, sources), structured=structured)
        feedback = writer.put_text(said.feedback, sources) if said.feedback else None
        writer.add(e.HooksRan(call=call.id, event="PostToolUse", hooks=said.ran, feedback=feedback, output=output))

    def work(stop: threading.Event) -> list[Outcome]:
        return [partial(record, said=hooks.after(call_info.spec, call_info.context(stop), result))]

    return Step(call_info.call_id, work)


def reconciled_result(result: Any) -> ToolResult:
    """What the model is told of an effect that is known to have happened, whatever shape its result is in."""
    if result is not None:
        with suppress(Exception):
            return recorded(result)
    return ToolResult(NOT_RECORDED)


def _result_of(result: Any, call_info: CallSnapshot) -> ToolResult:
    """A write that returned has happened. Only a read, which can be made again, is held to its output schema."""
    attachments: Sequence[Attachment] = ()
    if isinstance(result, WithAttachments):
        result, attachments = result.value, result.attachments
    reads, schema = call_info.spec.effect == "read", call_info.spec.output_schema
    if isinstance(result, Described):
        if reads:
            recorded(result.value, schema)
        # A procedure, or a program that made the call itself, relies on the shape that the tool declared.
        result, schema = result.whole() if call_info.manifest.model else result.value, None
    whole = WithAttachments(result, attachments)
    return recorded(whole, schema) if reads else of_effect(whole)


def _described(what: str, error: BaseException) -> _ErrorTexts:
    if isinstance(error, OutcomeUnknown):
        return {"detail": str(error), "diagnostic": masked(error.diagnostic)}
    return {"detail": f"{what} raised {type(error).__name__}.", "diagnostic": diagnostic_of(error)}


def _note(writer: RunWriter, text: str) -> PartRef:
    return writer.put_text(text[:MAX_MESSAGE_CHARACTERS])

"""Runs a model's answer to a question: checks its evidence before each request, and its citations at the end."""

from functools import partial

from counterfoil.answers import citations
from counterfoil.answers.evidence import Brief, Evidence
from counterfoil.answers.run_code_tool import CodeRunner
from counterfoil.answers.start import check_sandbox, switched_off
from counterfoil.kernel.errors import Error, Invalid, Unavailable
from counterfoil.runs.engine import finish
from counterfoil.runs.engine.call_snapshot import CallSnapshot
from counterfoil.runs.engine.kinds import Kind, RunContext
from counterfoil.runs.engine.steps import Stop
from counterfoil.runs.state.states import State
from counterfoil.runs.storage.access import OWNER_GONE, owner_of
from counterfoil.runs.storage.writer import RunSnapshot, RunWriter
from counterfoil.search.index_reader import Indexes
from counterfoil.tools.interface import Tool

_WITHDRAWN = Error(
    "evidence_withdrawn",
    "A source that the answer had used has been removed, or may no longer be read by its owner.",
    "Ask again.",
)


class AnswerKind(Kind):
    advice = "Raise {limit} under [answers], and ask again."

    def __init__(self, context: RunContext, indexes: Indexes) -> None:
        super().__init__(context)
        self._evidence: Evidence | None = None
        self._explorer = CodeRunner(context, indexes)

    def proceed(self, writer: RunWriter) -> Stop | None:
        """Comes before every request, so no text is sent or returned once its owner may not read it."""
        run, owner = writer.run, owner_of(writer)
        if owner is None:
            return Stop(State.FAILED, Error(OWNER_GONE.code, OWNER_GONE.message))
        assert run.accepted.brief is not None
        writer.tx.caller = owner
        evidence = self._evidence = self._evidence or Evidence(Brief(**writer.contents.json(run.accepted.brief)))
        if evidence.withdrawn(writer.tx, run.quoted):
            return Stop(State.FAILED, _WITHDRAWN)
        if off := switched_off(self.context.folder, evidence.brief.engine):
            return Stop(State.FAILED, off)
        if not evidence.brief.sources:
            return Stop(State.SUCCEEDED, output=citations.no_answer(writer, evidence))

        single = evidence.brief.engine == "standard"
        if run.answered:
            accept = partial(citations.accept, writer, evidence)
            return finish.of_answer(writer, accept=accept, corrections=0 if single else finish.MAX_CORRECTIONS)
        if single:
            return Stop(State.FAILED, _why_no_answer(writer)) if run.attempts else None
        try:
            check_sandbox()
        except Unavailable as error:  # Another process may have it, so the run goes back to the queue.
            raise Invalid(error.code, error.message, error.hint) from None
        return None

    def tool(self, snapshot: RunSnapshot, call_info: CallSnapshot) -> Tool:
        return Tool(spec=call_info.spec, invoke=self._explorer.run_code)

    def close(self) -> None:
        self._explorer.close()


def _why_no_answer(writer: RunWriter) -> Error:
    """The standard engine has one request, and does not repeat it."""
    if not writer.run.failures:
        return Error("invalid_output", "The model called a tool, though it was given none.", "Ask again.")
    detail = writer.contents.json(writer.run.failures[-1].detail)
    return Error(writer.run.failures[-1].code, detail["message"], detail["hint"] or "Ask again.")

"""The `run_code` tool: an interpreter that lasts for a whole answer, whichever processes drive it.

Its memory is never stored, since it may hold all the evidence. A driver that lacks it runs the recorded code again,
against the recorded replies of leaves and children, and checks that each piece gives the result that was recorded.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple

from counterfoil.answers.evidence import Brief, Evidence
from counterfoil.answers.evidence_search import EvidenceSearch
from counterfoil.answers.sandbox_functions import HostFunctions
from counterfoil.runs.engine.kinds import RunContext
from counterfoil.search.index_reader import Indexes
from counterfoil.tools.interface import ToolContext

if TYPE_CHECKING:
    from counterfoil.answers.sandbox import Result, Sandbox


class _Piece(NamedTuple):
    """Code that has been run."""

    call: str
    code: str
    result: Result
    part: str


class CodeRunner:
    def __init__(self, context: RunContext, indexes: Indexes) -> None:
        self._context = context
        self._searcher = EvidenceSearch(indexes)
        self._evidence: Evidence | None = None
        self._sandbox: Sandbox | None = None
        self._fed: list[str] = []
        """The calls whose code the sandbox has run."""
        self._busy = threading.Lock()
        self._closed = False

    def run_code(self, ctx: ToolContext) -> Result:
        try:
            with self._busy:
                try:
                    result = self._run(ctx)
                except BaseException:
                    self._discard()
                    raise
                if result.get("reset"):
                    self._discard()
                return result
        finally:
            if self._closed:
                self.close()

    def close(self) -> None:
        """Never waits. Code that is still running closes the sandbox when it ends, which its limits ensure."""
        self._closed = True
        if self._busy.acquire(blocking=False):
            try:
                self._discard()
            finally:
                self._busy.release()

    def _run(self, ctx: ToolContext) -> Result:
        from counterfoil.answers.sandbox import RESET, Sandbox

        with self._context.commit() as writer:
            run, contents = writer.run, writer.contents
            assert run.accepted.brief is not None
            evidence = self._evidence = self._evidence or Evidence(Brief(**contents.json(run.accepted.brief)))
            earlier: list[_Piece] = []
            for call in run.calls.values():
                if call.accepted and call.finished and call.stage == "succeeded":
                    code, value = contents.json(call.accepted.arguments)["code"], call.finished.result
                    piece = _Piece(call.id, code, result := contents.value(value), value.text.part)
                    earlier = [*earlier, piece] if isinstance(result, dict) and not result.get("reset") else []
            now, own = run.attempts[0].at, run.calls[ctx.call_id].accepted
            assert own is not None

        def feed(call: str, code: str, quoted: list[str]) -> Result:
            assert self._sandbox is not None
            functions = HostFunctions(self._context, evidence, self._searcher, ctx, call, quoted)
            result = self._sandbox.run(code, functions.offered())
            functions.raise_if_halted()
            self._fed.append(call)
            return result

        if self._sandbox is None or self._fed != [piece.call for piece in earlier]:
            self._discard()
            self._sandbox = Sandbox(evidence.brief.sandbox, now)
            if any(feed(piece.call, piece.code, []) != piece.result for piece in earlier):
                return {"error": f"Earlier code did not repeat itself, so this did not run.{RESET}", "reset": True}
        # Variables carry text from one call to the next, so each result descends from the one before.
        ctx.quoted.extend([own.arguments.part, *(piece.part for piece in earlier[-1:])])
        return feed(ctx.call_id, ctx.arguments["code"], ctx.quoted)

    def _discard(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox, self._fed = None, []

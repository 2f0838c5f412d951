"""What code in the sandbox can ask of the host. Every argument is untrusted."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from counterfoil.answers import prompts
from counterfoil.answers.evidence import Evidence, Excerpt, excerpts, revisions_of
from counterfoil.answers.evidence_search import EvidenceSearch
from counterfoil.answers.start import draft_of
from counterfoil.identity.authentication import active_user
from counterfoil.knowledge.contract import MAX_QUERY_CHARACTERS
from counterfoil.runs.engine import child_runs, sampling
from counterfoil.runs.engine.kinds import RunContext
from counterfoil.runs.state.entries import CallDelegated
from counterfoil.runs.storage.writer import RunWriter, read_trusted
from counterfoil.store.transactions import Tx
from counterfoil.tools.interface import ToolContext, ToolError

MAX_LISTED = 1000
MAX_READ = 500
MAX_FOUND = 100
LEAF_OUTPUT_TOKENS = 2048


class HostFunctions:
    """For the code of one call, whether it is running for the first time or being replayed."""

    def __init__(
        self,
        context: RunContext,
        evidence: Evidence,
        searcher: EvidenceSearch,
        ctx: ToolContext,
        call: str,
        quoted: list[str],
    ) -> None:
        """The lineage of all that is handed to the code is added to `quoted`."""
        self._context = context
        self._evidence = evidence
        self._searcher = searcher
        self._ctx = ctx
        self._call = call
        self._quoted = quoted
        self._places = itertools.count()
        self._halt: BaseException | None = None

    def offered(self) -> dict[str, Callable[..., Any]]:
        reading = {each.__name__: each for each in (self.sources, self.read, self.search)}
        delegating = {each.__name__: partial(self._spending, each) for each in (self.ask, self.delegate)}
        return {name: self._guarded(name, function) for name, function in (reading | delegating).items()}

    def raise_if_halted(self) -> None:
        if self._halt:
            raise self._halt

    def sources(self, start: object = 0, count: object = 100) -> list[dict[str, Any]]:
        first, most = _number("start", start), _number("count", count, MAX_LISTED)
        with self._reading() as tx:
            found = self._evidence.sources(tx, itertools.islice(self._evidence.brief.sources, first, first + most))
        self._quoted += revisions_of(found)
        return [source.listed() for source in found]

    def read(self, source: object, start: object = 0, count: object = 20) -> list[dict[str, str]]:
        handle, first, most = _text("source", source, 20), _number("start", start), _number("count", count, MAX_READ)
        with self._reading() as tx:
            if not (found := self._evidence.sources(tx, [handle])):
                raise ToolError(f"There is no source {handle}.")
            return self._shown(excerpts(tx, [(found[0], at) for at in range(found[0].size)[first : first + most]]))

    def search(self, query: object, limit: object = 10) -> list[dict[str, str]]:
        words, most = _text("query", query, MAX_QUERY_CHARACTERS), _number("limit", limit, MAX_FOUND)
        with self._reading() as tx:
            return self._shown(self._searcher.search(tx, self._evidence.sources(tx), words, most) if most else [])

    def ask(self, place: int, /, question: object, text: object) -> str:
        with self._context.commit() as writer:
            room = writer.manifest.limits.max_history_bytes
            assert room is not None
            message = f"Text:\n{_text('text', text, room)}\n\nQuestion: {_text('question', question, room)}"
            if len(message.encode()) > room:
                raise ToolError(f"The question and the text may be {room:,} bytes at most.")
            if (reply := sampling.recorded_reply(writer, self._call, place)) is not None:
                return reply
            self._check_still_readable(writer)
        how: dict[str, Any] = {"place": place, "sources": self._quoted, "stop": self._ctx.stop}
        return sampling.sample(self._context, self._call, prompts.LEAF, [("user", message)], LEAF_OUTPUT_TOKENS, **how)

    def delegate(self, place: int, /, question: object, sources: object = None) -> dict[str, Any]:
        """The first time, this ends the code. It is run again when the child has an answer for it."""
        asked, brief = _text("question", question, MAX_QUERY_CHARACTERS), self._evidence.brief
        chosen = list(brief.sources) if sources is None else sources
        if not isinstance(chosen, list | tuple) or not all(
            isinstance(id, str) and id in brief.sources for id in chosen
        ):
            raise ToolError("sources must be a list of the ids that sources() gives.")
        with self._context.commit() as writer:
            if child := writer.run.calls[self._call].children.get(place):
                return self._answer_of(writer, child)
            self._check_still_readable(writer)
            narrowed = {id: brief.sources[id] for id in chosen}
            opening = tuple(narrowed)[: prompts.LISTED_AT_FIRST]
            brief = brief.model_copy(update={"sources": narrowed, "opening": opening, "delegations": 0})
            draft = draft_of(writer.manifest, brief, asked, {}, sources=tuple(self._quoted))

        def start(writer: RunWriter) -> None:
            call = writer.run.calls[self._call]
            if call.stage == "running" and place not in call.children and not writer.run.cancel_requested:
                child_runs.start(self._context.keys, writer, call, draft, place)

        raise child_runs.Suspended(start)

    def _spending(self, function: Callable[..., Any], /, *given: object, **named: object) -> Any:
        """The allowance is spent, on the record, before the attempt is so much as looked at."""
        place, allowance = next(self._places), self._evidence.brief.delegations
        with self._context.commit() as writer:
            call = writer.run.calls[self._call]
            refusal = None
            if writer.run.accepted.parent:
                refusal = "A child cannot delegate."
            elif place not in call.delegations:
                if sum(len(each.delegations) for each in writer.run.calls.values()) < allowance:
                    writer.add(CallDelegated(call=call.id, place=place))
                else:
                    refusal = f"The allowance for ask and delegate, which is {allowance}, has been spent."
        if refusal:
            raise ToolError(refusal)
        return function(place, *given, **named)

    def _guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """The code may catch a refusal. After anything else, no function works and the code's result is dropped."""

        def guarded(*given: object, **named: object) -> Any:
            if self._ctx.cancelled:
                self._halt = self._halt or ToolError("The answer was stopped.")
            try:
                if not self._halt:
                    return function(*given, **named)
            except ToolError as refusal:
                raise RuntimeError(str(refusal)) from None
            except TypeError:
                raise TypeError(f"{name}() does not take those arguments.") from None
            except Exception as error:
                self._halt = error
            raise RuntimeError("Stopped.")

        guarded.__name__ = name
        return guarded

    @contextmanager
    def _reading(self) -> Iterator[Tx]:
        with self._context.store.read() as tx:
            self._as_owner(tx)
            yield tx

    def _as_owner(self, tx: Tx) -> None:
        if (owner := active_user(tx, self._ctx.credential.user_id, "run")) is None:
            raise ToolError("The answer's owner has been disabled.")
        tx.caller = owner

    def _check_still_readable(self, writer: RunWriter) -> None:
        """What the code hands on may be any text that it has read."""
        self._as_owner(writer.tx)
        if self._evidence.withdrawn(writer.tx, {*writer.run.quoted, *self._quoted}):
            raise ToolError("A source that was read has been withdrawn.")

    def _shown(self, found: Sequence[Excerpt]) -> list[dict[str, str]]:
        self._quoted += set(revisions_of(each.source for each in found))
        return [each.shown() for each in found]

    def _answer_of(self, writer: RunWriter, id: str) -> dict[str, Any]:
        child = read_trusted(writer.tx, self._context.keys, id, writer.run.tenant).run
        output = child.last_move.output
        if output is None or not isinstance(given := writer.contents.value(output), dict):
            raise ToolError(child_runs.why_no_answer(writer.contents, child))
        self._quoted += [
            output.text.part,
            *child.quoted,
            *filter(None, (each.get("revision") for each in given["citations"])),
        ]
        citations = [{"id": each["id"], "quote": each["quote"]} for each in given["citations"]]
        return {"answer": given["answer"], "citations": citations}


def _number(name: str, value: object, most: int = 10**9) -> int:
    if not isinstance(value, int) or not 0 <= value <= most:
        raise ToolError(f"{name} must be a whole number from 0 to {most:,}.")
    return value


def _text(name: str, value: object, most: int) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= most:
        raise ToolError(f"{name} must be a string of 1 to {most:,} characters.")
    return value

"""A thread as a conversation. Each message is a run."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from starlette.responses import Response

from counterfoil.answers.contract import Answer, Citation
from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Corrupt, Error, Invalid
from counterfoil.kernel.progress import Drafts
from counterfoil.knowledge.contract import Hits
from counterfoil.runs.contract.activity import Span, Timeline
from counterfoil.runs.contract.runs import RunView
from counterfoil.surfaces.console.page_request import PageRequest
from counterfoil.surfaces.console.templating import url
from counterfoil.surfaces.shared.responses import EventStream
from counterfoil.surfaces.shared.run_follower import follow

TURNS = 20
SPANS = 60
RECENT_RUNS = 100
DRAFT_SECONDS = 0.05


@dataclass(frozen=True)
class Turn:
    run: RunView
    spans: list[Span]
    cut: bool
    sources: list[Citation]


async def show(visit: PageRequest) -> Response:
    thread, mine = visit.query("thread"), {"started_by": visit.me.name}
    threads: dict[str, RunView] = {}
    for run in (await visit.call("runs.list", limit=RECENT_RUNS, **mine)).items:
        if run.thread:
            threads[run.thread] = run  # In the order of their last runs, and named for their first.
    turns, earlier = [], None
    if thread:
        page = await visit.call("runs.list", thread=thread, limit=TURNS, cursor=visit.query("cursor"), **mine)
        turns, earlier = [await _turn(visit, run) for run in reversed(page.items)], page.next
    agents = sorted(visit.dispatcher.settings().agents, key=lambda name: name != "default") or ["default"]
    context = {"thread": thread, "threads": threads, "turns": turns, "earlier": earlier, "agents": agents}
    return await visit.show("chat", key=secrets.token_urlsafe(16), **context)


async def send(visit: PageRequest) -> Response:
    if not (prompt := visit.field("prompt")):
        raise Invalid("invalid_request", "The message is empty.", "Write something first.")
    run = await visit.call(
        "runs.start", prompt=prompt, **{name: visit.field(name) or None for name in ("agent", "thread", "key")}
    )
    return visit.go(url("/chat", thread=run.thread))


async def stream(drafts: Drafts, visit: PageRequest) -> Response:
    """Says `change` when the run's record grows, and `draft` with the model's words if this process is driving it."""
    run = (await visit.call("runs.events", id=visit.id, limit=1)).run
    held = ExitStack()
    held.enter_context(await visit.dispatcher.stream_seat(visit.credential))
    return EventStream(_frames(visit, drafts, run), held)


async def _frames(visit: PageRequest, drafts: Drafts, run: str) -> AsyncGenerator[bytes, None]:
    pages, told = follow(visit.dispatcher, visit.credential, run), ""
    look = asyncio.ensure_future(anext(pages))
    try:
        with suppress(Error, StopAsyncIteration):  # Whatever went wrong, the page finds out when it next asks.
            while True:
                await asyncio.wait([look], timeout=DRAFT_SECONDS)
                if look.done():
                    yield b"event: change\ndata:\n\n" if look.result().items else b""
                    look = asyncio.ensure_future(anext(pages))
                if (draft := drafts.of(run)) != told:
                    more = {"text": draft.removeprefix(told), "anew": not (told and draft.startswith(told))}
                    yield b"event: draft\ndata: %s\n\n" % jsontext.encode(more)
                    told = draft
    finally:
        look.cancel()


async def _turn(visit: PageRequest, run: RunView) -> Turn:
    if run.state.final and run.usage.model_calls <= 1 and not run.usage.tool_calls:
        return Turn(run, [], False, [])
    try:
        page: Timeline = await visit.call("runs.timeline", id=run.id, limit=SPANS)
    except Corrupt as error:
        told = {
            "reason": error.code,
            "detail": f"{run.id} cannot be shown in full: {error.message}",
            "hint": error.hint,
        }
        return Turn(run.model_copy(update=told), [], False, [])
    found = (source for span in page.items if span.call for source in _sources(span.title, span.call.result))
    sources = {(source.collection, source.source, source.locator): source for source in found}
    return Turn(page.run, page.items, page.next is not None, list(sources.values()))


def _sources(tool: str, result: Any) -> Iterator[Citation]:
    """The passages that a call really returned, whatever the model goes on to say of them."""
    with suppress(ValidationError):  # It failed, or has been erased.
        if tool == "answers.ask":
            yield from Answer.model_validate(result).citations
        elif tool == "knowledge.search":
            for hit in Hits.model_validate(result).items:
                place = {"source": hit.document, "collection": f"{hit.owner}/{hit.collection}"}
                yield Citation.model_validate(dict(hit) | place | {"kind": "knowledge"})

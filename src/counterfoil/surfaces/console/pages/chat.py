"""The chat page: a thread shown as a conversation, in which a message starts a run or adds to one."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError
from starlette.datastructures import UploadFile
from starlette.responses import Response

from counterfoil.answers.contract import Answer, Citation
from counterfoil.kernel.attachments import BINARY, MEDIA_TYPES, Attachment, media_type_of
from counterfoil.kernel.errors import Conflict, Corrupt, Error, Invalid
from counterfoil.knowledge.contract import Hits
from counterfoil.runs.contract.activity import Span, Timeline
from counterfoil.runs.contract.runs import RunView
from counterfoil.surfaces.console.page_request import PageRequest
from counterfoil.surfaces.console.pages.runs import attachments_of
from counterfoil.surfaces.console.templating import url
from counterfoil.surfaces.shared.responses import EventStream, sse_frame
from counterfoil.surfaces.shared.run_follower import follow, updates

TURNS = 20
SPANS = 60
"""How many steps of a turn are shown. What its owner said is shown beyond them too."""
MAX_SPANS_READ = 1000
RECENT_RUNS = 100


@dataclass(frozen=True)
class Turn:
    run: RunView
    spans: list[Span]
    truncated: bool
    sources: list[Citation]


async def show(ctx: PageRequest) -> Response:
    thread, mine = ctx.query("thread"), {"started_by": ctx.me.name}
    threads: dict[str, RunView] = {}
    for run in (await ctx.call("runs.list", limit=RECENT_RUNS, **mine)).items:
        if run.thread:
            threads[run.thread] = run  # In the order of their last runs, and named for their first.
    turns, earlier = [], None
    if thread:
        page = await ctx.call("runs.list", thread=thread, limit=TURNS, cursor=ctx.query("cursor"), **mine)
        turns, earlier = [await _turn(ctx, run) for run in reversed(page.items)], page.next
    agents = sorted(ctx.dispatcher.settings().agents, key=lambda name: name != "default") or ["default"]
    context = {"thread": thread, "threads": threads, "turns": turns, "earlier": earlier, "agents": agents}
    context["attachments"] = {turn.run.id: await attachments_of(ctx, turn.run) for turn in turns}
    uploads = {"accept": ",".join(MEDIA_TYPES), "most": ctx.dispatcher.settings().server.max_body_bytes}
    return await ctx.render("chat", key=secrets.token_urlsafe(16), **context, **uploads)


async def send(ctx: PageRequest) -> Response:
    if not (prompt := ctx.field("prompt")):
        raise Invalid("invalid_request", "The message is empty.", "Write something first.")
    files = (each for each in ctx.form.getlist("attachments") if isinstance(each, UploadFile) and each.filename)
    fields = {name: ctx.field(name) or None for name in ("agent", "thread", "key")}
    attachments = [await _read(each) for each in files]
    start = partial(ctx.call, "runs.start", prompt=prompt, attachments=attachments, **fields)
    try:
        run = await start()
    except Conflict as busy:
        if busy.code != "thread_busy":
            raise
        if attachments:
            hint = "Send the text alone now, or both when the run has ended."
            raise Invalid("invalid_request", "A file cannot be added to a run that is under way.", hint) from None
        run = await _add_to_last_run(ctx, prompt) or await start()
    return ctx.redirect(url("/chat", thread=run.thread))


async def _add_to_last_run(ctx: PageRequest, text: str) -> Any:
    """`None` if it has just ended."""
    last = (await ctx.call("runs.list", thread=ctx.field("thread"), started_by=ctx.me.name, limit=1)).items[0]
    fields = {"id": last.id, "text": text}
    try:
        return await ctx.dispatcher.call(ctx.credential, "runs.send", fields, key=ctx.field("key") or None)
    except Conflict as error:
        if error.code != "run_finished":
            raise
    return None


async def _read(file: UploadFile) -> Attachment:
    data = await file.read()  # A browser tells a file's type from its name alone.
    return Attachment(data, media_type_of(data) or file.content_type or BINARY, file.filename)


async def stream(ctx: PageRequest) -> Response:
    """Says `change` when the run's record grows, and `draft` with the model's words as they arrive."""
    run = (await ctx.call("runs.events", id=ctx.id, limit=1)).run
    slot = await ctx.dispatcher.stream_slot(ctx.credential)
    return EventStream(_frames(ctx, run), slot)


async def _frames(ctx: PageRequest, run: str) -> AsyncGenerator[bytes, None]:
    changes, drafts = _changes(ctx, run), _drafts(ctx, run)
    coming = {asyncio.ensure_future(anext(each)): each for each in (changes, drafts)}
    try:
        with suppress(Error, StopAsyncIteration):  # Whatever went wrong, the page finds out when it next asks.
            while True:
                for done in (await asyncio.wait(coming, return_when=asyncio.FIRST_COMPLETED))[0]:
                    yield done.result()
                    source = coming.pop(done)
                    coming[asyncio.ensure_future(anext(source))] = source
    finally:
        for pending in coming:
            pending.cancel()


async def _changes(ctx: PageRequest, run: str) -> AsyncIterator[bytes]:
    async for page in follow(ctx.dispatcher, ctx.credential, run):
        yield b"event: change\ndata:\n\n" if page.items else b""


async def _drafts(ctx: PageRequest, run: str) -> AsyncIterator[bytes]:
    """What the model has written since its last call."""
    sent = draft = ""
    async for page in updates(ctx.dispatcher, ctx.credential, run):
        for event in page.items:
            draft = draft + event.text if event.type == "text" else ""
        if draft != sent:
            anew = not (sent and draft.startswith(sent))
            yield sse_frame("draft", {"text": draft.removeprefix(sent), "anew": anew})
            sent = draft
    await asyncio.Future()  # The stream ends when `_changes` does.


async def _turn(ctx: PageRequest, run: RunView) -> Turn:
    try:
        page: Timeline = await ctx.call("runs.timeline", id=run.id, limit=MAX_SPANS_READ)
    except Corrupt as error:
        failure = {
            "reason": error.code,
            "detail": f"{run.id} cannot be shown in full: {error.message}",
            "hint": error.hint,
        }
        return Turn(run.model_copy(update=failure), [], False, [])
    found = (source for span in page.items if span.call for source in _sources(span.title, span.call.result))
    sources = {(source.collection, source.source, source.locator): source for source in found}
    spans = [span for place, span in enumerate(page.items) if place < SPANS or span.message is not None]
    return Turn(page.run, spans, len(spans) < page.total, list(sources.values()))


def _sources(tool: str, result: Any) -> Iterator[Citation]:
    """The passages that a call really returned, whatever the model goes on to say of them."""
    with suppress(ValidationError):  # It failed, or has been erased.
        if tool == "answers.ask":
            yield from Answer.model_validate(result).citations
        elif tool == "knowledge.search":
            for hit in Hits.model_validate(result).items:
                place = {"source": hit.document, "collection": f"{hit.owner}/{hit.collection}"}
                yield Citation.model_validate(dict(hit) | place | {"kind": "knowledge"})

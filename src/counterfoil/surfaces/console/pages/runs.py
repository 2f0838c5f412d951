"""The list of runs, and one run: its timeline, its requests, its context and its proof."""

import asyncio
import hashlib
import json
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from counterfoil.runs.state.states import State
from counterfoil.surfaces.console.page_request import PageRequest
from counterfoil.surfaces.console.templating import HEADERS, url

RESUME_SECONDS = 2.0


async def listing(visit: PageRequest) -> Response:
    filters = {name: visit.query(name) for name in ("state", "started_by", "thread")}
    return await visit.show("runs", page=await visit.paged("runs.list", **filters), filters=filters, states=list(State))


async def timeline(visit: PageRequest) -> Response:
    page = await visit.paged("runs.timeline", id=visit.id)
    longest = max((span.seconds or 0 for span in page.items if span.kind != "recovery"), default=0)
    return await visit.show("run_timeline", run=page.run, page=page, longest=longest)


async def context(visit: PageRequest) -> Response:
    return await visit.show("run_context", run=await _run(visit), context=await visit.call("runs.context", id=visit.id))


async def proof(visit: PageRequest) -> Response:
    found = await visit.call("runs.check", id=visit.id)
    if not found.ok:  # What is damaged may be just what the page's heading needs.
        return await visit.show("run_damaged", found=found)
    return await visit.show("run_proof", run=await _run(visit), found=found)


async def request(visit: PageRequest) -> Response:
    sent = await visit.call("runs.request", id=visit.id, number=visit.request.path_params["number"])
    body = sent.body.encode()
    if visit.query("download"):
        return _download(body, f"{sent.run}-request-{sent.number}.json")
    facts = {"size": len(body), "sha256": hashlib.sha256(body).hexdigest(), "parsed": json.loads(body)}
    return await visit.show("run_request", sent=sent, **facts)


async def export(visit: PageRequest) -> Response:
    exported = await visit.call("runs.export", id=visit.id)
    return _download(exported.content.encode(), f"{exported.run}.jsonl")


async def public_keys(visit: PageRequest) -> Response:
    return _download((await visit.call("keys.public")).pem.encode(), "keys.pem")


async def cancel(visit: PageRequest) -> Response:
    run = await visit.call("runs.cancel", id=visit.id)
    return visit.back("cancelled" if run.state is State.CANCELLED else "cancelling")


async def resume(visit: PageRequest) -> Response:
    with suppress(TimeoutError):  # The operation waits for the run to stop, which goes on without this page.
        await asyncio.wait_for(visit.call("runs.resume", id=visit.id), RESUME_SECONDS)
    return visit.back("resumed")


async def fork(visit: PageRequest) -> Response:
    at, repin = visit.field("at") or None, bool(visit.field("repin"))
    run = await visit.call("runs.fork", id=visit.id, at=at, repin=repin, detach=True)
    return visit.go(url(f"/runs/{run.id}"))


async def _run(visit: PageRequest) -> Any:
    return (await visit.call("runs.timeline", id=visit.id, limit=1)).run


def _download(content: bytes, name: str) -> Response:
    headers = HEADERS | {"content-disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")

"""What is remembered about the signed-in user, and forgetting it."""

from contextlib import suppress

from starlette.responses import Response

from counterfoil.kernel.errors import NotFound
from counterfoil.surfaces.console.page_request import PageRequest
from counterfoil.surfaces.console.templating import url

HITS = 20
LISTED = 100


async def listing(visit: PageRequest) -> Response:
    query = visit.query("q")
    page = await (visit.call("memory.recall", query=query, limit=HITS) if query else visit.paged("memory.list"))
    return await visit.show("memory", query=query, page=page, conflicts=await visit.call("memory.conflicts"))


async def resolve(visit: PageRequest) -> Response:
    await visit.call("memory.resolve", id=visit.id, reason=visit.field("reason"))
    return visit.back("settled")


async def forget(visit: PageRequest) -> Response:
    with_runs = bool(visit.field("with_runs"))
    if not visit.field("listed"):
        preview = await visit.call("memory.forget", id=visit.id, with_runs=with_runs, dry_run=True)
        if preview.erased["memories"] > 1:
            return visit.go(url(f"/memory/{preview.subject}/preview") + ("?with_runs=on" if with_runs else ""))
    erasure = await visit.call("memory.forget", id=visit.id, with_runs=with_runs)
    return visit.go(url(f"/erasures/{erasure.id}"))


async def preview(visit: PageRequest) -> Response:
    """The memories that would go with one that is to be forgotten."""
    with_runs = bool(visit.query("with_runs"))
    receipt = await visit.call("memory.forget", id=visit.id, with_runs=with_runs, dry_run=True)
    listed = []
    for id in list(dict.fromkeys([receipt.subject, *receipt.memories_erased]))[:LISTED]:
        with suppress(NotFound):  # It has expired.
            listed.append(await visit.call("memory.show", id=id))
    return await visit.show("forget", receipt=receipt, listed=listed, with_runs=with_runs)


async def receipt(visit: PageRequest) -> Response:
    return await visit.show("receipt", receipt=await visit.call("erasures.show", id=visit.id))

"""Searching, reading, uploading and sharing documents."""

import base64

from starlette.datastructures import UploadFile
from starlette.responses import Response

from counterfoil.kernel.errors import Conflict, Invalid
from counterfoil.surfaces.console.page_request import PageRequest
from counterfoil.surfaces.console.templating import url

HITS = 20


async def listing(ctx: PageRequest) -> Response:
    query = ctx.query("q")
    page = await (ctx.call("knowledge.search", query=query, limit=HITS) if query else ctx.paged("knowledge.list"))
    return await ctx.render("knowledge", query=query, page=page, most=ctx.dispatcher.settings().server.max_body_bytes)


async def document(ctx: PageRequest) -> Response:
    id, collection = ctx.request.query_params.get("id"), ctx.query("collection")
    return await ctx.render("document", document=await ctx.paged("knowledge.show", document=id, collection=collection))


async def upload(ctx: PageRequest) -> Response:
    file = ctx.form.get("file")
    if not isinstance(file, UploadFile) or not file.filename:
        raise Invalid("invalid_request", "No file was chosen.", "Choose one, and upload again.")
    content = base64.b64encode(await file.read()).decode()
    fields = {"base64": content, "allow": _readers(ctx) or None, "new": not ctx.field("replace")}
    if ctx.field("allow") == "private":
        fields["allow"] = []
    try:
        done = await ctx.call("knowledge.upload", document=file.filename, **fields)
    except Conflict as error:
        if error.code == "document_exists":
            error.hint = "Replace it? Then choose who may read this file, and tick the box. Or rename the file."
        raise
    collection = f"{ctx.me.name}/{done.collection}"
    return ctx.redirect(url("/knowledge/document", id=file.filename, collection=collection, done="uploaded"))


async def share(ctx: PageRequest) -> Response:
    allow, which = _readers(ctx), {"document": ctx.form.get("document"), "collection": ctx.field("collection")}
    await ctx.call("knowledge.share", allow=allow or None, private=not allow, **which)
    return ctx.redirect_back("shared")


def _readers(ctx: PageRequest) -> list[str]:
    return [line.strip() for line in ctx.field("allow").splitlines() if line.strip()]

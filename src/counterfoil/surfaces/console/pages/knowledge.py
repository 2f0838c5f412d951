"""Searching, reading, uploading and sharing documents."""

import base64

from starlette.datastructures import UploadFile
from starlette.responses import Response

from counterfoil.kernel.errors import Conflict, Invalid
from counterfoil.surfaces.console.page_request import PageRequest
from counterfoil.surfaces.console.templating import url

HITS = 20


async def listing(visit: PageRequest) -> Response:
    query = visit.query("q")
    page = await (visit.call("knowledge.search", query=query, limit=HITS) if query else visit.paged("knowledge.list"))
    return await visit.show("knowledge", query=query, page=page, most=visit.dispatcher.settings().server.max_body_bytes)


async def document(visit: PageRequest) -> Response:
    id, collection = visit.request.query_params.get("id"), visit.query("collection")
    return await visit.show(
        "document", document=await visit.paged("knowledge.show", document=id, collection=collection)
    )


async def upload(visit: PageRequest) -> Response:
    file = visit.form.get("file")
    if not isinstance(file, UploadFile) or not file.filename:
        raise Invalid("invalid_request", "No file was chosen.", "Choose one, and upload again.")
    content = base64.b64encode(await file.read()).decode()
    fields = {"base64": content, "allow": _readers(visit) or None, "new": not visit.field("replace")}
    if visit.field("allow") == "private":
        fields["allow"] = []
    try:
        done = await visit.call("knowledge.upload", document=file.filename, **fields)
    except Conflict as error:
        if error.code == "document_exists":
            error.hint = "Replace it? Then choose who may read this file, and tick the box. Or rename the file."
        raise
    collection = f"{visit.me.name}/{done.collection}"
    return visit.go(url("/knowledge/document", id=file.filename, collection=collection, done="uploaded"))


async def share(visit: PageRequest) -> Response:
    allow, which = _readers(visit), {"document": visit.form.get("document"), "collection": visit.field("collection")}
    await visit.call("knowledge.share", allow=allow or None, private=not allow, **which)
    return visit.back("shared")


def _readers(visit: PageRequest) -> list[str]:
    return [line.strip() for line in visit.field("allow").splitlines() if line.strip()]

"""Lists a run's attachments, and reads one, for whoever may read the run."""

import base64

from counterfoil.journal.parts import erased_among
from counterfoil.kernel.contract import Page
from counterfoil.kernel.errors import NotFound
from counterfoil.runs.contract.attachments import AttachmentContent, AttachmentView, OneAttachment
from counterfoil.runs.contract.runs import OneRun
from counterfoil.runs.state.entries import Attached
from counterfoil.runs.storage.access import find_run
from counterfoil.runs.storage.contents import Contents
from counterfoil.runs.storage.writer import fold, read_entries
from counterfoil.store.transactions import Tx


def list_attachments(tx: Tx, request: OneRun) -> Page[AttachmentView]:
    return Page[AttachmentView](items=_views(tx, _attachments_of(tx, request.id)))


def read(tx: Tx, request: OneAttachment) -> AttachmentContent:
    found = [each for each in _attachments_of(tx, request.id) if each[1].content.part.startswith(request.attachment)]
    if len(found) != 1:
        hint = f"List them: counterfoil runs attachments {request.id}"
        raise NotFound("attachment_not_found", f"{request.attachment} does not name one attachment of that run.", hint)
    data = Contents(tx, tx.caller.tenant).part(found[0][1].content).content
    return AttachmentContent(**dict(_views(tx, found)[0]), base64=base64.b64encode(data).decode())


def _attachments_of(tx: Tx, id: str) -> list[tuple[str | None, Attached]]:
    """Each with its call. What a hook has replaced, or may yet, is not among them."""
    row = find_run(tx, id)
    run = fold(row.id, row.tenant, read_entries(tx, row.id)[0])
    results = ((call.id, call.result) for call in run.calls.values() if call.settled)
    returned = ((call, each) for call, result in results if result for each in result.attachments)
    return [*((None, each) for each in run.accepted.attachments), *returned]


def _views(tx: Tx, found: list[tuple[str | None, Attached]]) -> list[AttachmentView]:
    contents = Contents(tx, tx.caller.tenant)
    contents.fetch(each.name for _, each in found)
    erased = erased_among(tx, tx.caller.tenant, [each.content.part for _, each in found])
    return [
        AttachmentView(
            id=each.content.part,
            call=call,
            name=contents.shown(each.name, None),
            media_type=each.media_type,
            size=each.size,
            tokens=each.tokens,
            erased=each.content.part in erased,
        )
        for call, each in found
    ]

"""Finds the document revisions that a user was once shown and may no longer read."""

from collections.abc import Collection

from sqlalchemy import select

from counterfoil.kernel.caller import Caller
from counterfoil.knowledge.access import may_read
from counterfoil.knowledge.revisions import of_document
from counterfoil.knowledge.tables import passages, revisions
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx

_given, _later = revisions.alias("given"), revisions.alias("since")
_LATER_REVISIONS = (
    select(
        _given.c.id, _given.c.content_hash.label("given_hash"), _later.c.acl, _later.c.content, _later.c.content_hash
    )
    .join_from(_given, _later, of_document(_later, _given.c) & (_later.c.number >= _given.c.number))
    .order_by(_later.c.number)
)
_TEXTS = select(passages.c.text).join_from(revisions, passages, passages.c.content == revisions.c.content)


def withdrawn(tx: Tx, reader: Caller, ids: Collection[str]) -> set[str]:
    """Those of these revisions whose document has since been removed, or closed to `reader`.

    Only sharing the very same text again undoes that. To share a later text says nothing of the earlier one.
    """
    closed: set[str] = set()
    for batch in batches(ids):
        for row in tx.execute(_LATER_REVISIONS.where(_given.c.id.in_(batch))):
            if row.content is None or not may_read(reader, row.acl):
                closed.add(row.id)
            elif row.content_hash == row.given_hash:
                closed.discard(row.id)
    return closed


def texts_of(tx: Tx, ids: Collection[str]) -> list[str]:
    """The passages of these revisions, whoever may read them."""
    return [text for batch in batches(ids) for text in tx.execute(_TEXTS.where(revisions.c.id.in_(batch))).scalars()]

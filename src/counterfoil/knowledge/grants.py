"""Checks what a user was once given from documents against who may read those documents now."""

from collections.abc import Collection

from sqlalchemy import select

from counterfoil.kernel.caller import Caller
from counterfoil.knowledge.access import may_read
from counterfoil.knowledge.revisions import of_document
from counterfoil.knowledge.tables import documents, passages, revisions
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx

_given, _current = revisions.alias("given"), revisions.alias("published")
_NOW = (
    select(_given.c.id, _current.c.acl, _current.c.content)
    .join_from(_given, documents, of_document(documents, _given.c))
    .join(_current, _current.c.id == documents.c.revision)
)
_TEXTS = select(passages.c.text).join_from(revisions, passages, passages.c.content == revisions.c.content)


def withdrawn(tx: Tx, reader: Caller, ids: Collection[str]) -> set[str]:
    """Those of these revisions whose document has since been removed, or closed to `reader`."""
    rows = (row for batch in batches(ids) for row in tx.execute(_NOW.where(_given.c.id.in_(batch))))
    return {row.id for row in rows if row.content is None or not may_read(reader, row.acl)}


def texts_of(tx: Tx, ids: Collection[str]) -> list[str]:
    """The passages of these revisions, whoever may read them."""
    return [text for batch in batches(ids) for text in tx.execute(_TEXTS.where(revisions.c.id.in_(batch))).scalars()]

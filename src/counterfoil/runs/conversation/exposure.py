"""Which documents a conversation has been given text from, and which of its parts an erasure has had to keep."""

from sqlalchemy import bindparam, select

from counterfoil.journal.tables import erased_sources, lineage, parts
from counterfoil.runs.storage.tables import runs
from counterfoil.store.prepared_statements import Prepared
from counterfoil.store.transactions import Tx

REVISION_PREFIX = "rev_"

_me = runs.alias("me")
_CONVERSATION = select(_me.c.conversation).where(_me.c.id == bindparam("run")).scalar_subquery()
_SOURCES = Prepared(
    select(lineage.c.source)
    .distinct()
    .join_from(runs, parts, parts.c.chain == runs.c.id)
    .join(lineage, lineage.c.part == parts.c.id)
    .where(runs.c.conversation == _CONVERSATION)
)
_CONDEMNED = Prepared(
    select(parts.c.id)
    .join_from(runs, parts, parts.c.chain == runs.c.id)
    .join(erased_sources, (erased_sources.c.tenant == parts.c.tenant) & (erased_sources.c.source == parts.c.id))
    .where(runs.c.conversation == _CONVERSATION)
)


def parts_condemned(tx: Tx, run_id: str) -> set[str]:
    """These stay only as a record, such as that of a write or under a legal hold. No model is sent them again."""
    return {row.id for row in tx.run(_CONDEMNED, {"run": run_id})}


def revisions_given(tx: Tx, run_id: str) -> set[str]:
    """The revisions in the lineage of any committed part of the run's thread, its forks and its children."""
    rows = tx.run(_SOURCES, {"run": run_id})
    return {row.source for row in rows if row.source.startswith(REVISION_PREFIX)}

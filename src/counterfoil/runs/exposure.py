"""Which documents a conversation has been given text from."""

from sqlalchemy import bindparam, select

from counterfoil.journal.tables import lineage, parts
from counterfoil.runs.index import conversation_of
from counterfoil.runs.tables import runs
from counterfoil.store.prepared import Prepared
from counterfoil.store.transactions import Tx

REVISION_PREFIX = "rev_"

_SOURCES = Prepared(
    select(lineage.c.source)
    .distinct()
    .join_from(runs, parts, parts.c.chain == runs.c.id)
    .join(lineage, lineage.c.part == parts.c.id)
    .where(runs.c.conversation == bindparam("conversation"))
)


def revisions_given(tx: Tx, run_id: str) -> set[str]:
    """The revisions in the lineage of any committed part of the run's thread, its forks and its children."""
    rows = tx.run(_SOURCES, {"conversation": conversation_of(tx, run_id)})
    return {row.source for row in rows if row.source.startswith(REVISION_PREFIX)}

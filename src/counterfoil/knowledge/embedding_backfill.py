"""Computes the missing embeddings of document passages."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from counterfoil.kernel.caller import Caller, Role
from counterfoil.kernel.progress import Observer, Progress
from counterfoil.knowledge.contract import Embed, Embedded
from counterfoil.knowledge.passages import searchable
from counterfoil.knowledge.revisions import PUBLISHED, Published, index_of, verified_passages
from counterfoil.knowledge.tables import documents
from counterfoil.knowledge.visible_rows import VisibilityCache
from counterfoil.search.embedders import Embedders
from counterfoil.search.index_reader import Indexes
from counterfoil.search.posting_blocks import Array
from counterfoil.search.vector_backfill import backfill, pending
from counterfoil.store.transactions import Store, Tx


def embed(
    store: Store,
    caller: Caller,
    indexes: Indexes,
    audiences: VisibilityCache,
    embedders: Embedders,
    observe: Observer,
    request: Embed,
) -> Embedded:
    embedder = embedders.required()
    index = index_of(caller.tenant)
    with store.read(caller) as tx:
        reader = indexes.open(tx, index)
        lacking, visible = pending(tx, index, reader, embedder.id), audiences.visible(tx, reader)
    texts = partial(_texts, caller, visible.first_rows)
    readable: list[int] = np.flatnonzero(lacking & visible.rows).tolist()
    wanted, embedded = readable[: request.limit], 0
    for stored in backfill(store, indexes, index, embedder, wanted, texts):
        observe(Progress("Embedding", embedded := embedded + stored, len(wanted)))
    if caller.role is Role.ADMIN:  # Not even an admin is told how much there is that they may not read.
        others = np.flatnonzero(lacking & ~visible.rows).tolist()[: request.limit and request.limit - len(wanted)]
        for _ in backfill(store, indexes, index, embedder, others, texts):
            pass
    return Embedded(embedded=embedded, pending=len(readable) - len(wanted))


def _texts(caller: Caller, first_rows: Array, tx: Tx, rows: Sequence[int]) -> dict[int, str]:
    tx.caller = caller
    holding = documents.c.first_row.in_(set(first_rows[list(rows)].tolist()))
    found = tx.execute(PUBLISHED.where(documents.c.tenant == caller.tenant, holding))
    pointers = [Published.from_row(row).verified() for row in found]
    places = {row: (each.revision, row - each.first_row) for each in pointers for row in rows if row in each.rows}
    cut = verified_passages(tx, list(places.values()))
    return {row: searchable(places[row][0].title or "", passage) for row, passage in zip(places, cut, strict=True)}

"""Runs the backfill over memories."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from sqlalchemy import select

from counterfoil.kernel.caller import Caller
from counterfoil.kernel.progress import Observer, Progress
from counterfoil.memory.contract import Embedded, EmbedMemories
from counterfoil.memory.records import index_of, searchable
from counterfoil.memory.tables import memories
from counterfoil.search.embedders import Embedder, Embedders, TextRefused
from counterfoil.search.index_reader import Indexes
from counterfoil.search.vector_backfill import backfill, pending
from counterfoil.store.transactions import Store, Tx


def embed(
    store: Store, caller: Caller, indexes: Indexes, embedders: Embedders, observe: Observer, request: EmbedMemories
) -> Embedded:
    embedder = embedders.required()
    lacking = _lacking(store, indexes, embedder, caller.tenant, caller.id)
    wanted, embedded = lacking[: request.limit], 0
    for stored in _fill(store, indexes, embedder, caller.tenant, caller.id, wanted):
        observe(Progress("Embedding", embedded := embedded + stored, len(wanted)))
    return Embedded(embedded=embedded, pending=len(lacking) - len(wanted))


def embed_pending(store: Store, indexes: Indexes, embedders: Embedders, *, limit: int = 256) -> int:
    """Compute up to `limit` missing vectors for each user, if the project has a model. Returns how many in all."""
    if (embedder := embedders.current()) is None:
        return 0
    with store.read() as tx:
        everyone = tx.execute(select(memories.c.tenant, memories.c.owner).distinct()).all()
    embedded = 0
    for each in everyone:
        lacking = _lacking(store, indexes, embedder, each.tenant, each.owner)
        with suppress(TextRefused):  # That text stays pending, and must not hold up other users'.
            embedded += sum(_fill(store, indexes, embedder, each.tenant, each.owner, lacking[:limit]))
    return embedded


def _lacking(store: Store, indexes: Indexes, embedder: Embedder, tenant: str, owner: str) -> list[int]:
    index = index_of(tenant, owner)
    with store.read() as tx:
        rows: list[int] = np.flatnonzero(pending(tx, index, indexes.open(tx, index), embedder.id)).tolist()
    return rows


def _fill(
    store: Store, indexes: Indexes, embedder: Embedder, tenant: str, owner: str, rows: list[int]
) -> Iterator[int]:
    return backfill(store, indexes, index_of(tenant, owner), embedder, rows, partial(_texts, owner))


def _texts(owner: str, tx: Tx, rows: Sequence[int]) -> dict[int, str]:
    found = tx.execute(select(memories).where(memories.c.owner == owner, memories.c.row.in_(rows)))
    return {each.row: (f"{each.speaker}: " if each.speaker else "") + searchable(each._mapping) for each in found}

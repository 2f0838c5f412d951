"""Embeds the rows that have no vector yet. They are found from the index, so there is no queue to lose."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from sqlalchemy import select

from counterfoil.search.embedders import Embedder, TextRefused
from counterfoil.search.index_reader import Indexes, Reader
from counterfoil.search.index_writer import Index
from counterfoil.search.posting_blocks import Array
from counterfoil.search.tables import search_vectors
from counterfoil.search.vectors import OF_MODEL, quantise
from counterfoil.store.transactions import Store, Tx

Texts = Callable[[Tx, Sequence[int]], Mapping[int, str]]
"""The owner's text for each of some rows. It leaves out those that are gone."""


def pending(tx: Tx, index: Index, reader: Reader, model: str) -> Array:
    """For each row number, whether it is live and has no vector from this model."""
    which = {"tenant": index.tenant, "name": index.name, "model": model}
    lacking = reader.live.copy()
    lacking[list(tx.execute(select(search_vectors.c.row).where(*OF_MODEL), which).scalars())] = False
    return lacking


def backfill(
    store: Store, indexes: Indexes, index: Index, embedder: Embedder, rows: Sequence[int], texts: Texts
) -> Iterator[int]:
    """Embed `rows` a batch at a time, and yield how many vectors each commit stored. It may be stopped anywhere.

    No transaction is open while the model works. A row that is removed meanwhile gets no vector. A text that the
    model refuses stays pending, and holds up no other: the refusal is raised once the rest are done.
    """
    refusals: list[TextRefused] = []
    for start in range(0, len(rows), embedder.settings.batch_size):
        with store.read() as tx:
            batch = texts(tx, rows[start : start + embedder.settings.batch_size])
        vectors = _embedded(embedder, batch, refusals)
        if batch and not vectors and len(refusals) > embedder.settings.batch_size:
            break  # It is the request that is refused, and not some text.
        with store.write() as tx:
            stored = store_vectors(tx, indexes, index, embedder.id, vectors)
        yield stored
    if refusals:
        raise refusals[0]


def store_vectors(tx: Tx, indexes: Indexes, index: Index, model: str, vectors: Mapping[int, Array]) -> int:
    place = {"tenant": index.tenant, "name": index.name, "model": model, "version": index.advance(tx)}
    live = indexes.open(tx, index).live
    kept = [{**place, "row": row, "vector": quantise(each).tobytes()} for row, each in vectors.items() if live[row]]
    if kept:
        tx.execute(tx.insert(search_vectors).on_conflict_do_nothing(), kept)
    return len(kept)


def _embedded(embedder: Embedder, texts: Mapping[int, str], refusals: list[TextRefused]) -> dict[int, Array]:
    try:
        return dict(zip(texts, embedder.passages(list(texts.values())) if texts else np.empty(0), strict=True))
    except TextRefused as refusal:
        if len(texts) == 1:
            refusals.append(refusal)
            return {}
    return {row: each for one in texts for row, each in _embedded(embedder, {one: texts[one]}, refusals).items()}

"""Keyword search within an answer's evidence."""

from collections.abc import Sequence

import numpy as np

from counterfoil.answers.evidence import Excerpt, Source, excerpts
from counterfoil.knowledge.passages import searchable
from counterfoil.knowledge.revisions import index_of
from counterfoil.search.analyzer import query_terms
from counterfoil.search.index_reader import Indexes, Reader
from counterfoil.search.posting_blocks import Array
from counterfoil.search.ranking import Postings, best, bm25
from counterfoil.store.transactions import Tx

_OUTSIDE = -1


class EvidenceSearch:
    """Its results depend on the sources alone, so a replay finds the same whatever has been added or edited since.

    It uses the knowledge base's index where that still has a source, and indexes the rest in memory.
    """

    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes
        self._own: tuple[list[str], Reader] | None = None

    def search(self, tx: Tx, sources: Sequence[Source], query: str, limit: int) -> list[Excerpt]:
        starts = np.cumsum([0, *(source.size for source in sources)])
        shared = self._indexes.open(tx, index_of(tx.caller.tenant))
        of_shared, of_own = np.full(shared.size, _OUTSIDE), list[int]()
        for source, start in zip(sources, starts, strict=False):
            if source.first_row is None:
                of_own += range(start, start + source.size)
            else:
                of_shared[source.first_row : source.first_row + source.size] = range(start, start + source.size)
        own = self._in_memory(tx, [source for source in sources if source.first_row is None])

        terms, lengths = query_terms(query), np.zeros(starts[-1])
        found = (
            _renumbered(shared, of_shared, terms, lengths),
            _renumbered(own, np.array(of_own, np.intp), terms, lengths),
        )
        postings = [
            Postings(np.concatenate([one.rows, other.rows]), np.concatenate([one.counts, other.counts]))
            for one, other in zip(*found, strict=True)
        ]
        top = best(bm25(postings, lengths, np.ones(len(lengths), bool)), limit)
        owners = starts.searchsorted(top, side="right") - 1
        return excerpts(tx, [(sources[at], int(row - starts[at])) for row, at in zip(top, owners, strict=True)])

    def _in_memory(self, tx: Tx, sources: Sequence[Source]) -> Reader:
        handles = [source.handle for source in sources]
        if self._own is None or self._own[0] != handles:
            every = (each for source in sources for each in excerpts(tx, [(source, at) for at in range(source.size)]))
            self._own = handles, Reader.of(map(_as_indexed, every))
        return self._own[1]


def _as_indexed(excerpt: Excerpt) -> str:
    revision = excerpt.source.revision
    return searchable(revision.title or "", excerpt.passage) if revision else excerpt.passage.text


def _renumbered(reader: Reader, places: Array, terms: Sequence[int], lengths: Array) -> list[Postings]:
    """Postings by each row's place among the evidence's passages. It fills in their `lengths` too."""
    inside = places != _OUTSIDE
    lengths[places[inside]] = reader.lengths[inside]
    return [Postings(places[rows], counts) for rows, counts in (term.among(inside) for term in reader.postings(terms))]

"""Ranks records by the words of a query, in memory."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from counterfoil.events.catalogue.field_types import folded
from counterfoil.search.analyzer import query_words
from counterfoil.search.index_reader import Reader
from counterfoil.search.posting_blocks import Array
from counterfoil.search.ranking import best, bm25
from counterfoil.search.spellings import other_spellings, postings_for, with_rows
from counterfoil.search.word_parts import plain

_NAME_WEIGHT = 2.0
_MOST_LONGER_WORDS = 100


class KeywordIndex:
    """Each record has names (its title and aliases) and a body. Its row is its position."""

    def __init__(
        self, names: Sequence[Sequence[str]], bodies: Iterable[str], **labels: Sequence[Iterable[str]]
    ) -> None:
        """Each of `labels` gives, for every row, the values by which `among` can pick it."""
        titles, texts = ["\n".join(each) for each in names], list(bodies)
        self._names, self._bodies = Reader.of(titles), Reader.of(texts)
        words = set(re.findall(r"[^\W_]{4,}", " ".join(set(" ".join([*titles, *texts]).split()))))
        self._words = sorted((plain(word), word) for word in words)
        self._named = _rows_by_value([map(folded, each) for each in names])
        self._labelled = {label: _rows_by_value(values) for label, values in labels.items()}

    def among(self, **wanted: Iterable[str] | None) -> Array:
        """Marks the rows that have, for every label given, one of its wanted values."""
        visible = self._bodies.live
        for label, values in wanted.items():
            if values is not None:
                marked = np.zeros(len(visible), bool)
                for value in values:
                    marked[self._labelled[label].get(value, [])] = True
                visible = visible & marked
        return visible

    def longer(self, beginning: str) -> list[str]:
        """The records' words that begin so."""
        at = bisect_left(self._words, (beginning,))
        return [word for key, word in self._words[at : at + _MOST_LONGER_WORDS] if key.startswith(beginning)]

    def scores(self, query: str, visible: Array) -> Array:
        """A record with the query as one of its names comes before any that only has its words."""
        scores = bm25(postings_for(self._bodies, query, self.longer), self._bodies.lengths, visible)
        scores += _NAME_WEIGHT * bm25(postings_for(self._names, query, self.longer), self._names.lengths, visible)
        if (named := self._named.get(folded(query))) is not None:
            scores[named[visible[named]]] += scores.max() + 1
        return scores

    def ranked(self, query: str, visible: Array, limit: int) -> tuple[list[tuple[int, float]], int]:
        """The best rows with their scores, and how many rows match at all."""
        scores = self.scores(query, visible)
        return [(row, float(scores[row])) for row in best(scores, limit)], int(np.count_nonzero(scores > 0))

    def coverage(self, query: str, *, beginnings: bool = False) -> Array:
        """The share of the query's words that each row has, in any of their forms."""
        words, held = query_words(query), np.zeros(self._bodies.size)
        others = other_spellings(self._bodies, query, self.longer if beginnings else None)
        for word in words:
            # A spaced word has a stem and then a prefix, which is too loose here. Unspaced text has many pieces.
            terms = word[:1] if len(word) <= 2 else word
            for term, postings in zip(terms, self._bodies.postings(terms), strict=True):
                held[with_rows(postings, others.get(term)).rows] += 1 / (len(terms) * len(words))
        return held


def _rows_by_value(values: Sequence[Iterable[str]]) -> dict[str, Array]:
    rows: dict[str, list[int]] = {}
    for row, each in enumerate(values):
        for value in set(each):
            rows.setdefault(value, []).append(row)
    return {value: np.array(held) for value, held in rows.items()}

"""BM25 ranking. Every statistic is taken from the visible rows, so hidden rows cannot affect a score."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from counterfoil.search.posting_blocks import Array

K1 = 1.2
B = 0.75

_UNSEEN_ROWS = 50


class Postings(NamedTuple):
    """The rows that have one term, each once, and how often each has it."""

    rows: Array
    counts: Array

    def among(self, visible: Array) -> "Postings":
        if (seen := visible.take(self.rows)).all():
            return self
        (kept,) = seen.nonzero()
        return Postings(self.rows.take(kept), self.counts.take(kept))


def bm25(postings: Iterable[Postings], lengths: Array, visible: Array, *, k1: float = K1, b: float = B) -> Array:
    """Each row's score: positive if it is visible and has any of the terms, else 0."""
    scores = np.zeros(len(lengths))
    population = int(np.count_nonzero(visible))
    mean_length = float((lengths * visible).sum()) / max(population, 1)
    for term in postings:
        rows, counts = term.among(visible)
        if len(rows):
            damping = lengths.take(rows) * (k1 * b / mean_length) + k1 * (1 - b)
            np.add.at(scores, rows, rarity(len(rows), population) * (k1 + 1) * counts / (counts + damping))
    return scores


def rarity(holders: int, population: int) -> float:
    """Inverse document frequency, which is never negative."""
    return math.log(1 + (population - holders + 0.5) / (holders + 0.5))


def best(scores: Array, limit: int) -> list[int]:
    """The rows with the highest positive scores, best first. Of equals, the one added first wins."""
    rows = np.flatnonzero(scores > 0)
    if len(rows) > limit:
        matched = scores[rows]
        rows = rows[matched >= np.partition(matched, -limit)[-limit]]
    top: list[int] = rows[np.argsort(-scores[rows], kind="stable")[:limit]].tolist()
    return top


def coverage(postings: Iterable[Postings], visible: Array, rows: Sequence[int]) -> Array:
    """The share of a query that each of `rows` has, from 0 to 1. Unlike a score, it means the same for any query.

    Rare terms count for more. In a handful of rows no term is rare, so the population is taken to be a little larger.
    """
    population = int(np.count_nonzero(visible)) + _UNSEEN_ROWS
    wanted, held, whole = np.array(rows, np.intp), np.zeros(len(rows)), 0.0
    for term in postings:
        holders = term.among(visible).rows
        whole += (weight := rarity(len(holders), population))
        if len(holders):
            held += weight * (holders.take(holders.searchsorted(wanted), mode="clip") == wanted)
    return held / (whole or 1)

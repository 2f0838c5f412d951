"""Blocks of inverted-index postings in memory, and their encoding as pages."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from counterfoil.search.analyzer import INNER, ROW_BITS, Analyzer

Array: TypeAlias = NDArray[Any]

MAX_ROWS = 1 << ROW_BITS
ABSENT = -1
"""The length of a row that was removed."""

_ROW = np.uint64(MAX_ROWS - 1)
_MAX_OCCURRENCES = 1 << 21
_POSTINGS_PER_PAGE = 2048
_COUNT = struct.Struct("<Q")
_BOUNDS = struct.Struct("<II")


@dataclass(frozen=True)
class Block:
    """At most `MAX_ROWS` rows, numbered from 0."""

    keys: Array
    """One for each term of each row, sorted: the term, with the row in its low bits."""
    counts: Array
    """How often that row has that term. BM25 has long stopped caring at 255."""
    lengths: Array
    """Each row's number of terms, not counting inner words, or `ABSENT`."""

    @classmethod
    def of(cls, packed: Sequence[bytes]) -> Self:
        rows = np.arange(len(packed)).repeat([len(terms) // 8 for terms in packed])
        terms = np.frombuffer(b"".join(packed), "<u8")
        lengths = np.bincount(rows[terms & np.uint64(INNER) == 0], minlength=len(packed)).astype("<i4")
        keys = terms & ~_ROW | rows.astype(np.uint64)
        keys.sort()
        starts = _run_starts(keys)
        return cls(keys[starts], np.diff(starts, append=len(keys)).clip(max=255).astype(np.uint8), lengths)

    @classmethod
    def joined(cls, placed: Sequence[tuple[int, "Block"]]) -> Self:
        """One block from several, each given with the number that its first row takes."""
        keys = np.concatenate([block.keys + np.uint64(start) for start, block in placed])
        order = keys.argsort(kind="stable")
        lengths = np.full(max(start + len(block.lengths) for start, block in placed), ABSENT, "<i4")
        for start, block in placed:
            lengths[start : start + len(block.lengths)] = block.lengths
        return cls(keys[order], np.concatenate([block.counts for _, block in placed])[order], lengths)

    @classmethod
    def from_pages(cls, pages: Sequence[bytes], lengths: Array) -> Self:
        keys, counts = [], []
        for page in pages:
            (terms,) = _COUNT.unpack_from(page)
            bounds = np.frombuffer(page, "<u4", terms + 1, 8 + 8 * terms)
            rows = np.frombuffer(page, "<u2", bounds[-1], 12 + 12 * terms)
            keys.append(np.frombuffer(page, "<u8", terms, 8).repeat(np.diff(bounds)) | rows)
            counts.append(page[len(page) - len(rows) :])
        return cls(np.concatenate(keys), np.frombuffer(b"".join(counts), np.uint8), lengths)

    def without(self, rows: Array) -> "Block":
        lengths = self.lengths.copy()
        lengths[rows] = ABSENT
        kept = (lengths != ABSENT)[self.keys.astype(np.uint16)]
        return Block(self.keys[kept], self.counts[kept], lengths)

    def fingerprints(self) -> Array:
        """A checksum of each row's postings and length, which does not depend on where the row is."""
        sums = self.lengths.astype(np.uint64)
        np.add.at(sums, self.keys.astype(np.uint16), (self.keys >> np.uint64(ROW_BITS)) * self.counts)
        return sums

    def pages(self) -> list[bytes]:
        """The block as a power-of-two number of pages. The first bits of a term say which one holds it: see `page_of`.

        A page is its number of terms, those terms, where each one's postings begin and end, the rows, and the counts.
        """
        bits = (len(self.keys) // _POSTINGS_PER_PAGE).bit_length()
        starts = _run_starts(self.keys & ~_ROW)
        terms, rows = (self.keys[starts] & ~_ROW).astype("<u8"), self.keys.astype("<u2")
        bounds = np.append(starts, len(self.keys)).astype("<u4")
        edges = terms.searchsorted(np.array([page << (64 - bits) for page in range(1 << bits)], np.uint64)).tolist()
        pages = []
        for low, high in zip(edges, [*edges[1:], len(terms)], strict=True):
            held = slice(bounds[low], bounds[high])
            parts = terms[low:high], bounds[low : high + 1] - bounds[low], rows[held], self.counts[held]
            pages.append(b"".join([_COUNT.pack(high - low), *(part.tobytes() for part in parts)]))
        return pages


def postings_in(page: bytes, term: bytes) -> tuple[bytes, bytes] | None:
    """A term's rows and counts as they are stored. This runs for each term in each segment, so it makes no array."""
    (terms,) = _COUNT.unpack_from(page)
    bounds = 8 + 8 * terms
    at = page.find(term, 8, bounds)
    while at > 0 and at % 8:
        at = page.find(term, at + 1, bounds)
    if at < 0:
        return None
    start, stop = _BOUNDS.unpack_from(page, bounds + (at - 8) // 2)
    rows = bounds + 4 * terms + 4
    counts = rows + (len(page) - rows) // 3 * 2
    return page[rows + 2 * start : rows + 2 * stop], page[counts + start : counts + stop]


def analyse(texts: Iterable[str], analyzer: Analyzer | None = None) -> list[Block]:
    """One row for each text, in order."""
    analyzer = Analyzer() if analyzer is None else analyzer
    blocks, packed, size = [], [], 0
    for text in texts:
        packed.append(analyzer.packed(text))
        size += len(packed[-1]) // 8
        if len(packed) == MAX_ROWS or size >= _MAX_OCCURRENCES:
            blocks.append(Block.of(packed))
            packed, size = [], 0
    return [*blocks, Block.of(packed)] if packed else blocks


def page_of(term: int, pages: int) -> int:
    return term * pages >> 64


def _run_starts(values: Array) -> Array:
    """Where each run of equal values begins."""
    begins = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return np.flatnonzero(begins)

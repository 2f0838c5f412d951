"""Reads a search index as one transaction sees it, through a cache of its segments."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from counterfoil.search import segments
from counterfoil.search.index_writer import Head, Index
from counterfoil.search.posting_blocks import ABSENT, Array, analyse, page_of, postings_in
from counterfoil.search.ranking import Postings
from counterfoil.search.segments import Segment
from counterfoil.store.transactions import Tx

CACHED_BYTES = 256 * 1024 * 1024
CACHED_INDEXES = 256

_EMPTY_POSTINGS_BYTES = 500
_Fetch = Callable[[Collection[str]], dict[str, bytes]]


@dataclass
class _Loaded:
    """What has been read of one segment."""

    lengths: Array
    pages: dict[int, bytes] = field(default_factory=dict)
    weight: int = 0


class _Contents:
    """One list of segments. It takes over what was read of those that are still listed, and nothing else."""

    def __init__(self, head: Head, listed: Sequence[Segment], fetch: _Fetch, earlier: "_Contents | None") -> None:
        known = earlier.loaded if earlier else {}
        fetched = fetch([segment.lengths_id for segment in listed if segment not in known])
        self.head = head
        self.loaded: dict[Segment, _Loaded] = {
            segment: known.get(segment) or _Loaded(np.frombuffer(fetched[segment.lengths_id], "<i4"))
            for segment in listed
        }
        self.lengths = np.full(head.size, ABSENT, np.int32)
        for segment, loaded in self.loaded.items():
            self.lengths[segment.start : segment.stop] = loaded.lengths
        self.live = self.lengths != ABSENT
        self.lengths.clip(min=0, out=self.lengths)
        self.lengths.flags.writeable = self.live.flags.writeable = False
        self.gathered: dict[int, Postings] = {}
        self.gathered_weight = 0

    @property
    def weight(self) -> int:
        return 5 * self.head.size + self.gathered_weight + sum(loaded.weight for loaded in self.loaded.values())


class Reader:
    """Valid until its transaction ends. Its arrays are shared, and have one place for each row number."""

    def __init__(self, version: int, contents: _Contents, fetch: _Fetch) -> None:
        self.version = version
        self.size = contents.head.size
        self.live: Array = contents.live
        """False for a row that was removed."""
        self.lengths: Array = contents.lengths
        self._contents = contents
        self._loaded = contents.loaded
        self._fetch = fetch

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        """An index held in memory, in which each text's row is its position. Any thread may use it."""
        stored: dict[str, bytes] = {}
        listed, size = [], 0
        for block in analyse(texts):
            pages = block.pages()
            listed.append(Segment(str(size), size, size := size + len(block.lengths), len(block.keys), len(pages)))
            stored.update(zip(listed[-1].stored_ids(), [block.lengths.tobytes(), *pages], strict=True))
        return cls(0, _Contents(Head(0, size, ""), listed, lambda _: stored, None), lambda _: stored)

    def postings(self, terms: Sequence[int]) -> list[Postings]:
        """For each term, every live row that has it, in order, whether visible or not."""
        contents = self._contents
        if contents.gathered_weight > CACHED_BYTES // 2:
            contents.gathered, contents.gathered_weight = {}, 0
        gathered = contents.gathered
        if new := [term for term in terms if term not in gathered]:
            self._load(new)
        for term in new:
            gathered[term] = self._gathered(term)
            contents.gathered_weight += _EMPTY_POSTINGS_BYTES + sum(array.nbytes for array in gathered[term])
        return [gathered[term] for term in terms]

    def _load(self, terms: Sequence[int]) -> None:
        wanted = {size: {page_of(term, size) for term in terms} for size in {each.pages for each in self._loaded}}
        missing = {
            segment.page_id(number): (loaded, number)
            for segment, loaded in self._loaded.items()
            for number in wanted[segment.pages].difference(loaded.pages)
        }
        fetched = self._fetch(missing)
        for id, (loaded, number) in missing.items():
            loaded.pages[number] = fetched[id]
            loaded.weight += len(fetched[id])

    def _gathered(self, term: int) -> Postings:
        key = term.to_bytes(8, "little")
        held = [
            (segment.start, *found)
            for segment, loaded in self._loaded.items()
            if (found := postings_in(loaded.pages[page_of(term, segment.pages)], key))
        ]
        starts, rows, counts = zip(*held, strict=True) if held else ((), (), ())
        numbers = np.array(starts, np.intp).repeat(np.fromiter(map(len, counts), np.intp))
        numbers += np.frombuffer(b"".join(rows), "<u2")
        numbers.flags.writeable = False
        return Postings(numbers, np.frombuffer(b"".join(counts), np.uint8))


class Indexes:
    """One process's cache of one store's indexes, for any number of threads. The least recently used go first."""

    def __init__(self) -> None:
        self._cached: dict[Index, _Contents] = {}
        self._lock = threading.Lock()

    def open(self, tx: Tx, index: Index) -> Reader:
        head, fetch = index.head(tx), partial(segments.fetch, tx)
        contents = self._cached.get(index)
        if contents is None or (contents.head.size, contents.head.listing) != (head.size, head.listing):
            contents = _Contents(head, head.segments(), fetch, contents)
        with self._lock:
            self._cached.pop(index, None)
            self._cached[index] = contents
            excess = sum(each.weight for each in self._cached.values()) - CACHED_BYTES
            while self._cached and (excess > 0 or len(self._cached) > CACHED_INDEXES):
                excess -= self._cached.pop(next(iter(self._cached))).weight
        return Reader(head.version, contents, fetch)

"""Index segments: stored blocks of postings. Each is written once, under a random id, and never changed."""

import json
import secrets
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import bindparam, select

from counterfoil.kernel.errors import Corrupt
from counterfoil.search.posting_blocks import MAX_ROWS, Block
from counterfoil.search.tables import search_pages
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Tx

_MERGE_AT_LEAST = 8
_MAX_MERGED_POSTINGS = 1 << 20  # This bounds the work of one merge, and of removing one row.

_BY_IDS = search_pages.c.id.in_(bindparam("ids", expanding=True))
_FETCH = select(search_pages.c.id, search_pages.c.content).where(_BY_IDS)
_DELETE = search_pages.delete().where(_BY_IDS)
_INSERT = search_pages.insert()


class Segment(NamedTuple):
    id: str
    start: int
    stop: int
    postings: int
    pages: int

    @property
    def lengths_id(self) -> str:
        return f"{self.id}.lengths"

    def page_id(self, number: int) -> str:
        return f"{self.id}.{number}"

    def stored_ids(self) -> list[str]:
        return [self.lengths_id, *map(self.page_id, range(self.pages))]


def listing_of(size: int, segments: Sequence[Segment]) -> str:
    """The segments as an index stores them. The checksum also covers its `size`."""
    written = json.dumps(segments)
    return f"{_checksum(str(size), written.encode()).hex()} {written}"


def parse(size: int, listing: str) -> list[Segment]:
    checksum, _, written = str(listing).partition(" ")
    if checksum != _checksum(str(size), written.encode()).hex():
        raise _damaged()
    return [Segment(*fields) for fields in json.loads(written)]


def write(tx: Tx, tenant: str, name: str, start: int, block: Block) -> Segment:
    pages = block.pages()
    segment = Segment(secrets.token_hex(10), start, start + len(block.lengths), len(block.keys), len(pages))
    stored = zip(segment.stored_ids(), [block.lengths.tobytes(), *pages], strict=True)
    rows = [{"id": id, "tenant": tenant, "name": name, "content": page + _checksum(id, page)} for id, page in stored]
    tx.execute(_INSERT, rows)
    return segment


def read(tx: Tx, segments: Sequence[Segment]) -> list[Block]:
    found = fetch(tx, [id for segment in segments for id in segment.stored_ids()])
    return [
        Block.from_pages(
            [found[segment.page_id(number)] for number in range(segment.pages)],
            np.frombuffer(found[segment.lengths_id], "<i4"),
        )
        for segment in segments
    ]


def fetch(tx: Tx, ids: Collection[str]) -> dict[str, bytes]:
    found = {
        row.id: _checked(row.id, row.content)
        for batch in batches(ids)
        for row in tx.execute(_FETCH, {"ids": batch}).all()
    }
    if len(found) < len(ids):
        raise _damaged()
    return found


def delete(tx: Tx, segments: Iterable[Segment]) -> None:
    for batch in batches([id for segment in segments for id in segment.stored_ids()]):
        tx.execute(_DELETE, {"ids": batch})


def worth_merging(segments: Sequence[Segment]) -> slice | None:
    """The longest run of neighbours that fits in one segment and that none of them dominates.

    Each merge at least triples the segment that a posting is in, so it is rewritten a logarithmic number of times.
    """
    longest = slice(0, 0)
    for first in range(len(segments) - _MERGE_AT_LEAST + 1):
        total = largest = 0
        for last in range(first, len(segments)):
            total += segments[last].postings
            largest = max(largest, segments[last].postings)
            if total > _MAX_MERGED_POSTINGS or segments[last].stop - segments[first].start > MAX_ROWS:
                break
            if 3 * largest <= total and last + 1 - first > longest.stop - longest.start:
                longest = slice(first, last + 1)
    return longest if longest.stop - longest.start >= _MERGE_AT_LEAST else None


def _checksum(place: str, content: bytes) -> bytes:
    """It covers where the content is kept, so that a sound page in the wrong place is noticed too."""
    return zlib.crc32(content, zlib.crc32(place.encode())).to_bytes(4, "little")


def _checked(id: str, stored: object) -> bytes:
    if not isinstance(stored, bytes) or _checksum(id, content := stored[:-4]) != stored[-4:]:
        raise _damaged()
    return content


def _damaged() -> Corrupt:
    hint = "The text itself is kept apart. For documents, rebuild it: counterfoil knowledge check --repair"
    return Corrupt("index_damaged", "Part of the search index is missing or was changed.", hint)

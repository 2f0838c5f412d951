"""Which rows of the index a caller may see, from the canonical access lists."""

import threading
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from sqlalchemy import Text, bindparam, cast, func, select

from counterfoil.knowledge.access import principals_in
from counterfoil.knowledge.tables import documents, revisions
from counterfoil.search.index_reader import Reader
from counterfoil.search.posting_blocks import Array
from counterfoil.store.transactions import Tx

_LABEL = (revisions.c.owner, revisions.c.collection, revisions.c.acl)
_SPAN = cast(documents.c.first_row, Text) + " " + cast(documents.c.row_count, Text)
# One result for each label, and not for each document, which a command that runs once would feel.
_CHANGED = (
    select(func.count(), func.aggregate_strings(_SPAN, " "), *_LABEL)
    .join_from(documents, revisions, documents.c.revision == revisions.c.id)
    .where(documents.c.tenant == bindparam("tenant"), documents.c.version > bindparam("since"))
    .where(documents.c.row_count > 0)
    .group_by(*_LABEL)
)
_NOBODY = 0


class Visible(NamedTuple):
    """By row number."""

    rows: Array
    first_rows: Array
    """The first row of the same document."""


class _Labels:
    """A number for each combination of owner, collection and access list that there has been. It only grows."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, ...], int] = {(): _NOBODY}
        self.by_principal: dict[str, list[int]] = defaultdict(list)
        self.by_collection: dict[tuple[str | None, str], list[int]] = defaultdict(list)

    def number(self, label: tuple[str, ...]) -> int:
        if label not in self.numbers:
            owner, collection, acl = label
            number = self.numbers[label] = len(self.numbers)
            for who in principals_in(acl):
                self.by_principal[who].append(number)
            for key in ((owner, collection), (None, collection)):
                self.by_collection[key].append(number)
        return self.numbers[label]

    def allowed(self, principals: Collection[str], collections: Collection[tuple[str | None, str]] | None) -> Array:
        readable, wanted = np.zeros(len(self.numbers), bool), np.full(len(self.numbers), collections is None)
        for who in principals:
            readable[self.by_principal.get(who, [])] = True
        for key in collections or ():
            wanted[self.by_collection.get(key, [])] = True
        readable &= wanted
        return readable


class _Snapshot(NamedTuple):
    version: int
    labels: _Labels
    label_of_row: Array
    first_rows: Array


class VisibilityCache:
    """One process's cache. Each query first brings it to the version that its own transaction sees."""

    def __init__(self) -> None:
        self._snapshots: dict[str, _Snapshot] = {}
        self._lock = threading.Lock()

    def visible(self, tx: Tx, reader: Reader, collections: Collection[tuple[str | None, str]] | None = None) -> Visible:
        """`tx` only reads. `collections` can only narrow."""
        with self._lock:
            snapshot = self._snapshots.get(tx.caller.tenant)
            if snapshot is None or snapshot.version > reader.version or len(snapshot.first_rows) > reader.size:
                snapshot = _Snapshot(-1, _Labels(), np.zeros(0, np.intp), np.zeros(0, np.intp))
            if snapshot.version < reader.version:
                snapshot = self._snapshots[tx.caller.tenant] = _advanced(tx, snapshot, reader)
            allowed = snapshot.labels.allowed(tx.caller.principals, collections)
        return Visible(allowed.take(snapshot.label_of_row) & reader.live, snapshot.first_rows)


def _advanced(tx: Tx, earlier: _Snapshot, reader: Reader) -> _Snapshot:
    """The rows that a document has left keep their label. They are no longer live, so nobody sees them."""
    room = (0, reader.size - len(earlier.first_rows))
    label_of_row, first_rows = np.pad(earlier.label_of_row, room), np.pad(earlier.first_rows, room)
    for batch in tx.execute(_CHANGED, {"tenant": tx.caller.tenant, "since": earlier.version}).partitions(10_000):
        members, spans, *label = zip(*batch, strict=True)
        starts, counts = np.fromstring(" ".join(spans), np.intp, sep=" ").reshape(-1, 2).T
        first = starts.clip(0, reader.size)
        sizes = np.minimum(counts, reader.size - first)
        rows = np.arange(sizes.sum()) + (first - sizes.cumsum() + sizes).repeat(sizes)
        label_of_row[rows] = np.repeat(list(map(earlier.labels.number, zip(*label, strict=True))), members).repeat(
            sizes
        )
        first_rows[rows] = first.repeat(sizes)
    return _Snapshot(reader.version, earlier.labels, label_of_row, first_rows)

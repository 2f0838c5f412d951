"""The canonical record of a document, the pointer that publishes it, and the hashes that bind them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from sqlalchemy import ColumnElement, FromClause, Row, and_, bindparam, exists, select

from counterfoil.kernel.errors import Corrupt
from counterfoil.knowledge.passages import Content, Passage
from counterfoil.knowledge.tables import documents, passages, revisions
from counterfoil.search.index_writer import Index
from counterfoil.store.queries import batches
from counterfoil.store.schema import to_ticks
from counterfoil.store.transactions import Tx

_HASH_BYTES = 32
_ENCODE = json.JSONEncoder(separators=(",", ":"), default=repr).encode  # SQLite keeps any type in any column.


class Revision(NamedTuple):
    """Everything about a document from one moment on. A row of `revisions`."""

    id: str
    tenant: str
    owner: str
    collection: str
    document: str
    number: int
    acl: str
    content: str | None
    """The revision that its passages were stored with. `None` makes this a tombstone."""
    title: str | None
    passage_hashes: bytes | None
    """One for each passage, so that a hit is checked without reading its whole document."""
    content_hash: str | None
    origin: str | None
    file_hash: str | None
    sequence: int | None
    sequence_hash: str | None
    """Of what the source said under that number, to tell a repeat from a contradiction."""
    reason: str | None
    author: str
    at: datetime
    source_hash: str | None

    @property
    def size(self) -> int:
        return len(self.passage_hashes or b"") // _HASH_BYTES

    def hashed(self) -> str:
        """What `source_hash` should be: it covers every other field, the content by way of `content_hash`."""
        return hash_of(*self[:8], *self[10:17], to_ticks(self.at))

    def intact(self) -> bool:
        return self.source_hash == self.hashed() and (
            self.content is None or self.content_hash == content_hash(self.title, self.passage_hashes)
        )

    def holds(self, ordinal: int, passage: Passage) -> bool:
        return (self.passage_hashes or b"").startswith(passage_hashes([passage]), ordinal * _HASH_BYTES)


class Published(NamedTuple):
    """A document's pointer, with the revision that it points at."""

    revision: Revision
    first_row: int
    row_count: int
    projected_acl: str
    projection_hash: str

    @classmethod
    def of(cls, revision: Revision, first_row: int) -> Self:
        projected = (first_row if revision.size else NO_ROW, revision.size, revision.acl)
        return cls(revision, *projected, hash_of(revision.source_hash, *projected))

    @classmethod
    def from_row(cls, row: Row[*tuple[Any, ...]]) -> Self:
        """From a row of `PUBLISHED`."""
        width = len(Revision._fields)
        return cls(Revision._make(row[:width]), *row[width : width + 4])

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + self.row_count)

    def intact(self) -> bool:
        return self.revision.intact() and self == self.of(self.revision, self.first_row)

    def verified(self) -> Self:
        if not self.intact():
            raise inconsistent()
        return self


def of_document(table: FromClause, document: Any) -> ColumnElement[bool]:
    """The rows of `table` that are of the same document as a revision, or as another table's columns."""
    return and_(*(table.c[name] == getattr(document, name) for name in ("tenant", "owner", "collection", "document")))


NO_ROW = -1
_later = revisions.alias("later")
IS_LATEST = ~exists().where(of_document(_later, revisions.c), _later.c.number > revisions.c.number)
PUBLISHED = select(revisions, *(documents.c[name] for name in Published._fields[1:])).join_from(
    documents, revisions, documents.c.revision == revisions.c.id
)

_PASSAGES = select(*(passages.c[name] for name in ("content", "ordinal", *Passage._fields))).where(
    passages.c.tenant == bindparam("tenant"), passages.c.content.in_(bindparam("contents", expanding=True))
)
_SOME_PASSAGES = _PASSAGES.where(passages.c.ordinal.in_(bindparam("ordinals", expanding=True)))


def index_of(tenant: str) -> Index:
    return Index(tenant, "knowledge")


def hash_of(*fields: object) -> str:
    return hashlib.sha256(_ENCODE(fields).encode()).hexdigest()


def passage_hashes(cut: Iterable[Passage]) -> bytes:
    spelled = (f"{each.page}\0{each.locator}\0{each.heading}\0{each.text}" for each in cut)  # None holds a NUL.
    return b"".join(hashlib.sha256(text.encode()).digest() for text in spelled)


def content_hash(title: str | None, hashes: bytes | None) -> str:
    return hashlib.sha256(f"{title}\0".encode() + (hashes if isinstance(hashes, bytes) else b"")).hexdigest()


def published(tx: Tx, owner: str, collection: str, names: Iterable[str]) -> dict[str, Published]:
    """Those of the named documents that exist, tombstones included."""
    within = PUBLISHED.where(
        documents.c.tenant == tx.caller.tenant, documents.c.owner == owner, documents.c.collection == collection
    )
    found = (row for batch in batches(set(names)) for row in tx.execute(within.where(documents.c.document.in_(batch))))
    return {row.document: Published.from_row(row) for row in found}


def load_passages(
    tx: Tx, contents: Iterable[str | None], ordinals: Iterable[int] | None = None
) -> dict[tuple[str | None, int], Passage]:
    """By content and ordinal, unchecked."""
    query = _PASSAGES if ordinals is None else _SOME_PASSAGES
    which = {"tenant": tx.caller.tenant, "ordinals": list(set(ordinals or ()))}
    rows = (row for batch in batches(set(contents)) for row in tx.execute(query, {**which, "contents": batch}).all())
    return {(row.content, row.ordinal): Passage._make(row[2:]) for row in rows}


def verified_passages(tx: Tx, wanted: Sequence[tuple[Revision, int]]) -> list[Passage]:
    found = load_passages(tx, (revision.content for revision, _ in wanted), (ordinal for _, ordinal in wanted))
    for revision, ordinal in wanted:
        if (passage := found.get((revision.content, ordinal))) is None or not revision.holds(ordinal, passage):
            raise inconsistent()
    return [found[revision.content, ordinal] for revision, ordinal in wanted]


def whole_content(revision: Revision, found: dict[tuple[str | None, int], Passage]) -> Content | None:
    """A revision's content out of what `load_passages` found, or `None` if any of it is not as it was written."""
    cut = [found[place] for ordinal in range(revision.size) if (place := (revision.content, ordinal)) in found]
    sound = revision.intact() and passage_hashes(cut) == (revision.passage_hashes or b"")
    return Content(revision.title or "", cut) if sound else None


def inconsistent() -> Corrupt:
    message = "A document does not match its hashes or its access list, so nothing was shown or changed."
    return Corrupt("knowledge_inconsistent", message, "An admin can mend it: counterfoil knowledge check --repair")

"""Compares the projection with the canonical revisions, and rebuilds it from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Row, exists, literal, select, tuple_

from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import Corrupt
from counterfoil.kernel.progress import Observer, Progress
from counterfoil.knowledge.access import may_read
from counterfoil.knowledge.contract import Check, Checked, Problem
from counterfoil.knowledge.passages import Content, searchable_texts
from counterfoil.knowledge.publisher import tombstone, write_pointers
from counterfoil.knowledge.restrictions import DAMAGED
from counterfoil.knowledge.revisions import (
    IS_LATEST,
    Published,
    Revision,
    index_of,
    load_passages,
    of_document,
    whole_content,
)
from counterfoil.knowledge.tables import documents, revisions
from counterfoil.search.analyzer import Analyzer
from counterfoil.search.posting_blocks import analyse
from counterfoil.store.queries import batches
from counterfoil.store.schema import Instant
from counterfoil.store.transactions import Store, Tx

_BATCH = 500
_MESSAGES = {
    "revision_damaged": "Its canonical revision does not match its hashes. A repair removes it: then add it again.",
    "pointer_wrong": "Its latest revision is not the one that is published.",
    "acl_mismatch": "Its projected access list is not the canonical one.",
    "projection_damaged": "Its projection does not match its hash.",
    "postings_wrong": "The index does not hold the terms of its text.",
    "index_damaged": "Part of the search index is missing or was changed.",
    "stray_rows": "The index holds rows that belong to no published revision.",
    "stray_pointers": "Documents are published that have no revision.",
}
_LATEST = (
    select(revisions, *(documents.c[name] for name in Published._fields[1:]), documents.c.revision)
    .outerjoin_from(revisions, documents, of_document(documents, revisions.c))
    .where(IS_LATEST)
)
_STRAY_POINTER = ~exists().where(of_document(revisions, documents.c))


@dataclass
class _Findings:
    general: list[str] = field(default_factory=list)
    documents: list[tuple[str, Revision]] = field(default_factory=list)
    invalid_rows: set[int] = field(default_factory=set)


def check(store: Store, caller: Caller, observe: Observer, request: Check) -> Checked:
    with store.read(caller) as tx:
        found = _examine(tx, observe)
    problems = [Problem(code=code, message=_MESSAGES[code], document=None, revision=None) for code in found.general]
    for code, revision in found.documents:
        named = revision.document if may_read(caller, revision.acl) else None
        if code != "postings_wrong" or "index_damaged" not in found.general:
            problems.append(Problem(code=code, message=_MESSAGES[code], document=named, revision=revision.id))
    if request.repair and problems:
        _repair(store, caller, observe, found)
    return Checked(problems=problems, repaired=request.repair and bool(problems))


def _examine(tx: Tx, observe: Observer) -> _Findings:
    found, analyzer, claimed = _Findings(), Analyzer(), set[int]()
    try:
        stored = index_of(tx.caller.tenant).fingerprints(tx)
    except Corrupt:
        stored = {}
        found.general.append("index_damaged")
    found.invalid_rows = set(stored)
    for rows in _latest(tx):
        observe(Progress("Checking", 0))  # With no count, which would include what the caller may not read.
        contents = _contents(tx, rows)
        blocks = analyse(searchable_texts(contents), analyzer)
        expected = (each for block in blocks for each in block.fingerprints().tolist())
        for row, content in zip(rows, contents, strict=True):
            pointer = Published.from_row(row)
            due = [next(expected) for _ in (content.passages if content else ())]
            code = _fault(pointer, row.revision) if content else "revision_damaged"
            if code is None and due != [stored.get(number) for number in pointer.rows]:
                code = "postings_wrong"
            if code:
                found.documents.append((code, pointer.revision))
            else:
                found.invalid_rows.difference_update(pointer.rows)
            if row.revision is not None:
                claimed.update(pointer.rows[: len(stored)])
    if found.invalid_rows - claimed:
        found.general.append("stray_rows")
    if tx.execute(select(documents).where(documents.c.tenant == tx.caller.tenant, _STRAY_POINTER).limit(1)).first():
        found.general.append("stray_pointers")
    return found


def _fault(pointer: Published, published_id: str | None) -> str | None:
    if published_id != pointer.revision.id:
        return "pointer_wrong"
    if pointer.projected_acl != pointer.revision.acl:
        return "acl_mismatch"
    return None if pointer.intact() else "projection_damaged"


def _repair(store: Store, caller: Caller, observe: Observer, found: _Findings) -> None:
    """Invalid rows are removed first, in one commit. A repair that is cut short leaves gaps that the next one finds."""
    index = index_of(caller.tenant)
    with store.write(caller) as tx:
        index.advance(tx)
        tx.execute(documents.delete().where(documents.c.tenant == caller.tenant, _STRAY_POINTER))
        if "index_damaged" in found.general:
            index.clear(tx)
            latest = select(revisions.c.id).where(revisions.c.tenant == caller.tenant, IS_LATEST)
            wanted = list(tx.execute(latest.order_by(revisions.c.at)).scalars())
        else:
            index.remove(tx, found.invalid_rows)
            wanted = [_latest_id(tx, revision) for _, revision in found.documents]
    for batch in batches(wanted, _BATCH):
        observe(Progress("Repairing", 0))
        with store.write(caller) as tx:
            _republish(tx, batch)


def _republish(tx: Tx, ids: Sequence[str | None]) -> None:
    index = index_of(tx.caller.tenant)
    version, pointers = index.advance(tx), []
    rows = tx.execute(_LATEST.where(revisions.c.id.in_(ids))).all()
    contents = _contents(tx, rows)
    next_row = index.add(tx, analyse(searchable_texts(contents))).start
    for row, content in zip(rows, contents, strict=True):
        revision = Published.from_row(row).revision
        if content is None:  # Nothing can vouch for it now. Its sequence is dropped, so its source can send it again.
            revision = tombstone(tx, revision, DAMAGED, sequence=None, sequence_hash=None)
            tx.execute(revisions.insert(), revision._asdict())
        pointers.append(Published.of(revision, next_row))
        next_row += revision.size
    write_pointers(tx, pointers, version)


def _latest(tx: Tx) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    after: list[ColumnElement[bool]] = []
    order = (revisions.c.at, revisions.c.id)
    query = _LATEST.where(revisions.c.tenant == tx.caller.tenant).order_by(*order).limit(_BATCH)
    while rows := tx.execute(query.where(*after)).all():
        yield rows
        after = [tuple_(*order) > tuple_(literal(rows[-1].at, Instant), literal(rows[-1].id))]


def _latest_id(tx: Tx, revision: Revision) -> str | None:
    return tx.execute(select(revisions.c.id).where(of_document(revisions, revision), IS_LATEST)).scalar()


def _contents(tx: Tx, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[Content | None]:
    found = load_passages(tx, (row.content for row in rows))
    return [whole_content(Published.from_row(row).revision, found) for row in rows]

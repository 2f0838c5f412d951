"""Stored records: finding the caller's, showing them, and deleting them."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta, timezone
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Row, Select, or_, select

from counterfoil.kernel import jsontext
from counterfoil.memory.dates import LATEST
from counterfoil.memory.scope import GLOBAL
from counterfoil.memory.tables import memories
from counterfoil.search.index_writer import Index
from counterfoil.store.queries import batches, find_by_prefix
from counterfoil.store.transactions import Tx

MemoryRow: TypeAlias = Row[*tuple[Any, ...]]

UNRESOLVED = dict.fromkeys(("superseded_by", "superseded_from", "superseded_to", "resolved_at", "reason"))


def index_of(tenant: str, owner: str) -> Index:
    return Index(tenant, f"memory:{owner}")


def unexpired(tx: Tx) -> ColumnElement[bool]:
    return or_(memories.c.expires_at.is_(None), memories.c.expires_at > tx.now)


def own(tx: Tx) -> Select[*tuple[Any, ...]]:
    return select(memories).where(memories.c.owner == tx.caller.id, unexpired(tx))


def find(tx: Tx, prefix: str, *, even_expired: bool = False) -> MemoryRow:
    visible = select(memories).where(memories.c.owner == tx.caller.id) if even_expired else own(tx)
    return find_by_prefix(tx, visible, memories.c.id, prefix, noun="memory", kind="mem", listed="memory")


def searchable(record: Mapping[Any, Any]) -> str:
    """The text, and whatever the other fields add to it."""
    steps = record["steps"] and jsontext.encode(record["steps"]).decode()
    more = (record["subject"], record["predicate"], record["value"], record["name"], steps)
    return "\n".join([record["text"], *(each for each in more if each and each not in record["text"])])


def normalize(text: str) -> str:
    """The form in which two spellings of the same words are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def view_fields(tx: Tx, records: Sequence[MemoryRow]) -> list[dict[str, Any]]:
    """The fields of each record's view."""
    disputable = [each for each in records if each.claim and each.resolved_at is None]
    claims = current_facts(tx, {each.claim for each in disputable})
    rivals = {each.id: [other.id for other in contradicting(each, claims[each.claim])] for each in disputable}
    views = [each._asdict() for each in records]
    for view in views:
        if offset := view.pop("utc_offset"):
            view["at"] = view["at"].astimezone(timezone(timedelta(minutes=offset)))
        scope, _, within = view["scope"].partition(":")
        view.update(scope=scope, within=within or None, conflicts=rivals.get(view["id"], []))
    return views


def current_facts(tx: Tx, claims: Collection[str]) -> dict[str, list[MemoryRow]]:
    """The caller's facts that no resolution has superseded, for each claim, oldest first."""
    facts = defaultdict(list)
    for batch in batches(claims):
        standing = own(tx).where(memories.c.claim.in_(batch), memories.c.resolved_at.is_(None))
        for fact in sorted(tx.execute(standing), key=lambda fact: fact.row):
            facts[fact.claim].append(fact)
    return facts


def contradicting(fact: MemoryRow, others: Iterable[MemoryRow]) -> Iterator[MemoryRow]:
    """Those of the same claim that could be recalled together with a fact, and cannot be true if it is."""
    value = normalize(fact.value)
    for other in others:
        overlap = max(fact.begins, other.begins) < min(fact.valid_to or LATEST, other.valid_to or LATEST)
        if overlap and len({fact.scope, other.scope} - {GLOBAL}) < 2 and normalize(other.value) != value:
            yield other


def delete(tx: Tx, tenant: str, owner: str, ids: Sequence[str]) -> int:
    """Delete some of one owner's records, with their postings and vectors. Returns how many there still were."""
    if not ids:
        return 0
    index, theirs = index_of(tenant, owner), memories.c.owner == owner
    version = index.advance(tx)
    rows: list[int] = []
    for batch in batches(ids):
        gone = tx.execute(memories.delete().where(memories.c.id.in_(batch)).returning(memories.c.row, memories.c.claim))
        deleted = gone.all()
        rows += [each.row for each in deleted]
        if claims := {each.claim for each in deleted if each.claim}:  # The facts that these had beaten stand again.
            beaten = (theirs, memories.c.claim.in_(claims), memories.c.superseded_by.in_(batch))
            tx.execute(memories.update().where(*beaten).values(**UNRESOLVED, version=version))
    index.remove(tx, rows)
    return len(rows)

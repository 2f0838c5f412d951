"""Writes memories, with deduplication, expiry and the eviction of working memory."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from counterfoil.journal.part_erasure import any_erased
from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Conflict, Forbidden
from counterfoil.kernel.ids import new_id
from counterfoil.memory import records
from counterfoil.memory.contract import Added, AddMemory, Method
from counterfoil.memory.dates import EARLIEST, offset_minutes
from counterfoil.memory.quotations import Documents
from counterfoil.memory.ranking_cues import cues_of
from counterfoil.memory.records import MemoryRow, index_of, normalize, searchable
from counterfoil.memory.scope import RunScope, ScopeOfRun, resolve_scope
from counterfoil.memory.tables import memories
from counterfoil.project.folder import Folder
from counterfoil.project.settings import Settings
from counterfoil.search.posting_blocks import analyse
from counterfoil.store.queries import batches
from counterfoil.store.transactions import Store, Tx

Draft = dict[str, Any]
"""The columns of a record that is not stored yet."""

_DELETE_BATCH = 5000
_COPIED_FIELDS = {"speaker", "at", "source", "importance", "verification", "subject", "predicate", "value"}
_COPIED_FIELDS |= {"valid_from", "valid_to", "name", "steps"}
_BY_IDENTITY = select(memories).where(
    memories.c.owner == bindparam("owner"), memories.c.identity.in_(bindparam("identities", expanding=True))
)


class InsertResult(NamedTuple):
    new: list[Draft]
    repeated: list[tuple[Draft, MemoryRow]]


def add(tx: Tx, folder: Folder, scope_of_run: ScopeOfRun, documents: Documents, request: AddMemory) -> Added:
    if tx.caller.run and request.verification != "unverified":
        raise Forbidden("cannot_verify", "An agent cannot vouch for a memory. Leave out verification.")
    settings, place = folder.settings(), resolve_scope(tx, scope_of_run, request)
    record = draft(request, settings, place, "tool" if tx.caller.run else "add", tx.now)
    if run := tx.caller.run:  # Reading the documents, to see which it does quote, would keep other writers waiting.
        record |= {"origin": run, "revisions": sorted(documents.given_to(tx, run)) or None}
        record["untrusted"] = documents.has_read_untrusted(tx, run)
    if request.chosen_kind == "episodic" and place.thread and not (request.at or request.source):
        record["identity"] = record["id"]  # Said now, it is at a new point of the conversation.

    id, repeated = record["id"], False
    for _, earlier in keep(tx, [record]).repeated:
        changing = memories.update().where(memories.c.id == earlier.id)
        if earlier.resolved_at is None:
            id, repeated = earlier.id, True
            expiry = earlier.expires_at and record["expires_at"] and max(earlier.expires_at, record["expires_at"])
            renewed = {} if earlier.kind == "episodic" else {"expires_at": expiry}
            version = index_of(tx.caller.tenant, tx.caller.id).advance(tx)
            tx.execute(changing.values(seen=memories.c.seen + 1, version=version, **renewed))
        else:  # What was ruled out and is claimed again is a new claim.
            tx.execute(changing.values(identity=earlier.id))
            keep(tx, [record])
    (view,) = records.view_fields(tx, tx.execute(select(memories).where(memories.c.id == id)).all())
    evicted = evict(tx, settings, record["scope"]) if record["kind"] == "working" else []
    view["revisions"] = None  # The caller is only handed back their own words.
    return Added(**view, repeated=repeated, evicted=evicted)


def draft(given: AddMemory, settings: Settings, place: RunScope, method: Method, now: datetime) -> Draft:
    kind, at = given.chosen_kind, given.at or now
    text = given.text or given.name or f"{given.subject} {given.predicate} {given.value}"
    about = [normalize(given.subject), _predicate(given.predicate)] if given.subject and given.predicate else None
    many = given.many or (about is not None and about[1] in map(_predicate, settings.memory.many_valued))
    scope, lifetime = place.scope(given.scope), given.ttl or settings.retention.of(kind)
    same: list[Any]
    if kind == "episodic":
        same = [text, place.thread, given.speaker, given.at and at.astimezone(UTC), given.source]
    else:
        same = [about, normalize(given.value or text), given.valid_from, given.valid_to, given.name, given.steps]
    # With no start given, a memory holds from when it was learned, unless it was already over by then.
    learned = min(at, now)
    begins = given.valid_from or (EARLIEST if given.valid_to and given.valid_to <= learned else learned)
    return (
        {name: getattr(given, name) for name in _COPIED_FIELDS}
        | records.UNRESOLVED
        | {
            "id": new_id("mem"),
            "identity": fingerprint(kind, scope, *same),
            "kind": kind,
            "scope": scope,
            "text": text,
            "cues": cues_of(text),
            "thread": place.thread,
            "at": at,
            "utc_offset": offset_minutes(at),
            "method": method,
            "origin": None,
            "revisions": None,
            "untrusted": False,
            "seen": 1,
            "many": many,
            "claim": fingerprint(about) if about and not many else None,
            "begins": begins,
            "stored_at": now,
            "expires_at": now + lifetime if lifetime else None,
        }
    )


def keep(tx: Tx, drafts: Sequence[Draft]) -> InsertResult:
    """Store, as the caller's, each draft that is not there already. No two drafts may have the same identity."""
    tenant, owner = tx.caller.tenant, tx.caller.id
    if any_erased(tx, tenant, {owner, *(each["origin"] for each in drafts if each["origin"])}):
        raise Conflict("content_erased", "This may repeat something that has been erased, so it was not stored.")
    index = index_of(tenant, owner)
    version = index.advance(tx)
    earlier = {
        each.identity: each
        for batch in batches([each["identity"] for each in drafts])
        for each in tx.execute(_BY_IDENTITY, {"owner": owner, "identities": batch})
    }
    lapsed = [each for each in earlier.values() if each.expires_at and each.expires_at <= tx.now]
    records.delete(tx, tenant, owner, [earlier.pop(each.identity).id for each in lapsed])
    if new := [each for each in drafts if each["identity"] not in earlier]:
        placed = zip(new, index.add(tx, analyse(map(searchable, new))), strict=True)
        theirs = {"tenant": tenant, "owner": owner, "version": version}
        tx.execute(memories.insert(), [{**each, **theirs, "row": row} for each, row in placed])
    return InsertResult(new, [(each, earlier[each["identity"]]) for each in drafts if each["identity"] in earlier])


def evict(tx: Tx, settings: Settings, scope: str) -> list[str]:
    """Bring a scope's working memory down to its limit: the untrusted go first, then the least important and oldest."""
    working = records.own(tx).where(memories.c.kind == "working", memories.c.scope == scope)
    ranked = working.order_by(
        memories.c.untrusted, memories.c.importance.desc(), memories.c.version.desc(), memories.c.row.desc()
    )
    ids = [each.id for each in tx.execute(ranked.offset(settings.memory.working_limit))]
    records.delete(tx, tx.caller.tenant, tx.caller.id, ids)
    return ids


def delete_expired(store: Store) -> int:
    """Delete every user's expired records, which recall already passes over. Returns how many."""
    with store.read() as tx:
        whose = select(memories.c.tenant, memories.c.owner).where(memories.c.expires_at <= tx.now).distinct()
        owners = [(each.tenant, each.owner) for each in tx.execute(whose)]
    total = 0
    for tenant, owner in owners:
        deleted = _DELETE_BATCH
        while deleted == _DELETE_BATCH:
            with store.write() as tx:
                index_of(tenant, owner).advance(tx)  # First, so that a repeat cannot renew one that is listed below.
                expired = select(memories.c.id).where(memories.c.owner == owner, memories.c.expires_at <= tx.now)
                deleted = records.delete(tx, tenant, owner, tx.execute(expired.limit(_DELETE_BATCH)).scalars().all())
            total += deleted
    return total


def fingerprint(*values: Any) -> str:
    plain = [each.isoformat() if isinstance(each, datetime) else each for each in values]
    return hashlib.sha256(jsontext.encode(plain, sort_keys=True)).hexdigest()[:32]


def _predicate(written: str) -> str:
    return normalize(written.replace("_", " ").replace("-", " "))

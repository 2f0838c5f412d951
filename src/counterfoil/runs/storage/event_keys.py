"""Matches an event with the call that waits for it, whichever comes first. A key's row is where the two meet."""

import json
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, select

from counterfoil.journal import retained_replies
from counterfoil.journal.entries import Actor
from counterfoil.journal.tables import event_keys
from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller, Role
from counterfoil.kernel.digests import digest
from counterfoil.runs.state.fold import Call
from counterfoil.runs.storage.tables import calls
from counterfoil.store.prepared_statements import insert_if_absent
from counterfoil.store.transactions import Tx

EARLY_FOR = timedelta(hours=1)
"""How long an event is kept for a tool that has not returned yet."""

_INSERT = insert_if_absent(event_keys, event_keys.c.key)


@dataclass(frozen=True)
class Event:
    ending: Literal["succeeded", "failed"]
    value: Any
    """The result, or why it failed."""
    sender: Caller


class KeyInUse(Exception):
    """Another call is waiting under the same key."""


def take(tx: Tx, tenant: str, key: str, call: Call) -> Event | None:
    """Let `key` name a call, and return the event that has come for it already, if one has."""
    assert call.accepted is not None
    mine = {"call": call.id, "part": call.accepted.arguments.part, "sender": None, "created_at": tx.now}
    if tx.run(_INSERT, {"tenant": tenant, "key": _hashed(key), **mine}):
        return None
    row = tx.execute(select(event_keys).where(*_named(tenant, key)).with_for_update()).one()
    other = select(calls.c.id).where(calls.c.id == row.call, calls.c.id != call.id)
    if tx.execute(other.where(calls.c.state.in_(("running", "pending", "unknown")))).first():
        raise KeyInUse
    tx.execute(event_keys.update().where(*_named(tenant, key)).values(mine))
    if row.sender is None or row.created_at < call.at:  # One from before the call is not about it.
        return None
    actor = Actor(**row.sender)
    tx.caller = Caller(tenant, actor.user, "", Role.MEMBER, frozenset(), actor.via, None, issuers=actor.issuers)
    kept = retained_replies.kept(tx, _name(key, row.created_at.timestamp())).get(0)
    return Event(*json.loads(kept), sender=tx.caller) if kept else None  # type: ignore[misc]


def call_named(tx: Tx, key: str) -> Any:
    """The row of the call that has taken a key, or `None`."""
    named = select(calls).join(event_keys, event_keys.c.call == calls.c.id).where(*_named(tx.caller.tenant, key))
    return tx.execute(named).first()


def keep_early(tx: Tx, key: str, event: Event) -> Literal["kept", "known", "unwanted"]:
    """Keep an event whose key no call has, if a tool that is still running might yet choose that key."""
    tenant = tx.caller.tenant
    stale = (event_keys.c.call.is_(None), event_keys.c.created_at <= tx.now - EARLY_FOR)
    tx.execute(event_keys.delete().where(*stale))
    running = select(calls.c.id).join(event_keys, event_keys.c.call == calls.c.id)
    if not tx.execute(running.where(calls.c.tenant == tenant, calls.c.state == "running").limit(1)).first():
        return "known" if call_named(tx, key) else "unwanted"
    sender = Actor.of(event.sender).model_dump(mode="json")
    row = {"tenant": tenant, "key": _hashed(key), "call": None, "part": None, "sender": sender, "created_at": tx.now}
    if not tx.run(_INSERT, row):
        return "known"
    content = jsontext.encode([event.ending, event.value])
    retained_replies.keep(tx, _name(key, tx.now.timestamp()), 0, content, EARLY_FOR)
    return "kept"


def _named(tenant: str, key: str) -> tuple[ColumnElement[bool], ...]:
    return event_keys.c.tenant == tenant, event_keys.c.key == _hashed(key)


def _hashed(key: str) -> str:
    return digest(key.encode("utf-8", "replace"))


def _name(key: str, at: float) -> str:
    return f"event {digest(f'{at} {key}'.encode('utf-8', 'replace'))}"

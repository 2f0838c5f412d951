"""Matches an event with the call that waits for it, whichever comes first. A key's row is where the two meet."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, select

from counterfoil.journal import retained_replies
from counterfoil.journal.entries import Actor
from counterfoil.journal.tables import event_keys
from counterfoil.kernel import jsontext
from counterfoil.kernel.caller import Caller, Role
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Conflict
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
    """An event under this key could be about another call."""


def take(tx: Tx, tenant: str, key: str, call: Call) -> Event | None:
    """Let `key` name a call, and return the event that has come for it already, if one has."""
    assert call.accepted is not None
    mine = {"call": call.id, "part": call.accepted.arguments.part, "sender": None, "created_at": tx.now}
    if (row := _insert_or_lock(tx, tenant, key, mine)) is None:
        return None
    other = select(calls.c.id).where(calls.c.id == row.call, calls.c.id != call.id)
    if not call.has_effect:  # For a write, the other's failure might be delivered again, and taken for its own.
        other = other.where(calls.c.state.in_(("running", "pending", "unknown")))
    if tx.execute(other).first():
        raise KeyInUse
    tx.execute(event_keys.update().where(*_named(tenant, key)).values(mine))
    early = _withdraw(tx, key, row) if row.sender else None
    return early if row.created_at >= call.at else None  # One from before the call is not about it.


def call_named(tx: Tx, key: str) -> Any:
    """The row of the call that has taken a key, or `None`."""
    named = select(calls).join(event_keys, event_keys.c.call == calls.c.id).where(*_named(tx.caller.tenant, key))
    return tx.execute(named).first()


def keep_early(tx: Tx, key: str, event: Event) -> Literal["kept", "repeated", "taken", "unwanted"]:
    """Keep an event whose key no call has, if a tool that is still running might yet choose that key.

    A driver locks its run before a key, so this transaction must lock no run.
    """
    tenant = tx.caller.tenant
    running = select(calls.c.id).join(event_keys, event_keys.c.call == calls.c.id)
    if not tx.execute(running.where(calls.c.tenant == tenant, calls.c.state == "running").limit(1)).first():
        return "taken" if call_named(tx, key) else "unwanted"
    mine = {"call": None, "part": None, "sender": Actor.of(event.sender).model_dump(mode="json"), "created_at": tx.now}
    earlier = None
    if row := _insert_or_lock(tx, tenant, key, mine):
        if row.call:
            return "taken"
        if (earlier := _withdraw(tx, key, row)) and (earlier.ending, earlier.value) != (event.ending, event.value):
            raise Conflict("call_settled", "Another event has already come under that key.", "Nothing was changed.")
        tx.execute(event_keys.update().where(*_named(tenant, key)).values(mine))  # The call may have begun since.
    retained_replies.keep(tx, _name(key, tx.now), 0, jsontext.encode([event.ending, event.value]), EARLY_FOR)
    unmatched = (event_keys.c.tenant == tenant, event_keys.c.call.is_(None))
    stale = select(event_keys.c.key).where(*unmatched, event_keys.c.created_at <= tx.now - EARLY_FOR)
    tx.execute(event_keys.delete().where(*unmatched, event_keys.c.key.in_(stale.with_for_update(skip_locked=True))))
    return "repeated" if earlier else "kept"


def _insert_or_lock(tx: Tx, tenant: str, key: str, values: dict[str, Any]) -> Any:
    """The key's row if it had one, which an erasure or a sweep may delete between the two statements."""
    while not tx.run(_INSERT, {"tenant": tenant, "key": _hashed(key), **values}):
        if row := tx.execute(select(event_keys).where(*_named(tenant, key)).with_for_update()).first():
            return row
    return None


def _withdraw(tx: Tx, key: str, row: Any) -> Event | None:
    """No copy of an early event stays behind, since erasing its run would not find that."""
    actor = Actor(**row.sender)
    sender = Caller(row.tenant, actor.user, "", Role.MEMBER, frozenset(), actor.via, None, issuers=actor.issuers)
    if (kept := retained_replies.withdraw(tx, sender, _name(key, row.created_at))) is None:
        return None
    ending, value = json.loads(kept)
    return Event(ending, value, sender)


def _named(tenant: str, key: str) -> tuple[ColumnElement[bool], ...]:
    return event_keys.c.tenant == tenant, event_keys.c.key == _hashed(key)


def _hashed(key: str) -> str:
    return digest(key.encode("utf-8", "replace"))


def _name(key: str, at: datetime) -> str:
    return f"event {digest(f'{at.timestamp()} {key}'.encode('utf-8', 'replace'))}"

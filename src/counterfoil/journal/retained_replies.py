"""Copies that are kept for a while so that something can be said again: a reply, or the events of a stream.

Each is a part of its owner's, with its lineage, so erasure destroys it like any other. No entry refers to it, so it
can be deleted once its time is up.
"""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import cast

from sqlalchemy import select

from counterfoil.journal.parts import Part, with_unchecked_content, write_parts
from counterfoil.journal.tables import lineage, parts, retained
from counterfoil.kernel.caller import Caller
from counterfoil.store.transactions import Tx

_SWEPT_AT_ONCE = 100


def keep(tx: Tx, name: str, place: int, content: bytes, lifetime: timedelta, sources: Iterable[str] = ()) -> bool:
    """Put content at a place in the caller's list called `name`. Of two racing for one place, one gets `True`."""
    _sweep(tx)
    part, mine = Part.of(content), {"tenant": tx.caller.tenant, "owner": tx.caller.id}
    row = {**mine, "name": name, "place": place, "part": part.ref.part, "expires_at": tx.now + lifetime}
    if not tx.execute(tx.insert(retained).values(row).on_conflict_do_nothing().returning(retained.c.part)).first():
        return False
    write_parts(tx, tx.caller.tenant, name, [(part, tx.caller.id, sources)])
    return True


def kept(tx: Tx, name: str) -> dict[int, bytes | None]:
    """The caller's list, by place, without what has expired. What was erased is `None`."""
    mine = (retained.c.tenant == tx.caller.tenant, retained.c.owner == tx.caller.id, retained.c.name == name)
    query = with_unchecked_content(select(retained.c.place)).join_from(retained, parts, parts.c.id == retained.c.part)
    return {row.place: row.content for row in tx.execute(query.where(*mine, retained.c.expires_at > tx.now))}


def withdraw(tx: Tx, owner: Caller, name: str) -> bytes | None:
    """Delete someone's list of one. Returns its content, unless that has expired or was erased."""
    theirs = (retained.c.tenant == owner.tenant, retained.c.owner == owner.id, retained.c.name == name)
    query = with_unchecked_content(select(retained.c.part)).join_from(retained, parts, parts.c.id == retained.c.part)
    if (row := tx.execute(query.where(*theirs, retained.c.expires_at > tx.now)).first()) is None:
        return None
    tx.execute(retained.delete().where(*theirs))
    _delete_parts(tx, [row.part])
    return cast(bytes | None, row.content)


def _sweep(tx: Tx) -> None:
    """Each write clears more than it adds, so nothing else has to run for the table to stay small."""
    due = select(retained.c.part).where(retained.c.expires_at <= tx.now).limit(_SWEPT_AT_ONCE)
    if expired := tx.execute(due.with_for_update(skip_locked=True)).scalars().all():
        tx.execute(retained.delete().where(retained.c.expires_at <= tx.now, retained.c.part.in_(expired)))
        _delete_parts(tx, expired)


def _delete_parts(tx: Tx, ids: Sequence[str]) -> None:
    tx.execute(parts.delete().where(parts.c.id.in_(ids)))
    tx.execute(lineage.delete().where(lineage.c.part.in_(ids)))

"""Lists and shows memories, and resolves contradictions between facts."""

from sqlalchemy import func, select

from counterfoil.kernel.contract import Page, Paged
from counterfoil.kernel.errors import Conflict
from counterfoil.memory import records
from counterfoil.memory.contract import Contradiction, ListMemories, Memory, OneMemory, Resolution, Resolve
from counterfoil.memory.records import MemoryRow
from counterfoil.memory.tables import memories
from counterfoil.store.queries import bad_cursor
from counterfoil.store.transactions import Tx


def show(tx: Tx, request: OneMemory) -> Memory:
    return _views(tx, [records.find(tx, request.id)])[0]


def list_memories(tx: Tx, request: ListMemories) -> Page[Memory]:
    query = records.own(tx).order_by(memories.c.row.desc()).limit(request.limit + 1)
    if request.cursor:
        query = query.where(memories.c.row <= _number(request.cursor))
    if request.kind:
        query = query.where(memories.c.kind == request.kind)
    if request.thread:
        query = query.where(memories.c.thread == request.thread)
    found = list(tx.execute(query))
    cursor = str(found.pop().row) if len(found) > request.limit else None
    return Page[Memory](items=_views(tx, found), next=cursor)


def conflicts(tx: Tx, request: Paged) -> Page[Contradiction]:
    standing = (memories.c.owner == tx.caller.id, memories.c.claim.is_not(None), memories.c.resolved_at.is_(None))
    disputed = select(memories.c.claim).where(*standing).group_by(memories.c.claim).having(func.count() > 1)
    claims = records.current_facts(tx, tx.execute(disputed).scalars().all()).values()
    disputes = ([fact for fact in facts if any(records.contradicting(fact, facts))] for facts in claims)
    newest = _number(request.cursor) if request.cursor else float("inf")
    listed = sorted((each for each in disputes if each and each[-1].row <= newest), key=lambda each: -each[-1].row)
    return Page[Contradiction](
        items=[
            Contradiction(subject=facts[0].subject, predicate=facts[0].predicate, facts=_views(tx, facts))
            for facts in listed[: request.limit]
        ],
        next=str(listed[request.limit][-1].row) if len(listed) > request.limit else None,
    )


def resolve(tx: Tx, request: Resolve) -> Resolution:
    """Each loser stops being true for as long as the winner is, and no longer: an earlier date still recalls it."""
    version = records.index_of(tx.caller.tenant, tx.caller.id).advance(tx)
    winner = records.find(tx, request.id)
    losers = _views(tx, [winner])[0].conflicts
    if not losers:
        raise Conflict("no_conflict", f"Nothing contradicts {winner.id}.", "See: counterfoil memory conflicts")
    superseding = (
        memories.update()
        .where(memories.c.id.in_(losers))
        .values(superseded_by=winner.id, superseded_from=winner.begins, superseded_to=winner.valid_to)
        .values(resolved_at=tx.now, reason=request.reason, version=version)
    )
    superseded = sorted(tx.execute(superseding.returning(memories)), key=lambda fact: fact.row)
    return Resolution(**records.view_fields(tx, [winner])[0], superseded=_views(tx, superseded))


def _views(tx: Tx, found: list[MemoryRow]) -> list[Memory]:
    return [Memory(**fields) for fields in records.view_fields(tx, found)]


def _number(cursor: str) -> int:
    if not cursor.isdecimal() or len(cursor) > 18:
        raise bad_cursor()
    return int(cursor)

"""Finding proposals, and what every change to one does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Row, Select, func, select

from counterfoil.events.intake.contract import Change, Draft, Proposal, Proposals, Receipt, ShowStatus, State
from counterfoil.events.intake.tables import PREVIEW, desks, history, proposals
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.errors import NotFound
from counterfoil.project.folder import Folder
from counterfoil.store.queries import batches, find_by_prefix, newest_first
from counterfoil.store.transactions import Store, Tx

Stored: TypeAlias = Row[*tuple[Any, ...]]
Query: TypeAlias = Select[*tuple[Any, ...]]


def status(intake: Store, folder: Folder, caller: Caller, request: ShowStatus) -> Proposals:
    with intake.read(caller) as tx:
        mine = submitted(tx, folder).where(proposals.c.owner == caller.id)
        if request.id:
            return Proposals(items=views(tx, [find(tx, mine, request.id)]))
        rows, cursor = newest_first(tx, mine, proposals.c.at, proposals.c.id, request)
        return Proposals(items=views(tx, rows), next=cursor)


@contextmanager
def changing(intake: Store, caller: Caller) -> Iterator[Tx]:
    """A write transaction with the tenant's proposals to itself, so that a count or a state stays true until commit."""
    with intake.write(caller) as tx:
        lock(tx, caller.tenant)
        yield tx


def lock(tx: Tx, tenant: str) -> None:
    desk = tx.insert(desks).values(tenant=tenant, deletions=0, compacted=0)
    tx.execute(desk.on_conflict_do_update(index_elements=[desks.c.tenant], set_={"tenant": tenant}))


def expired(folder: Folder, now: datetime) -> ColumnElement[bool]:
    """Shortening the retention period applies to what is held. Lengthening it does not: less was agreed to."""
    lapsed = proposals.c.expires_at <= now
    if settings := folder.settings().intake:
        return lapsed | ((proposals.c.state != PREVIEW) & (proposals.c.at <= now - settings.retention))
    return lapsed


def kept(tx: Tx, folder: Folder) -> Sequence[ColumnElement[bool]]:
    """The tenant's proposals. One that is past its retention is gone from here at once, before it is deleted."""
    return proposals.c.tenant == tx.caller.tenant, proposals.c.state != PREVIEW, ~expired(folder, tx.now)


def submitted(tx: Tx, folder: Folder) -> Query:
    return select(proposals).where(*kept(tx, folder))


def find(tx: Tx, visible: Query, prefix: str) -> Stored:
    try:
        return find_by_prefix(tx, visible, proposals.c.id, prefix, noun="proposal", kind="prp")
    except NotFound as error:
        raise NotFound(error.code, error.message, "Check the id, which is on its receipt.") from None


def move(tx: Tx, id: str, state: State, *, note: str | None = None, **columns: object) -> Stored:
    seq = tx.execute(select(func.count()).where(history.c.proposal == id)).scalar_one()
    change = {"proposal": id, "seq": seq, "tenant": tx.caller.tenant, "at": tx.now, "state": state, "note": note}
    tx.execute(history.insert().values(**change, by=tx.caller.id))
    moving = proposals.update().where(proposals.c.id == id).values(state=state, **columns)
    return tx.execute(moving.returning(proposals)).one()


def receipt(row: Stored) -> Receipt:
    return Receipt(**row._asdict(), submitted_at=row.at, kept_until=row.expires_at)


def views(tx: Tx, rows: Sequence[Stored]) -> list[Proposal]:
    changes: dict[str, list[Change]] = {row.id: [] for row in rows}
    for ids in batches(changes):
        for change in tx.execute(select(history).where(history.c.proposal.in_(ids)).order_by(history.c.seq)):
            changes[change.proposal].append(Change(**change._asdict()))
    return [
        Proposal(
            **dict(receipt(row)),
            state=row.state,
            draft=Draft.model_validate_json(row.draft) if row.draft else None,
            history=changes[row.id],
        )
        for row in rows
    ]

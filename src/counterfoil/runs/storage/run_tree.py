"""Finds a run's root, and its child runs."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Row, bindparam, select

from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.store.transactions import Tx

_PARENT = select(runs.c.parent).where(runs.c.id == bindparam("run"))
_CHILDREN = select(runs).where(runs.c.parent.in_(bindparam("parents", expanding=True)))


def root_of(tx: Tx, id: str) -> str:
    while parent := tx.execute(_PARENT, {"run": id}).scalar():
        id = parent
    return id


def descendants(tx: Tx, ids: Collection[str]) -> list[Row[*tuple[Any, ...]]]:
    """Each comes after its parent."""
    found: list[Row[*tuple[Any, ...]]] = []
    while children := tx.execute(_CHILDREN, {"parents": list(ids)}).all():
        found += children
        ids = [child.id for child in children]
    return found


def active_branch(tx: Tx, id: str) -> list[Row[*tuple[Any, ...]]]:
    """A run, the child that it is waiting for, and so on down."""
    own = tx.execute(select(runs).where(runs.c.id == id)).one()
    return [own, *(each for each in descendants(tx, [id]) if not State(each.state).final)]

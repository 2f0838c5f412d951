"""Finds a run's root, and its child runs."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Row, bindparam, select

from counterfoil.runs.state.states import State
from counterfoil.runs.storage.tables import runs
from counterfoil.store.prepared_statements import Prepared, PreparedIn
from counterfoil.store.transactions import Tx

_RUN = Prepared(select(runs).where(runs.c.id == bindparam("run")))
_PARENT = Prepared(select(runs.c.parent).where(runs.c.id == bindparam("run")))
_CHILDREN = PreparedIn(select(runs), runs.c.parent)


def run_row(tx: Tx, id: str) -> Any:
    (row,) = tx.run(_RUN, {"run": id})
    return row


def root_of(tx: Tx, id: str) -> str:
    while (rows := tx.run(_PARENT, {"run": id})) and rows[0].parent:
        id = rows[0].parent
    return id


def descendants(tx: Tx, ids: Collection[str]) -> list[Row[*tuple[Any, ...]]]:
    """Each comes after its parent."""
    found: list[Row[*tuple[Any, ...]]] = []
    while children := tx.run_in(_CHILDREN, ids):
        found += children
        ids = [child.id for child in children]
    return found


def active_branch(tx: Tx, id: str) -> list[Row[*tuple[Any, ...]]]:
    """A run, the child that it is waiting for, and so on down."""
    return [run_row(tx, id), *(each for each in descendants(tx, [id]) if not State(each.state).final)]

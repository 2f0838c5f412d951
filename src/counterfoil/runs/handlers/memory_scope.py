"""Tells memory which agent and thread a run belongs to."""

from sqlalchemy import select

from counterfoil.memory.scope import Place
from counterfoil.runs.storage.tables import runs
from counterfoil.store.transactions import Tx


def place_of_run(tx: Tx, id: str) -> Place:
    return Place(*tx.execute(select(runs.c.agent, runs.c.thread, runs.c.id).where(runs.c.id == id)).one())

"""Tells memory which agent and thread a run belongs to."""

from sqlalchemy import select

from counterfoil.memory.scope import RunScope
from counterfoil.runs.storage.tables import runs
from counterfoil.store.transactions import Tx


def scope_of_run(tx: Tx, id: str) -> RunScope:
    return RunScope(*tx.execute(select(runs.c.agent, runs.c.thread, runs.c.id).where(runs.c.id == id)).one())

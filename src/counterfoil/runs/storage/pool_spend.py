"""What children that run together have spent between them. Each commit of a family holds its root's lock."""

from sqlalchemy import select

from counterfoil.kernel.errors import Error
from counterfoil.runs.state.entries import Tokens
from counterfoil.runs.state.fold import Run
from counterfoil.runs.state.ledger import Ledger
from counterfoil.runs.storage.tables import pool_spend
from counterfoil.store.transactions import Tx


def refusal(tx: Tx, run: Run, reserved: Tokens, cost: float) -> Error | None:
    """The limit of an ancestor's that rules out another model call, if any does."""
    for pool in run.accepted.parent.pools if run.accepted.parent else ():
        if row := tx.execute(select(pool_spend).where(pool_spend.c.id == pool.id)).first():
            spent = Ledger(steps=row.steps, model_calls=row.model_calls, input_tokens=row.tokens, cost=row.cost)
            if over := spent.refusal(pool.limits, reserved, cost):
                return type(over)(over.code, f"It shares a budget with other child runs. {over.message}")
    return None


def add(tx: Tx, run: Run, *, steps: int, model_calls: int, tokens: int, cost: float) -> None:
    more = {"steps": steps, "model_calls": model_calls, "tokens": tokens, "cost": cost}
    for pool in run.accepted.parent.pools if run.accepted.parent else ():
        sums = {name: pool_spend.c[name] + amount for name, amount in more.items()}
        first = tx.insert(pool_spend).values(id=pool.id, tenant=run.tenant, **more)
        tx.execute(first.on_conflict_do_update(index_elements=["id"], set_=sums))

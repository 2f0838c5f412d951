"""What children that run together have spent between them. Each commit of a family holds its root's lock."""

from sqlalchemy import select

from counterfoil.kernel.errors import Error
from counterfoil.runs.state.entries import Tokens
from counterfoil.runs.state.fold import Run
from counterfoil.runs.state.ledger import Ledger, OverLimit
from counterfoil.runs.state.states import State
from counterfoil.runs.storage import run_tree
from counterfoil.runs.storage.tables import pool_spend
from counterfoil.store.transactions import Tx


class Contended(OverLimit):
    """Others may have reserved more than they will use, so there may yet be enough."""


def refusal(tx: Tx, run: Run, reserved: Tokens, cost: float) -> Error | None:
    """The limit of an ancestor's that rules out another model call, if any does."""
    for pool in run.accepted.parent.pools if run.accepted.parent else ():
        if row := tx.execute(select(pool_spend).where(pool_spend.c.id == pool.id)).first():
            spent = Ledger(steps=row.steps, model_calls=row.model_calls, input_tokens=row.tokens, cost=row.cost)
            if over := spent.refusal(pool.limits, reserved, cost):
                kind = Contended if over.code in ("max_tokens", "max_cost") and _others_running(tx, run) else OverLimit
                return kind(over.code, f"It shares a budget with other child runs. {over.message}")
    return None


def add(tx: Tx, run: Run, *, steps: int, model_calls: int, tokens: int, cost: float) -> None:
    more = {"steps": steps, "model_calls": model_calls, "tokens": tokens, "cost": cost}
    for pool in run.accepted.parent.pools if run.accepted.parent else ():
        sums = {name: pool_spend.c[name] + amount for name, amount in more.items()}
        first = tx.insert(pool_spend).values(id=pool.id, tenant=run.tenant, **more)
        tx.execute(first.on_conflict_do_update(index_elements=["id"], set_=sums))


def _others_running(tx: Tx, run: Run) -> bool:
    family = run_tree.active_branch(tx, run_tree.root_of(tx, run.id))
    return any(each.state == State.RUNNING and each.id != run.id for each in family[1:])

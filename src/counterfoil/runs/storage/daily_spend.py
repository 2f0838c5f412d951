"""What each user has spent on each day, and the daily budgets that bound it."""

from datetime import datetime

from sqlalchemy import bindparam

from counterfoil.kernel.errors import Error
from counterfoil.project.settings import BudgetSettings
from counterfoil.runs.storage.tables import daily_spend
from counterfoil.store.prepared_statements import Prepared
from counterfoil.store.transactions import Tx

_SPEND = Prepared(
    daily_spend.update()
    .where(daily_spend.c.owner == bindparam("who"), daily_spend.c.day == bindparam("when"))
    .values({name: daily_spend.c[name] + bindparam(f"more_{name}") for name in ("tokens", "cost", "unpriced_tokens")})
    .returning(daily_spend.c.tokens, daily_spend.c.cost)
)


def add(tx: Tx, tenant: str, owner: str, at: datetime, tokens: int, cost: float | None) -> tuple[int, float]:
    """Add to what a user has spent on a UTC day, and return the sums. Their other runs wait for this commit."""
    day = at.date().isoformat()
    values = {"who": owner, "when": day, "more_tokens": tokens, "more_cost": cost or 0}
    values["more_unpriced_tokens"] = tokens if cost is None else 0
    if not (rows := tx.run(_SPEND, values)):
        first = tx.insert(daily_spend).values(tenant=tenant, owner=owner, day=day, tokens=0, cost=0)
        tx.execute(first.on_conflict_do_nothing())
        rows = tx.run(_SPEND, values)
    return rows[0].tokens, rows[0].cost


def lock(tx: Tx, tenant: str, owner: str) -> None:
    """Make a user's other runs wait for this commit, as they do whenever one of them spends."""
    if not tx.is_exclusive:
        add(tx, tenant, owner, tx.now, 0, 0)


def reserve(tx: Tx, tenant: str, owner: str, budgets: BudgetSettings, tokens: int, cost: float | None) -> Error | None:
    """Charge a user's daily budget, unless that would overdraw it."""
    spent_tokens, spent_cost = add(tx, tenant, owner, tx.now, tokens, cost)
    pairs = (("daily_tokens", spent_tokens, budgets.daily_tokens), ("daily_cost", spent_cost, budgets.daily_cost))
    for name, spent, most in pairs:
        if most is not None and spent > most:
            add(tx, tenant, owner, tx.now, -tokens, cost and -cost)
            hint = f"Raise {name} under [budgets], or wait until 00:00 UTC. Then carry on with `runs fork`."
            return Error("daily_budget", f"The next model call could take its owner past {name} = {most:g}.", hint)
    return None

"""What each user has spent on each day, and the daily budgets that bound it."""

from datetime import datetime
from itertools import groupby
from typing import NamedTuple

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


class _Charge(NamedTuple):
    owner: str
    day: str
    tenant: str
    tokens: int
    cost: float | None


def add(tx: Tx, tenant: str, owner: str, at: datetime, tokens: int, cost: float | None) -> None:
    """Add to what a user has spent on a UTC day. It is written last, since it locks their other runs out."""
    tx.write_last(_write_all, _Charge(owner, at.date().isoformat(), tenant, tokens, cost))


def lock(tx: Tx, tenant: str, owner: str) -> None:
    """Make a user's other runs wait for this commit, as they do whenever one of them spends."""
    if not tx.is_exclusive:
        _spent_today(tx, tenant, owner)


def reserve(tx: Tx, tenant: str, owner: str, budgets: BudgetSettings, tokens: int, cost: float | None) -> Error | None:
    """Charge a user's daily budget, unless that would overdraw it."""
    add(tx, tenant, owner, tx.now, tokens, cost)
    if budgets.daily_tokens is None and budgets.daily_cost is None:
        return None
    spent_tokens, spent_cost = _spent_today(tx, tenant, owner)
    pairs = (("daily_tokens", spent_tokens, budgets.daily_tokens), ("daily_cost", spent_cost, budgets.daily_cost))
    for name, spent, most in pairs:
        if most is not None and spent > most:
            add(tx, tenant, owner, tx.now, -tokens, cost and -cost)
            hint = f"Raise {name} under [budgets], or wait until 00:00 UTC. Then carry on with `runs fork`."
            return Error("daily_budget", f"The next model call could take its owner past {name} = {most:g}.", hint)
    return None


def _spent_today(tx: Tx, tenant: str, owner: str) -> tuple[int, float]:
    tx.write_now(_write_all)
    return _write(tx, [_Charge(owner, tx.now.date().isoformat(), tenant, 0, 0)])


def _write_all(tx: Tx, charges: list[_Charge]) -> None:
    for _, of_one_row in groupby(sorted(charges, key=lambda each: each[:2]), key=lambda each: each[:2]):
        _write(tx, list(of_one_row))


def _write(tx: Tx, charges: list[_Charge]) -> tuple[int, float]:
    owner, day, tenant, *_ = charges[0]
    values = {
        "who": owner,
        "when": day,
        "more_tokens": sum(each.tokens for each in charges),
        "more_cost": sum(each.cost or 0 for each in charges),
        "more_unpriced_tokens": sum(each.tokens for each in charges if each.cost is None),
    }
    if not (rows := tx.run(_SPEND, values)):
        first = tx.insert(daily_spend).values(tenant=tenant, owner=owner, day=day, tokens=0, cost=0)
        tx.execute(first.on_conflict_do_nothing())
        rows = tx.run(_SPEND, values)
    return rows[0].tokens, rows[0].cost

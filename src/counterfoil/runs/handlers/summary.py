"""Counts runs, and what they spent, by day."""

from datetime import UTC, datetime, time, timedelta

from sqlalchemy import BigInteger, func, select, type_coerce

from counterfoil.kernel.operation import OVERSEERS
from counterfoil.project.folder import Folder
from counterfoil.runs.contract.activity import Day, Summarise, Summary, WorkerView
from counterfoil.runs.engine.process_lock import live_workers
from counterfoil.runs.state.states import UNFINISHED, State
from counterfoil.runs.storage.access import visible_runs
from counterfoil.runs.storage.tables import daily_spend, runs
from counterfoil.store.schema import to_ticks
from counterfoil.store.transactions import Tx

_DAY = timedelta(days=1)
_COUNT = func.count().label("runs")


def summary(tx: Tx, folder: Folder, request: Summarise) -> Summary:
    caller, oversees = tx.caller, tx.caller.role in OVERSEERS
    start = datetime.combine(tx.now.astimezone(UTC).date(), time(), UTC) - _DAY * (request.days - 1)
    dates = [(start + _DAY * number).date() for number in range(request.days)]

    ticks = type_coerce(runs.c.created_at, BigInteger) - to_ticks(start)
    number = (ticks // (to_ticks(start + _DAY) - to_ticks(start))).label("number")
    # Naming every state lets the database count from the index by state, and read no row.
    recent = visible_runs(caller).where(runs.c.state.in_(list(map(str, State))), runs.c.created_at >= start)
    began = tx.execute(recent.with_only_columns(number, runs.c.state, _COUNT).group_by("number", "state")).all()

    sums = (func.sum(daily_spend.c[name]).label(name) for name in ("tokens", "cost", "unpriced_tokens"))
    spend = select(daily_spend.c.day, *sums).where(
        daily_spend.c.tenant == caller.tenant, daily_spend.c.day >= dates[0].isoformat()
    )
    spend = spend if oversees else spend.where(daily_spend.c.owner == caller.id)
    spent = {
        row.day: (int(row.tokens), None if row.unpriced_tokens else round(row.cost, 9) + 0.0)
        for row in tx.execute(spend.group_by(daily_spend.c.day))
    }

    days = []
    for place, day in enumerate(dates):
        tokens, cost = spent.get(day.isoformat(), (0, 0))
        counts = {State(row.state): row.runs for row in began if row.number == place}
        days.append(Day(day=day, runs=counts, tokens=tokens, cost=cost))

    unfinished = visible_runs(caller).where(runs.c.state.in_(UNFINISHED))
    by_state = tx.execute(unfinished.with_only_columns(runs.c.state, _COUNT).group_by(runs.c.state))
    return Summary(
        days=days,
        unfinished={State(row.state): row.runs for row in by_state},
        workers=_workers(tx, folder) if oversees else None,
    )


def _workers(tx: Tx, folder: Folder) -> list[WorkerView]:
    return [WorkerView(**row._asdict(), lease_until=row.expires_at) for row in live_workers(tx, folder)]

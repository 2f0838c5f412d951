"""Runs and spend over time, as bar charts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from starlette.responses import Response

from counterfoil.runs.contract.activity import Day, Summary
from counterfoil.runs.state.states import State
from counterfoil.surfaces.console.page_request import PageRequest

PERIODS = (7, 14, 30, 90)
_SERIES = {State.SUCCEEDED: "succeeded", State.FAILED: "failed", State.CANCELLED: "cancelled"}


@dataclass(frozen=True)
class Chart:
    top: float
    """The value at the top of the axis: a round one, whose half is round too."""
    bars: list[tuple[date, Mapping[str, float]]]


async def show(ctx: PageRequest) -> Response:
    summary: Summary = await ctx.call("runs.summary", days=ctx.query("days"))
    days = summary.days
    priced = any(day.cost for day in days) and all(day.cost is not None for day in days)
    return await ctx.render(
        "overview",
        summary=summary,
        stops=await ctx.paged("stops.list") if ctx.may("stops.list") else None,
        periods=PERIODS,
        priced=priced,
        total=sum(sum(day.runs.values()) for day in days),
        runs=_chart(days, [_by_series(day) for day in days], least=2),
        spend=_chart(
            days,
            [{"cost": day.cost or 0} if priced else {"tokens": day.tokens} for day in days],
            least=0.002 if priced else 2,
        ),
    )


def _by_series(day: Day) -> dict[str, float]:
    counts = dict.fromkeys([*_SERIES.values(), "unfinished"], 0.0)
    for state, count in day.runs.items():
        counts[_SERIES.get(state, "unfinished")] += count
    return counts


def _chart(days: Sequence[Day], stacks: Sequence[Mapping[str, float]], *, least: float) -> Chart:
    highest = max(least, *(sum(stack.values()) for stack in stacks))
    unit = 10 ** math.floor(math.log10(highest))
    top = next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= highest)
    return Chart(top, [(day.day, stack) for day, stack in zip(days, stacks, strict=True)])

"""What a run has spent, and the limits on that. A call is charged before it is sent."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from counterfoil.kernel.clock import format_duration
from counterfoil.kernel.errors import Error
from counterfoil.project.model_settings import Price
from counterfoil.project.settings import Limits
from counterfoil.runs.state.entries import ChildLimits, ModelFailed, ModelReplied, ModelRequested, Spend, Tokens

BYTES_PER_TOKEN = 3
"""English takes about 4, so this reserves more than most requests use."""


class OverLimit(Error):
    """Its code is the limit's name. What to do about it depends on the kind of run."""


@dataclass
class Ledger:
    files_read: int = 0
    bytes_read: int = 0
    steps: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0
    unpriced_tokens: int = 0
    """Those of models whose price is not known. With any, the cost is not known either."""
    time: timedelta = timedelta()
    """Spent being driven or backing off. Waiting for a person, or for a worker, is free."""

    def reserve(self, request: ModelRequested) -> None:
        self.model_calls += 1
        self._add(request, request.reserved, request.reserved_cost, +1)

    def settle(self, request: ModelRequested, outcome: ModelReplied | ModelFailed) -> None:
        self._add(request, request.reserved, request.reserved_cost, -1)
        self._add(request, *charge_for(request, outcome), +1)
        self.steps += isinstance(outcome, ModelReplied) and request.body is None

    def absorb(self, child: Spend) -> None:
        """Take over what a child spent. Its files were read, and counted, when its parent was pinned."""
        for name in vars(self).keys() - {"files_read", "bytes_read", "time", "cost", "unpriced_tokens"}:
            setattr(self, name, getattr(self, name) + getattr(child, name))
        self.time += timedelta(seconds=child.seconds)
        self.cost += child.cost or 0
        self.unpriced_tokens += child.total_tokens if child.cost is None else 0

    def left_for(self, child: Limits, limits: Limits) -> ChildLimits | Error:
        """A child's limits, cut down to what is left of this run's."""
        if refusal := self.refusal(limits, Tokens(input=1), 0):
            return refusal
        spent: dict[str, Any] = {
            "max_steps": self.steps,
            "max_model_calls": self.model_calls,
            "max_tokens": self.input_tokens + self.output_tokens,
            "max_cost": self.cost,
            "max_time": self.time - self.time % timedelta(milliseconds=1),
        }
        left = {name: getattr(limits, name) - used for name, used in spent.items() if getattr(limits, name) is not None}
        own = dict(child)
        return ChildLimits(
            **own | {name: rest if own[name] is None else min(rest, own[name]) for name, rest in left.items()}
        )

    def time_left(self, limits: Limits) -> timedelta | None:
        return None if limits.max_time is None else limits.max_time - self.time

    def out_of_time(self, limits: Limits | ChildLimits) -> Error | None:
        if limits.max_time is not None and self.time >= limits.max_time:
            return _over("max_time", f"The run has had its {format_duration(limits.max_time)}")
        return None

    def refusal(self, limits: Limits | ChildLimits, reserved: Tokens, cost: float) -> Error | None:
        """The limit that rules out another model call, if any does."""
        tokens = self.input_tokens + self.output_tokens
        if self.steps >= limits.max_steps:
            return _over("max_steps", f"The run has taken its {limits.max_steps} steps")
        if limits.max_model_calls is not None and self.model_calls >= limits.max_model_calls:
            return _over("max_model_calls", f"The run has used up its model calls: {limits.max_model_calls}")
        if limits.max_tokens is not None and tokens + total(reserved) > limits.max_tokens:
            used = f"The run has used {tokens:,} of {limits.max_tokens:,} tokens"
            return _over("max_tokens", f"{used}, and its next call could take {total(reserved):,}")
        if limits.max_cost is not None and self.cost + cost > limits.max_cost:
            used = f"The run has cost {self.cost:.4g} of {limits.max_cost:g}"
            return _over("max_cost", f"{used}, and its next call could cost {cost:.4g}")
        return self.out_of_time(limits)

    def totals(self) -> dict[str, Any]:
        """The fields of a `Spend`."""
        totals = vars(self).copy()
        totals["cost"] = None if totals.pop("unpriced_tokens") else round(self.cost, 9) + 0.0
        totals["total_tokens"] = self.input_tokens + self.output_tokens
        totals["seconds"] = round(totals.pop("time").total_seconds(), 3)
        return totals

    def _add(self, request: ModelRequested, usage: Tokens, cost: float, sign: int) -> None:
        self.input_tokens += sign * usage.input
        self.output_tokens += sign * usage.output
        self.cache_read_tokens += sign * usage.cache_read
        self.cache_write_tokens += sign * usage.cache_write
        self.cost += sign * cost
        self.unpriced_tokens += sign * total(usage) * request.unpriced


def charge_for(request: ModelRequested, outcome: ModelReplied | ModelFailed) -> tuple[Tokens, float]:
    """A lost attempt may have been served and billed, so it keeps all that was reserved for it."""
    if isinstance(outcome, ModelReplied):
        return outcome.usage, outcome.cost
    return (request.reserved, request.reserved_cost) if outcome.outcome == "lost" else (Tokens(), 0)


def total(usage: Tokens) -> int:
    return usage.input + usage.output


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def cost_of(usage: Tokens, price: Price | None) -> float:
    if price is None:
        return 0
    rates = price.at(usage.input)
    read, write = (rates.input if rate is None else rate for rate in (rates.cache_read, rates.cache_write))
    fresh = max(usage.input - usage.cache_read - usage.cache_write, 0)
    return (
        fresh * rates.input + usage.cache_read * read + usage.cache_write * write + usage.output * rates.output
    ) / 1e6


def _over(limit: str, message: str) -> Error:
    return OverLimit(limit, f"{message}.")

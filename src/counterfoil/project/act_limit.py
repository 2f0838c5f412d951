"""One entry of a tool's `limits`, as counterfoil.toml and `@tool` give it and a manifest pins it."""

from decimal import Decimal
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from counterfoil.kernel.clock import Duration, format_duration
from counterfoil.kernel.contract import Record
from counterfoil.project.field_types import Count

ArgumentPath: TypeAlias = Annotated[str, Field(pattern=r"^[^.\x00]+(\.[^.\x00]+)*$", max_length=255)]
"""An argument's name or, with dots, a field inside one."""


class ActLimit(Record):
    calls: Count | None = None
    """The most calls in a period."""
    sum: ArgumentPath | None = None
    """In place of `calls`, the argument to add up."""
    max: Annotated[Decimal, Field(ge=0, le=10**30)] | None = None
    """The most that it may add up to in a period."""
    per: Duration
    """The period, which ends at each call."""
    each: Literal["tenant", "user"] = "tenant"
    """Whose calls are counted together."""

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        if (self.calls is None) == (self.sum is None) or (self.sum is None) != (self.max is None):
            raise ValueError("give either calls, or sum and max")
        return self

    def __str__(self) -> str:
        most = f"{self.max:f} in total {self.sum}" if self.sum else f"{self.calls} call{'s' * (self.calls != 1)}"
        return f"{most} in {format_duration(self.per)}{' for each user' if self.each == 'user' else ''}"

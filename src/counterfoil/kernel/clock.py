"""The clock type, and the parsing and formatting of durations such as `30s`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

Clock: TypeAlias = Callable[[], datetime]

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(ms|s|m|h|d)")
_LONGEST = timedelta(days=36_500)


def system_clock() -> datetime:
    return datetime.now(UTC)


def parse_duration(written: object) -> timedelta:
    """Read `500ms`, `30s`, `5m`, `24h` or `7d`, to the millisecond. A bare number has no unit, and is refused."""
    if isinstance(written, timedelta):
        milliseconds = written / timedelta(milliseconds=1)
    elif isinstance(written, str) and (found := _DURATION.fullmatch(written.strip().lower())):
        milliseconds = float(found[1]) * _MILLISECONDS[found[2]]
    else:
        raise ValueError('a duration is a number and a unit, such as "500ms", "30s", "5m", "24h" or "7d"')
    if not 1 <= milliseconds <= _LONGEST / timedelta(milliseconds=1):
        raise ValueError(f"a duration must be between 1ms and {_LONGEST.days}d")
    return timedelta(milliseconds=round(milliseconds))


def format_duration(duration: timedelta) -> str:
    """The shortest exact spelling, which `parse_duration` reads back."""
    milliseconds = round(duration / timedelta(milliseconds=1))
    return next(f"{milliseconds // size}{unit}" for unit, size in _MILLISECONDS.items() if milliseconds % size == 0)


Duration: TypeAlias = Annotated[
    timedelta,
    BeforeValidator(parse_duration, json_schema_input_type=str),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema({"type": "string", "examples": ["30s", "24h"]}),
]

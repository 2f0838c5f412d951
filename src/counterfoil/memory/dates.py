"""Times as people write them. One that could mean two things is refused, and one with no zone is in UTC."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator

EARLIEST = datetime(1, 1, 2, tzinfo=UTC)
LATEST = datetime(9999, 12, 30, tzinfo=UTC)

_ADVICE = "write it as 2024-03-08 or 2024-03-08T14:30:00+01:00"
_DAY_END = time.max


def parse_time(written: object, *, default: time = time.min) -> datetime:
    """`default` is the time of day for a date that has none. The result keeps its offset."""
    try:
        found = _parsed(written, default)
        found = found.replace(tzinfo=timezone(found.utcoffset() or timedelta()))
    except (OverflowError, OSError):
        found = None
    if found is None or not EARLIEST <= found <= LATEST:
        raise ValueError(f"the date is out of range; {_ADVICE}")
    return found


def _parsed(written: object, default: time) -> datetime:
    if isinstance(written, datetime):
        return written
    if isinstance(written, date):
        return datetime.combine(written, default)
    if not isinstance(written, str | int | float) or len(text := str(written).strip()) > 100:
        raise ValueError(f"that is not a date; {_ADVICE}")
    if re.fullmatch(r"\d{9,10}(\.\d+)?|\d{12,13}", text, re.ASCII):  # Unix time, in seconds or in milliseconds.
        number = float(text)
        return datetime.fromtimestamp(number / 1000 if number >= 1e11 else number, UTC)
    try:
        return datetime.combine(date.fromisoformat(text), default) if len(text) <= 10 else datetime.fromisoformat(text)
    except ValueError:
        return _in_prose(text, default)


def _in_prose(text: str, default: time) -> datetime:
    from dateutil import parser

    # dateutil reads GMT+2 as POSIX does, two hours behind, which is not what anyone who writes it means.
    text = re.sub(r"\b(?:GMT|UTC)\s*(?=[+-]\d)", "", re.sub(r"\([^)]*\)", " ", text))
    year_first = re.search(r"(?<![\d:+])\d{4}[-/. ]\d{1,2}[-/. ]", text) is not None
    clock = time.min if re.search(r"\d:\d|\d\s*[ap]\.?m\b", text, re.IGNORECASE) else default
    # Whatever the text leaves open comes out differently under one of these.
    assumptions = [(date(2000, 1, 1), False), (date(2004, 3, 2), not year_first)]
    try:
        readings = {
            parser.parse(text, default=datetime.combine(day, clock), dayfirst=day_first, tzinfos=_zone)
            for day, day_first in assumptions
        }
    except (parser.ParserError, ArithmeticError):
        raise ValueError(f"that is not a date; {_ADVICE}") from None
    if len(readings) > 1 or f"{min(readings).year:04}" not in text:
        raise ValueError(f"the date is incomplete, or can be read in more than one way; {_ADVICE}")
    return readings.pop()


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"a zone's abbreviation can mean more than one zone; {_ADVICE}")
    if offset is not None and abs(timedelta(seconds=offset)) >= timedelta(days=1):
        raise ValueError(f"that is not a date; {_ADVICE}")
    return offset


def offset_minutes(moment: datetime) -> int | None:
    """`None` for UTC, which programs write whatever the user's zone is."""
    return (moment.utcoffset() or timedelta()) // timedelta(minutes=1) or None


When: TypeAlias = Annotated[datetime, BeforeValidator(lambda written: parse_time(written).astimezone(UTC))]
LocalTime: TypeAlias = Annotated[datetime, BeforeValidator(lambda written: parse_time(written))]
AsOf: TypeAlias = Annotated[datetime, BeforeValidator(lambda written: parse_time(written, default=_DAY_END))]
"""A date alone means the end of that day."""

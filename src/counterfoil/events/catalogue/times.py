"""Zones, local times, and dates that are known only to the month."""

import calendar
import re
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Annotated, TypeAlias
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator

_OFFSET = re.compile(r"([+-])(0\d|1[0-4]):([0-5]\d)")
YEARS = range(1900, 2200)


@lru_cache(maxsize=256)
def zone_named(name: str) -> tzinfo:
    """An IANA zone, or a fixed offset such as `+02:00`."""
    if found := _OFFSET.fullmatch(name):
        return timezone(int(found[1] + "1") * timedelta(hours=int(found[2]), minutes=int(found[3])))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name[:60]!r} is not a time zone, such as Europe/Vienna, UTC or +02:00") from None


def placed(moment: datetime, zone: tzinfo) -> datetime:
    """`moment` as the clocks of `zone` show it. One with no offset is taken to be what they show.

    The result has a fixed offset, because Python compares two times of one named zone by their clock faces.
    """
    if moment.tzinfo is None:
        before, after = (moment.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
        if before != after:
            fault = "happens twice" if before > after else "does not exist"
            raise ValueError(f"{moment:%Y-%m-%d %H:%M} {fault} in {zone}, where the clocks change; give it an offset")
        return moment.replace(tzinfo=timezone(before))
    if not isinstance(zone, ZoneInfo):  # An offset says nothing of daylight saving, so each time keeps its own.
        return moment
    offset = moment.astimezone(zone).utcoffset() or timedelta()
    return moment if offset == moment.utcoffset() else moment.astimezone(timezone(offset))


def is_month(day: str) -> bool:
    return len(day) == len("2030-05")


def first_day(day: str) -> date:
    return date.fromisoformat(day + "-01" if is_month(day) else day)


def last_day(day: str) -> date:
    first = first_day(day)
    return first.replace(day=calendar.monthrange(first.year, first.month)[1]) if is_month(day) else first


def last_day_of(first: date, end: datetime | None) -> date:
    """Of an agenda item. One that ends in the small hours belongs to the evening before."""
    return max(first, (end - timedelta(hours=6, microseconds=1)).date()) if end else first


def midnight(day: date, zone: tzinfo) -> datetime:
    """The first instant of a day."""
    offset = datetime.combine(day, time(), zone).utcoffset() or timedelta()
    return datetime.combine(day, time(), timezone(offset))


def days_in_words(start: str, end: str | None) -> str:
    """`14 May 2030`, `14 to 16 May 2030` or `May 2030`."""
    first, last = (
        f"{'' if is_month(day) else first_day(day).day} {first_day(day):%B %Y}".split() for day in (start, end or start)
    )
    if first == last:
        return " ".join(last)
    shared = 2 if first[-2:] == last[-2:] and len(first) == len(last) == 3 else int(first[-1] == last[-1])
    return " ".join([*first[: len(first) - shared], "to", *last])


def moment_in_words(moment: datetime) -> str:
    """`14 May 2030, 09:00 +02:00`."""
    return f"{moment.day} {moment:%B %Y, %H:%M} {offset_of(moment)}"


def offset_of(moment: datetime) -> str:
    written = f"{moment:%z}"
    return f"{written[:3]}:{written[3:5]}"


def read_moment(written: object) -> datetime:
    try:
        moment = written if isinstance(written, datetime) else datetime.fromisoformat(str(written).strip())
    except ValueError:
        shown = repr(str(written)[:40])
        raise ValueError(f"{shown} is not a time, such as 2030-05-14T09:00 or 2030-05-14T09:00+02:00") from None
    if moment.year not in YEARS:
        raise ValueError(f"the year {moment.year} is not from {YEARS[0]} to {YEARS[-1]}")
    return moment


def _day_or_month(written: str) -> str:
    try:
        if re.fullmatch(r"\d{4}-\d\d(-\d\d)?", written) and first_day(written).year in YEARS:
            return written
    except ValueError:
        pass
    raise ValueError(f"{written[:40]!r} is not a date, such as 2030-05-14, or a month, such as 2030-05")


def _zone(name: str) -> str:
    zone_named(name)
    return name


Moment: TypeAlias = Annotated[datetime, BeforeValidator(read_moment)]
DayOrMonth: TypeAlias = Annotated[str, AfterValidator(_day_or_month)]
Zone: TypeAlias = Annotated[str, AfterValidator(_zone)]

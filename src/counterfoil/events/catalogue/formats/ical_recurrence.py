"""Expands a recurring VEVENT and its overrides (entries with a RECURRENCE-ID) with `recurring-ical-events`.

The library is given wall-clock times with no zone. Given zones, it matches an exception by its UTC time as well as its
local time, so that cancelling 10:00 in Vienna cancels 09:00 too.
"""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from math import prod
from typing import Any

import icalendar
import recurring_ical_events

from counterfoil.events.catalogue.formats.ical_properties import sequence_of, times_of, values_of
from counterfoil.events.catalogue.times import YEARS

_FREQUENCIES = {"DAILY", "WEEKLY", "MONTHLY", "YEARLY"}
_MAX_PER_DAY = 96
_YEAR_SHIFT = 7600
"""A rule that no day fits is searched until the year 9999. The calendar repeats every 400 years, so we begin late."""


def occurrences(entries: Sequence[icalendar.Component], starts: Sequence[date]) -> Iterator[tuple[int, date]]:
    """Takes a series and then its overrides. Lazily yields, in order of time, each occurrence's entry and start."""
    series, first = entries[0], starts[0]
    zone, hour = (first.tzinfo, first.time()) if isinstance(first, datetime) else (None, time.min)
    added = {_wall(at, zone, hour): at for at in times_of(series, "RDATE")}
    walls = [_wall(start, zone, hour) for start in starts]
    calendar = icalendar.Calendar()
    for index, entry in enumerate(entries):
        event = icalendar.Event({"UID": "series", "X-INDEX": index})
        event.add("DTSTART", walls[index])
        event.add("SEQUENCE", sequence_of(entry))
        if index:
            replaced = _wall(_as_start(times_of(entry, "RECURRENCE-ID")[0], first), zone, hour)
            event.add("RECURRENCE-ID", replaced, {"RANGE": values_of(entry, "RECURRENCE-ID")[0].params.get("RANGE")})
        else:
            for rule in values_of(series, "RRULE"):
                event.add("RRULE", _checked(rule, zone, walls[0]))
            for wall in added:
                event.add("RDATE", wall)
            for at in (
                _as_start(each, first) for each in times_of(series, "EXDATE")
            ):  # A date alone excepts the whole day.
                event.add("EXDATE", _wall(at, zone, hour) if isinstance(at, datetime) else _wall(at, zone, hour).date())
        calendar.add_component(event)
    for found in recurring_ical_events.of(calendar).after(datetime.combine(min([*walls, *added]), time.min)):
        index, wall = values_of(found, "X-INDEX")[0], values_of(found, "DTSTART")[0].dt
        at = wall.replace(year=wall.year - _YEAR_SHIFT, tzinfo=zone)
        if wall == walls[index]:
            yield index, starts[index]
        elif isinstance(added.get(wall), datetime):
            yield index, added[wall]
        else:
            yield index, at if isinstance(starts[index], datetime) else at.date()


def _as_start(at: date, first: date) -> date:
    """Programs name one day of an all-day series by its midnight, which in UTC may be on the evening before."""
    if isinstance(first, datetime) or not isinstance(at, datetime):
        return at
    return (at + timedelta(hours=13) if at.tzinfo and at.utcoffset() == timedelta() else at).date()


def _checked(rule: Any, zone: tzinfo | None, first: datetime) -> Any:
    """Refuses a very frequent rule, and puts its UNTIL on the wall clock."""
    if not _FREQUENCIES.issuperset(rule.get("FREQ", [None])) or min(rule.get("INTERVAL", [1])) < 1:
        raise ValueError("RRULE: it must repeat daily, weekly, monthly or yearly")
    if prod(len(rule.get(part, [0])) for part in ("BYHOUR", "BYMINUTE", "BYSECOND")) > _MAX_PER_DAY:
        raise ValueError(f"RRULE: it must repeat at most {_MAX_PER_DAY} times a day")
    rule = rule.copy()
    until = rule.pop("UNTIL", [None])[0]
    if until and until.year <= YEARS[-1]:
        rule["UNTIL"] = [max(first, _wall(until, zone, time(23, 59, 59)))]
    return rule


def _wall(at: date, zone: tzinfo | None, hour: time) -> datetime:
    """What the clocks of `zone` show, in the shifted year. `hour` is the time of day for a date that has none."""
    if not isinstance(at, datetime):
        at = datetime.combine(at, hour)
    local = at.astimezone(zone) if at.tzinfo and zone else at
    return local.replace(year=local.year + _YEAR_SHIFT, tzinfo=None)

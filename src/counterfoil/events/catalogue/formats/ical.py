"""iCalendar. Each VEVENT is an agenda item. Attendees are not read: they are guests, and not public speakers."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from itertools import chain, islice
from typing import Any
from zoneinfo import available_timezones

import icalendar
from dateutil.rrule import rrulestr

from counterfoil.events.catalogue.formats.loose_values import reading, text
from counterfoil.events.catalogue.formats.schedule_builder import Schedule, Slot
from counterfoil.events.catalogue.snapshots import MAX_BYTES, describe
from counterfoil.events.catalogue.times import YEARS, read_moment

MAX_OCCURRENCES = 366

_FREQUENCIES = {"DAILY", "WEEKLY", "MONTHLY", "YEARLY"}
_SHIFT = 7600
"""dateutil looks for a day that fits until the year 9999. The calendar repeats every 400 years, so we begin late."""
_LEAST_ITEM_BYTES = 100


def read(written: str) -> Schedule:
    tidied = "\n".join(line.rstrip() for line in re.sub(r"\n[ \t]", "", written.strip()).split("\n"))
    icalendar.timezone.tzp.use_default()  # It forgets the zones of the last file, which may have the same names.
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of each TZID that is not an IANA name.
            calendars = icalendar.Calendar.from_ical(tidied.encode(), multiple=True)
    except (AttributeError, TypeError):  # Its parser stumbles where it is given two values for one.
        raise ValueError("a TZID, or another value that there can be only one of, is given twice") from None
    except OSError:  # It looks for a file of that name.
        raise ValueError("a TZID is not the name of a time zone") from None
    if not calendars:
        raise ValueError("it ends before END:VCALENDAR")
    for part in (part for each in calendars for zone in each.walk("VTIMEZONE") for part in zone.subcomponents):
        if any(rule.get("FREQ") != ["YEARLY"] for rule in _all(part, "RRULE")):
            raise ValueError("VTIMEZONE: its clocks must change by a yearly rule")
    first, schedule, size = calendars[0], Schedule(), 0
    schedule.facts = {"title": _text(first, "X-WR-CALNAME", "NAME"), "summary": _text(first, "X-WR-CALDESC")}
    entries = [entry for calendar in calendars for entry in calendar.walk("VEVENT")]
    moved = {(_text(each, "UID"), _clock(at)) for each in entries for at in _times(each, "RECURRENCE-ID")}
    for number, entry in enumerate(entries, 1):
        with reading(
            describe({"id": _text(entry, "UID"), "title": _text(entry, "SUMMARY")}, f"VEVENT number {number}")
        ):
            schedule.slots += (slots := _occurrences(schedule, entry, moved))
        size += sum(_LEAST_ITEM_BYTES + len(slot.title) + len(slot.details["summary"]) for slot in slots)
        if size > MAX_BYTES:
            raise ValueError(f"with their repeats, its entries would be larger than {MAX_BYTES:,} bytes")
    zones = Counter(str(getattr(slot.start, "tzinfo", None)) for slot in schedule.slots)
    named = [_text(first, "X-WR-TIMEZONE"), *(zone for zone, _ in zones.most_common() if zone != "UTC")]
    schedule.zone = next(filter(available_timezones().__contains__, named), None)
    for slot in schedule.slots:
        slot.start, slot.end = _fixed(slot.start), _fixed(slot.end)
    return schedule


def _occurrences(schedule: Schedule, entry: icalendar.Component, moved: set[tuple[str, datetime]]) -> list[Slot]:
    for name, fault in entry.errors:
        if name in ("DTSTART", "DTEND", "DURATION", "RRULE", "EXDATE", "RDATE"):
            raise ValueError(f"{name}: {fault}")
        schedule.warnings.append(f"Left out a line of {_text(entry, 'SUMMARY')[:80]!r} that could not be read.")
    details = {
        "room": _text(entry, "LOCATION"),
        "topics": [
            str(name) for each in _all(entry, "CATEGORIES") for name in getattr(each, "cats", ()) if name.strip()
        ],
        "summary": _text(entry, "DESCRIPTION"),
        "url": schedule.link(_text(entry, "URL")),
        "cancelled": _text(entry, "STATUS").upper() == "CANCELLED",
    }
    slot = Slot(_text(entry, "UID"), _text(entry, "SUMMARY"), details)
    if _text(entry, "CLASS").upper() in ("PRIVATE", "CONFIDENTIAL"):
        schedule.warnings.append("Left out an entry that is marked private.")
        return []
    if not (starts := _times(entry, "DTSTART")):
        return [slot]
    slot.start = start = starts[0]
    all_day = None if isinstance(start, datetime) else start + timedelta(days=1)
    slot.end = end = next(iter(_times(entry, "DTEND") or _times(entry, "DURATION")), all_day)
    if "RRULE" not in entry and "RDATE" not in entry:
        return [slot]

    skipped = {_clock(at) for at in _times(entry, "EXDATE")} | {at for uid, at in moved if uid == slot.id}
    repeats = sorted({_clock(at): at for at in (*_repeats(schedule, entry, start), *_times(entry, "RDATE"))}.items())
    days_off = {at for at in _times(entry, "EXDATE") if not isinstance(at, datetime)}
    skipped |= {key for key, at in repeats if date(at.year, at.month, at.day) in days_off}
    length = _clock(end) - _clock(start) if isinstance(end, date) else end
    return [
        replace(slot, id=f"{slot.id}-{at:%Y%m%d}", start=at, end=length) for key, at in repeats if key not in skipped
    ]


def _repeats(schedule: Schedule, entry: icalendar.Component, start: date) -> list[date]:
    first = start if isinstance(start, datetime) else datetime.combine(start, time())
    found = (islice(_times_by(rule.copy(), first), MAX_OCCURRENCES + 1) for rule in _all(entry, "RRULE"))
    times = sorted({first, *chain.from_iterable(found)})
    kept = [at for at in times[:MAX_OCCURRENCES] if at.year < YEARS[-1] or at == first]
    if len(kept) < len(times):
        schedule.warnings.append(f"Kept the first {len(kept)} occurrences of {_text(entry, 'SUMMARY')[:80]!r}.")
    return [at if isinstance(start, datetime) else at.date() for at in kept]


def _times_by(rule: Any, first: datetime) -> Iterator[datetime]:
    """Worked out by the clock's face, so that a weekly 18:00 stays at 18:00 when the clocks change."""
    if not _FREQUENCIES.issuperset(rule.get("FREQ", [None])) or min(rule.get("INTERVAL", [1])) < 1:
        raise ValueError("RRULE: it must repeat daily, weekly, monthly or yearly")
    until = rule.pop("UNTIL", [None])[0]
    if isinstance(until, datetime):
        until = until.astimezone(first.tzinfo) if until.tzinfo and first.tzinfo else until.replace(tzinfo=first.tzinfo)
    elif until:
        until = datetime.combine(until, time.max, first.tzinfo)
    for later in rrulestr(rule.to_ical().decode(), dtstart=first.replace(year=first.year + _SHIFT, tzinfo=None)):
        at = later.replace(year=later.year - _SHIFT, tzinfo=first.tzinfo)
        if until and at > until:
            return
        yield at


def _all(component: icalendar.Component, name: str) -> list[Any]:
    found = component.get(name, [])
    return found if isinstance(found, list) else [found]


def _text(component: icalendar.Component, *names: str) -> str:
    return text(*(str(each) for name in names for each in _all(component, name)))


def _times(entry: icalendar.Component, name: str) -> list[Any]:
    found = [getattr(one, "dt", None) for each in _all(entry, name) for one in getattr(each, "dts", [each])]
    for each in found:
        if not isinstance(each, timedelta if name == "DURATION" else date):
            raise ValueError(f"{name}: it is not a {'duration' if name == 'DURATION' else 'date or a time'}")
        if isinstance(each, date):
            read_moment(each)
    return found


def _clock(at: date) -> datetime:
    """A form in which any two compare: in UTC if it has a zone, and otherwise as it is written."""
    if not isinstance(at, datetime):
        return datetime.combine(at, time(), UTC)
    return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)


def _fixed(at: Any) -> Any:
    """With the offset that RFC 5545 gives it, even in the hour when the clocks change."""
    if not isinstance(at, datetime) or at.tzinfo is None:
        return at
    return at.replace(tzinfo=timezone(at.utcoffset() or timedelta()))

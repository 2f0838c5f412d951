"""Reads iCalendar. Each VEVENT is an agenda item. Attendees are left out: they are guests, not public speakers."""

import re
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from itertools import islice
from typing import Any, TypeAlias
from zoneinfo import available_timezones

import icalendar

from counterfoil.events.catalogue.formats.ical_properties import (
    content_lines,
    sequence_of,
    text_of,
    times_of,
    values_of,
)
from counterfoil.events.catalogue.formats.ical_recurrence import occurrences
from counterfoil.events.catalogue.formats.schedule_builder import Schedule, Slot
from counterfoil.events.catalogue.snapshots import MAX_BYTES, describe
from counterfoil.events.catalogue.times import YEARS

MAX_OCCURRENCES = 366

_MIN_ITEM_BYTES = 100
_ENTRY, _ALARM = (
    re.compile(rf"^BEGIN:{kind}\n(?:(?!BEGIN:{kind}).*\n)*?END:{kind}\n?", re.MULTILINE | re.IGNORECASE)
    for kind in ("VEVENT", "VALARM")
)
_NAMING = re.compile(r"^(UID|SUMMARY)[^:\n]*:(.*)", re.MULTILINE | re.IGNORECASE)

_Entry: TypeAlias = tuple[str, icalendar.Component, Slot]


def read(written: str) -> Schedule:
    whole = "\n".join(content_lines(written))
    icalendar.timezone.tzp.use_default()  # It forgets the zones of the last file, which may have the same names.
    calendars = _components(_ENTRY.sub("", whole))  # Each entry is parsed alone, so that it can fail alone.
    if not calendars:
        raise ValueError("it ends before END:VCALENDAR")
    for part in (part for each in calendars for zone in each.walk("VTIMEZONE") for part in zone.subcomponents):
        if any(rule.get("FREQ") != ["YEARLY"] for rule in values_of(part, "RRULE")):
            raise ValueError("VTIMEZONE: its clocks must change by a yearly rule")
    first, schedule, size = calendars[0], Schedule(), 0
    schedule.facts = {"title": text_of(first, "X-WR-CALNAME", "NAME"), "summary": text_of(first, "X-WR-CALDESC")}
    parsed, overrides = [], defaultdict(list)
    for number, lines in enumerate(_ENTRY.findall(whole), 1):
        said = {key.upper(): value for key, value in _NAMING.findall(lines)}
        name = describe({"id": said.get("UID"), "title": said.get("SUMMARY")}, f"VEVENT number {number}")
        with schedule.entry(name):
            entry, *_ = _components(_ALARM.sub("", lines))
            parsed.append((name, entry, _slot(schedule, entry)))
    parsed = _latest_revisions(parsed)
    for _, entry, slot in parsed:
        if "RECURRENCE-ID" in entry and slot.start:
            overrides[slot.id].append((entry, slot))
    series_ids = {slot.id for _, entry, slot in parsed if slot.start and "RECURRENCE-ID" not in entry}
    for name, entry, slot in parsed:
        if "RECURRENCE-ID" in entry and slot.start and slot.id in series_ids:
            continue  # It comes with its series.
        own = overrides.pop(slot.id, []) if slot.start and "RECURRENCE-ID" not in entry else []
        slots = []
        with schedule.entry(name):
            schedule.slots += (slots := _expand(schedule, [(entry, slot), *own]))
        size += sum(_MIN_ITEM_BYTES + len(slot.title) + len(slot.details["summary"]) for slot in slots)
        if size > MAX_BYTES:
            raise ValueError(f"with their repeats, its entries would be larger than {MAX_BYTES:,} bytes")
    zones = Counter(str(getattr(slot.start, "tzinfo", None)) for slot in schedule.slots)
    named = [text_of(first, "X-WR-TIMEZONE"), *(zone for zone, _ in zones.most_common() if zone != "UTC")]
    schedule.zone = next(filter(available_timezones().__contains__, named), None)
    for slot in schedule.slots:
        slot.start, slot.end = _with_fixed_offset(slot.start), _with_fixed_offset(slot.end)
    return schedule


def _components(text: str) -> list[icalendar.Component]:
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of each TZID that is not an IANA name.
            return icalendar.Component.from_ical(text.encode(), multiple=True)
    except (AttributeError, TypeError):  # Its parser stumbles where it is given two values for one.
        raise ValueError("a TZID, or another value that there can be only one of, is given twice") from None
    except OSError:  # It looks for a file of that name.
        raise ValueError("a TZID is not the name of a time zone") from None


def _latest_revisions(entries: list[_Entry]) -> list[_Entry]:
    """Of entries with one UID, those with the highest SEQUENCE. Equals are all kept: some feeds reuse a UID."""
    sequences = {
        at: sequence_of(entry)
        for at, (_, entry, slot) in enumerate(entries)
        if slot.id and "RECURRENCE-ID" not in entry
    }
    highest = {entries[at][2].id: sequences[at] for at in sorted(sequences, key=sequences.__getitem__)}
    return [each for at, each in enumerate(entries) if at not in sequences or sequences[at] == highest[each[2].id]]


def _slot(schedule: Schedule, entry: icalendar.Component) -> Slot:
    for name, fault in entry.errors:
        if name in ("DTSTART", "DTEND", "DURATION", "RRULE", "EXDATE", "RDATE"):
            raise ValueError(f"{name}: {fault}")
        schedule.warnings.append(f"Left out a line of {text_of(entry, 'SUMMARY')[:80]!r} that could not be read.")
    details = {
        "room": text_of(entry, "LOCATION"),
        "topics": [
            str(name) for each in values_of(entry, "CATEGORIES") for name in getattr(each, "cats", ()) if name.strip()
        ],
        "summary": "\n\n".join(dict.fromkeys(map(str, values_of(entry, "DESCRIPTION")))).strip(),
        "url": schedule.link(text_of(entry, "URL")),
        "cancelled": text_of(entry, "STATUS").upper() == "CANCELLED",
    }
    slot = Slot(text_of(entry, "UID"), text_of(entry, "SUMMARY"), details)
    if _is_private(entry):
        schedule.warnings.append("Left out an entry that is marked private.")
    # An override that only cancels an occurrence need not repeat its time.
    if starts := times_of(entry, "DTSTART") + times_of(entry, "RECURRENCE-ID"):
        slot.start = start = starts[0]
        all_day = None if isinstance(start, datetime) else start + timedelta(days=1)
        slot.end = next(iter(times_of(entry, "DTEND") or times_of(entry, "DURATION")), all_day)
    return slot


def _expand(schedule: Schedule, series: list[tuple[icalendar.Component, Slot]]) -> list[Slot]:
    """Takes an entry and then its overrides. An occurrence that a rule made has its date in its id."""
    entries, slots = zip(*series, strict=True)
    repeats = "RRULE" in entries[0] or "RDATE" in entries[0]
    if not slots[0].start or not (repeats or slots[1:]):
        return [] if _is_private(entries[0]) else [slots[0]]
    found = list(islice(occurrences(entries, [slot.start for slot in slots]), MAX_OCCURRENCES + 1))
    kept = [(index, at) for index, at in found[:MAX_OCCURRENCES] if at.year < YEARS[-1] or at is slots[index].start]
    if len(kept) < len(found) and not _is_private(entries[0]):
        schedule.warnings.append(f"Kept the first {len(kept)} occurrences of {slots[0].title[:80]!r}.")
    return [
        slots[index] if at is slots[index].start and (index or not repeats) else _occurrence(slots[index], at)
        for index, at in kept
        if not _is_private(entries[index])
    ]


def _occurrence(slot: Slot, start: date) -> Slot:
    length = _as_utc(slot.end) - _as_utc(slot.start) if slot.start and isinstance(slot.end, date) else slot.end
    # Whole days end at midnight, however many hours they have.
    all_day = not isinstance(start, datetime)
    end = start + length if all_day and isinstance(length, timedelta) and not length.seconds else length
    return replace(slot, id=f"{slot.id}-{start:%Y%m%d}", start=start, end=end)


def _is_private(entry: icalendar.Component) -> bool:
    return text_of(entry, "CLASS").upper() in ("PRIVATE", "CONFIDENTIAL")


def _as_utc(at: date) -> datetime:
    """A form in which any two compare: in UTC if it has a zone, and otherwise as it is written."""
    if not isinstance(at, datetime):
        return datetime.combine(at, time(), UTC)
    return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)


def _with_fixed_offset(at: Any) -> Any:
    """With the offset that RFC 5545 gives it, even in the hour when the clocks change."""
    if not isinstance(at, datetime) or at.tzinfo is None:
        return at
    return at.replace(tzinfo=timezone(at.utcoffset() or timedelta()))

"""Recurring iCalendar entries, with their cancelled and moved dates."""

import pytest

from counterfoil import Invalid
from tests.events.catalogue.schedules import calendar

AT = ";TZID=Europe/Vienna:2030"
WEEKLY = f"UID:w|SUMMARY:Club|DTSTART{AT}0318T180000|RRULE:FREQ=WEEKLY;COUNT=3"
SECOND = f"UID:w|RECURRENCE-ID{AT}0325T180000"
FIRST, LAST = "Club 03-18 18:00", "Club 04-01 18:00"
CASES = {
    "excepted in UTC": ([f"{WEEKLY}|EXDATE:20300325T170000Z"], [FIRST, LAST]),
    "cancelled": ([WEEKLY, f"{SECOND}|SUMMARY:Off|STATUS:CANCELLED"], [FIRST, "Off 03-25 18:00 cancelled", LAST]),
    "made private": ([WEEKLY, f"{SECOND}|DTSTART{AT}0325T180000|CLASS:PRIVATE"], [FIRST, LAST]),
    "moved before the first": (
        [f"{SECOND}|SUMMARY:Early|DTSTART:20300301T080000Z", WEEKLY],
        ["Early 03-01 09:00", FIRST, LAST],
    ),
    "moved twice": (
        [WEEKLY, *(f"{SECOND}|SUMMARY:Moved|SEQUENCE:{n}|DTSTART{AT}032{n}T180000" for n in (7, 6))],
        [FIRST, "Moved 03-27 18:00", LAST],
    ),
    "moved and then excepted": (
        [f"{WEEKLY}|EXDATE{AT}0325T180000", f"{SECOND}|DTSTART{AT}0326T180000"],
        [FIRST, LAST],
    ),
    "moved from then on": (
        [WEEKLY, f"UID:w|SUMMARY:Late|RECURRENCE-ID;RANGE=THISANDFUTURE{AT}0325T180000|DTSTART{AT}0326T200000"],
        [FIRST, "Late 03-26 20:00", "Late 04-02 20:00"],
    ),
    "moved with no series": ([f"{SECOND}|SUMMARY:Moved|DTSTART{AT}0326T180000"], ["Moved 03-26 18:00"]),
    "excepted an offset apart": (
        [f"SUMMARY:Tour|DTSTART{AT}0318T090000|RRULE:FREQ=DAILY;BYHOUR=9,10,11;COUNT=3|EXDATE{AT}0318T100000"],
        ["Tour 03-18 09:00", "Tour 03-18 11:00"],
    ),
    "until a whole day": ([WEEKLY.replace("COUNT=3", "UNTIL=20300325")], [FIRST, "Club 03-25 18:00"]),
    "until and count": ([f"{WEEKLY};UNTIL=20300320T000000Z"], [FIRST]),
    "added": ([f"SUMMARY:Club|DTSTART{AT}0318T180000|RDATE:20300401T160000Z"], [FIRST, LAST]),
}


def agenda(world, *entries):
    world.write("club.ics", calendar(*entries))
    world.catalogue.import_("club.ics", timezone="Europe/Vienna")
    return world.catalogue.agenda().items


@pytest.mark.parametrize(("entries", "expected"), CASES.values(), ids=list(CASES))
def test_a_series_has_its_cancelled_and_moved_dates_applied(sqlite_world, entries, expected):
    items = agenda(sqlite_world, *entries)
    assert [f"{item.title} {item.start:%m-%d %H:%M}{' cancelled' * item.cancelled}" for item in items] == expected


def test_a_repeated_whole_day_ends_at_midnight_when_the_clocks_change(sqlite_world):
    items = agenda(sqlite_world, "SUMMARY:Fair|DTSTART;VALUE=DATE:20300330|RRULE:FREQ=DAILY;COUNT=2")
    assert [f"{item.end:%m-%d %H:%M}" for item in items] == ["03-31 00:00", "04-01 00:00"]


@pytest.mark.parametrize(
    "rule", ["SECONDLY", "DAILY;INTERVAL=0", f"DAILY;BYHOUR=1,2;BYMINUTE={str([*range(60)])[1:-1]}"]
)
def test_a_very_frequent_rule_is_refused(sqlite_world, rule):
    with pytest.raises(Invalid, match="RRULE: it must repeat"):
        agenda(sqlite_world, f"DTSTART{AT}0318T180000|RRULE:FREQ={rule.replace(' ', '')}")

"""Feeds as real programs write them."""

import json

import pytest

from tests.events.catalogue.schedules import FRAB, SESSIONIZE, calendar

GOOD = "UID:g|SUMMARY:Good|DTSTART:20400301T090000Z"


def load(world, name, content):
    world.write(name, content if isinstance(content, str) else json.dumps(content))
    return world.catalogue.import_(name, timezone="Europe/Lisbon"), world.catalogue.agenda().items


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ("DTSTART:soon", "DTSTART"),
        ("DTSTART:16010101T000000Z", "the year 1601"),
        ("DTSTART:20400301T090000Z|RRULE:FREQ=SECONDLY", "RRULE"),
        (f"DTSTART;TZID={'x' * 300}:20400311T120000", "TZID"),
        ("DTSTART:20400301T090000Z|LOCATION:" + "x" * 3000, "room"),
    ],
    ids=range(5),
)
def test_an_entry_that_cannot_be_read_is_named_and_the_rest_are_imported(sqlite_world, odd, cause):
    imported, items = load(sqlite_world, "a.ics", calendar(f"UID:o|SUMMARY:Odd|{odd}", GOOD))

    assert [item.title for item in items] == ["Good"]
    assert imported.warnings[0].startswith("Left out 'o' 'Odd': ")
    assert cause in imported.warnings[0]


def test_the_same_holds_for_other_schedules_and_an_end_before_its_start_is_dropped(sqlite_world):
    imported, items = load(sqlite_world, "a.json", json.dumps(FRAB).replace('"01:00"', '"an hour"'))
    assert ([item.title for item in items], "duration: 'an hour'" in imported.warnings[0]) == (["Dawn"], True)

    imported, items = load(sqlite_world, "b.json", json.dumps(SESSIONIZE).replace("T08:50", "T07:50"))
    assert (items[0].end, "'Cloud' ends before it starts" in imported.warnings[-1]) == (None, True)


def test_empty_properties_a_broken_alarm_and_unfolded_text_lose_nothing(sqlite_world):
    entry = f"{GOOD}|RRULE:|DTEND:|DESCRIPTION:Bring a pen; or two||Note: it is cold|END:VALARM".replace(
        "END:VALARM", "BEGIN:VALARM|TRIGGER:never|END:VALARM"
    )
    imported, (item,) = load(sqlite_world, "a.ics", calendar(entry))
    assert (item.summary, imported.warnings) == ("Bring a pen; or two\n\nNote: it is cold", [])


def test_the_highest_revision_of_an_entry_wins_wherever_it_stands(sqlite_world):
    weekly = f"{GOOD}|RRULE:FREQ=WEEKLY;COUNT=3"
    _, items = load(
        sqlite_world, "a.ics", calendar(weekly, f"{weekly}|SEQUENCE:10|EXDATE:20400308T090000Z", f"{weekly}|SEQUENCE:9")
    )
    assert [item.start.day for item in items] == [1, 15]


@pytest.mark.parametrize("named", [";TZID=Europe/Lisbon:20400709T000000", ":20400708T230000Z", ";VALUE=DATE:20400709"])
def test_one_day_of_an_all_day_series_is_moved_however_it_is_named(sqlite_world, named):
    series = "UID:b|SUMMARY:Bins|DTSTART;VALUE=DATE:20400702|RRULE:FREQ=WEEKLY;COUNT=2"
    _, items = load(sqlite_world, "a.ics", calendar(series, f"UID:b|RECURRENCE-ID{named}|DTSTART;VALUE=DATE:20400710"))
    assert [item.start.day for item in items] == [2, 10]


def test_an_item_of_several_days_is_on_each_and_a_late_evening_is_not(sqlite_world):
    fair = "SUMMARY:Fair|DTSTART;VALUE=DATE:20400604|DTEND;VALUE=DATE:20400607"
    load(sqlite_world, "a.ics", calendar(fair, "SUMMARY:Dance|DTSTART:20400605T210000|DTEND:20400606T020000"))
    lookups = sqlite_world.catalogue

    days = [[item.title for item in lookups.agenda(day=f"2040-06-0{day}").items] for day in range(3, 8)]

    assert days == [[], ["Fair"], ["Fair", "Dance"], ["Fair"], []]
    assert "4 to 6 June 2040" in lookups.ask("When is Meet?").answer
    assert "4 to 6 June 2040, all day" in lookups.search("fair").items[0].text


def test_version_2_of_the_c3voc_schedule_is_imported(sqlite_world):
    conference = {
        "title": "Days",
        "rooms": [{"guid": "r-1", "name": "Hall"}],
        "tracks": [{"slug": "art", "name": "Art & Beauty"}],
        "days": [{"index": 1, "date": "2040-12-27"}],
    }
    talk = {
        "guid": "t-1",
        "title": "Opening",
        "start": "2040-12-27T10:00:00Z",
        "end": "2040-12-27T10:30:00Z",
        "room": {"guid": "r-1"},
        "track": {"slug": "art"},
        "abstract": {"de": "Los.", "en": "Go."},
        "participants": [{"guid": "p-1", "name": "Ada"}],
    }
    _, (item,) = load(
        sqlite_world, "a.json", {"schedule": {"version": "1", "conference": conference, "events": [talk]}}
    )

    assert (item.room, item.track, item.speakers, item.summary, item.end.minute) == (
        "Hall",
        "Art & Beauty",
        ["Ada"],
        "Go.",
        30,
    )


def test_a_status_that_a_publisher_keeps_deep_in_its_metadata_marks_the_tool(sqlite_world):
    meta = {"io.modelcontextprotocol.registry/publisher-provided": {"org.example": {"image": {"status": "Deprecated"}}}}
    sqlite_world.write("server.json", json.dumps({"name": "org.example/old", "_meta": meta}))
    sqlite_world.directory.import_("server.json")
    assert sqlite_world.directory.tool("old").deprecated

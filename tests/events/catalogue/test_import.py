import json
import signal

import pytest

from counterfoil import Conflict, Invalid
from tests.events.catalogue.schedules import FRAB, PENTABARF, SESSIONIZE, SITE, calendar


@pytest.fixture
def load(sqlite_world):
    def load(content, name="schedule.json", **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content, ensure_ascii=False, indent=1)
        sqlite_world.write(name, text if isinstance(text, bytes) else text.encode())
        return sqlite_world.catalogue.import_(name, **options)

    return load


@pytest.fixture
def agenda(sqlite_world):
    def agenda(*fields):
        items = sqlite_world.catalogue.agenda().model_dump(mode="json")["items"]
        return [tuple(item[field] for field in fields) for item in items]

    return agenda


def test_frab_with_offsets_and_no_zone_is_imported_whole(sqlite_world, load, agenda):
    imported = load(FRAB)

    assert agenda("id", "start", "end", "day", "speakers", "url") == [
        (
            "1",
            "2030-10-26T23:30:00+02:00",
            "2030-10-27T00:30:00+02:00",
            "2030-10-26",
            ["Zoë", "Bo"],
            "https://example.org/camp/talks/1",
        ),
        ("1-2", "2030-10-27T04:00:00+01:00", "2030-10-28T06:00:00+01:00", "2030-10-26", ["Zoë"], None),
    ]
    assert (imported.version, imported.counts["speakers"], len(imported.warnings)) == ("Maple", 2, 2)
    assert sqlite_world.catalogue.event("C30").source.url == "https://example.org/camp/"
    assert not (sqlite_world.root / ".counterfoil").exists()


def test_old_xml_has_times_of_day_that_run_past_midnight(sqlite_world, load, agenda):
    load(PENTABARF, "penta.xml", timezone="Europe/Brussels")

    assert agenda("start", "end", "day", "room", "speakers", "summary") == [
        (
            "2030-02-02T08:30:00+01:00",
            "2030-02-02T09:15:00+01:00",
            "2030-02-02",
            "A & B",
            ["Ann", "Bob"],
            "One & two.\n\nThree.",
        ),
        ("2030-02-03T00:30:00+01:00", "2030-02-03T01:30:00+01:00", "2030-02-02", "A & B", [], ""),
    ]
    assert sqlite_world.catalogue.recordings().items[0].item == "8"
    assert str(sqlite_world.catalogue.event("old-days").venue) == "Uni, Gent"


def test_sessionize_needs_a_zone_and_says_so(sqlite_world, load, agenda):
    sqlite_world.write("all.json", json.dumps(SESSIONIZE))
    refused = sqlite_world.cli("catalogue", "import", "all.json")
    assert (refused.status, "--timezone" in refused.stderr) == (2, True)

    assert sqlite_world.cli("catalogue", "import", "all.json", "--timezone", "Europe/Vienna").status == 0

    assert agenda("start", "room", "speakers", "track", "topics") == [
        ("2030-04-16T08:00:00+02:00", "Dev", ["Sam Ple"], "Ops", ["Expert"]),
        (None, None, [], None, []),
    ]


def test_an_id_that_was_written_with_a_decimal_point_is_the_same_id(load, agenda):
    load(json.dumps(SESSIONIZE).replace('"roomId": 3', '"roomId": 3.0'), timezone="UTC")
    assert agenda("room")[0] == ("Dev",)


@pytest.mark.parametrize("view", ["Sessions", "GridSmart"])
def test_sessionizes_other_views_give_each_session_once(load, agenda, view):
    session = SESSIONIZE["sessions"][0] | {"speakers": [{"id": "s", "name": "Sam Ple"}], "room": "Dev"}
    groups = [{"sessions": [session]}, {"sessions": [session]}]

    load(groups if view == "Sessions" else [{"date": "2030-04-16", "rooms": groups}], timezone="UTC")

    assert agenda("title", "room", "speakers") == [("Cloud", "Dev", ["Sam Ple"])]


def test_icalendar_with_a_repeated_uid_no_room_and_no_vtimezone_is_imported_whole(sqlite_world, load, agenda):
    written = calendar(
        "UID:a|SUMMARY:One\\, café|DTSTART;TZID=America/New_York:20300310T010000|DURATION:PT2H"
        "|ATTENDEE;CN=Guest:mailto:g@example.org",
        "UID:a|SUMMARY:Two|DTSTART:20300311T120000Z|STATUS:CANCELLED",
        "SUMMARY:All day|DTSTART;VALUE=DATE:20300312",
        "UID:p|SUMMARY:Dentist|DTSTART:20300311T120000Z|CLASS:PRIVATE",
    )
    load(written.encode().replace("é".encode(), b"\xc3\r\n \xa9"), "meet.ics")

    assert agenda("id", "title", "start", "end", "room", "cancelled") == [
        ("a", "One, café", "2030-03-10T01:00:00-05:00", "2030-03-10T04:00:00-04:00", None, False),
        ("a-2", "Two", "2030-03-11T08:00:00-04:00", None, None, True),
        ("all-day", "All day", "2030-03-12T00:00:00-04:00", "2030-03-13T00:00:00-04:00", None, False),
    ]
    assert sqlite_world.catalogue.event("meet").timezone == "America/New_York"
    assert "Guest" not in (sqlite_world.root / "catalogue.json").read_text()


def test_a_repeating_entry_keeps_its_hour_when_the_clocks_change(load, agenda):
    at = ";TZID=Europe/Vienna:2030"
    weekly = f"UID:w|SUMMARY:Club|DTSTART{at}0325T180000|DTEND{at}0325T190000|RRULE:FREQ=WEEKLY;UNTIL=20300415T160000Z"
    moved = f"UID:w|SUMMARY:Moved|RECURRENCE-ID{at}0408T180000|DTSTART{at}0409T180000"

    load(calendar(f"{weekly}|EXDATE{at}0401T180000", moved), "club.ics")

    assert agenda("title", "start") == [
        ("Club", "2030-03-25T18:00:00+01:00"),
        ("Moved", "2030-04-09T18:00:00+02:00"),
        ("Club", "2030-04-15T18:00:00+02:00"),
    ]
    endless = load(calendar("SUMMARY:Daily|DTSTART:20300101T090000Z|RRULE:FREQ=DAILY"), "club.ics")
    assert (endless.counts["agenda"], "first 366" in endless.warnings[0]) == (366, True)


def test_typescript_gives_its_allowed_literals_and_is_never_run(sqlite_world, load):
    sqlite_world.write("people.ts", "const people = [{ name: 'Ada' }]; export { people as lineUp };")

    imported = load(SITE, "site.ts", more=["people.ts"], export=["events", "lineUp=speakers"])

    event = sqlite_world.catalogue.event("days")
    assert (event.title, event.venue.name, str(event.tickets[0].price)) == ("Days of Data", "Hall é", "19.90")
    assert sqlite_world.catalogue.speakers().items[0].source.title == "people.ts"
    assert imported.warnings == ["Left out fields that a catalogue does not have: mapImage, slug."]


def test_a_snapshot_imports_as_itself(sqlite_world, load):
    load(FRAB)
    published = (sqlite_world.root / "catalogue.json").read_text()

    load(published, "copy.json")

    assert (
        json.loads((sqlite_world.root / "catalogue.json").read_text())["events"][0].items()
        >= json.loads(published)["events"][0].items()
    )


def test_merge_keeps_what_a_person_wrote_and_replacing_keeps_a_copy(sqlite_world, load, publish):
    ticket = {"id": "t", "name": "Day", "price": 5, "currency": "EUR"}
    publish({"id": "c30", "title": "Our Camp", "tickets": [ticket]}, {"id": "other"})

    assert load(FRAB, merge=True).removed == []

    camp = sqlite_world.catalogue.event("c30")
    assert (camp.title, camp.timezone, camp.start, len(camp.tickets)) == ("Our Camp", "Europe/Vienna", "2030-10-26", 1)
    assert (camp.source.id, sqlite_world.catalogue.agenda().items[0].source.title) == ("site", "schedule.json")
    with pytest.raises(Conflict, match="would be lost"):
        load(FRAB)
    replaced = load(FRAB, replace=True)
    assert replaced.removed == ["other"]
    assert "Our Camp" in (sqlite_world.root / replaced.previous).read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.JSON", json.dumps(FRAB, ensure_ascii=False, indent=1)),
        ("a.xml", PENTABARF),
        ("download", calendar("UID:a|SUMMARY:Früh|DTSTART:20300311T120000").replace("\r\n", "\n")),
    ],
    ids=["json", "xml", "ics"],
)
def test_a_file_as_windows_saves_it_reads_like_a_clean_one(load, agenda, name, content, encoding):
    load(content, name, timezone="Europe/Vienna")
    clean = agenda("title", "start", "speakers")

    load(("\n" + content + "\n\n").replace("\n", " \r\n").encode(encoding), name, timezone="Europe/Vienna")

    assert agenda("title", "start", "speakers") == clean


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.json", json.dumps(FRAB).replace(":00+0", ":99+0"), "'1' 'Größe': '2030-10-26T23:30:99"),
        ("a.json", json.dumps(FRAB)[:200], "not valid JSON"),
        ("a.json", '{"sessions": []}', "no agenda items"),
        ("a.json", '{"events": [{"title": "Days"}]}', "events 'Days': it needs an id"),
        ("a.csv", "title,start\n", "it is not frab or pretalx"),
        ("a.json", "", "it is not frab or pretalx"),
        ("a.xml", PENTABARF[:300], "not well-formed XML"),
        ("a.xml", '<!DOCTYPE s [<!ENTITY a "aa">]><schedule>&a;</schedule>', "DOCTYPE"),
        ("a.ics", calendar("UID:x|SUMMARY:Bad|DTSTART:tomorrow"), "'x' 'Bad': DTSTART"),
        ("a.ics", calendar("UID:x|DTSTART:20300311T120000Z")[:-20], "a.ics: "),
        ("a.ics", calendar(head="BEGIN:VTIMEZONE\nTZID:A\nTZID:A\nEND:VTIMEZONE\n"), "TZID"),
        ("a.ts", "export const events = [\n{ id: load() }];", "line 2: 'load()' is not a literal"),
        ("a.ts", "export const events = [{ id: `${x}` }];", "is not a literal"),
        ("a.ts", "const a = [...a]; export const events = a;", "refers to itself"),
        ("a.ics", calendar(f"DTSTART;TZID={'x' * 300}:20300311T120000"), "TZID"),
        ("a.ts", "export const events = [{", "not valid TypeScript"),
        ("a.ts", "export const talks = [];", "--export"),
    ],
    ids=lambda value: value[:12],
)
def test_a_failed_import_names_the_record_and_the_cause_and_changes_nothing(sqlite_world, load, name, content, fault):
    load(FRAB)
    before = (sqlite_world.root / "catalogue.json").read_bytes()

    with pytest.raises(Invalid) as refusal:
        load(content, name, timezone="UTC")

    assert fault in str(refusal.value)
    assert (sqlite_world.root / "catalogue.json").read_bytes() == before
    assert {path.name for path in sqlite_world.root.iterdir()} == {"catalogue.json", "schedule.json", name}


def test_an_import_killed_while_it_writes_leaves_the_old_snapshot(sqlite_world, load):
    load(FRAB)
    sqlite_world.write("new.xml", PENTABARF)
    die = """
        import os
        replace = os.replace
        os.replace = lambda a, b: os.kill(os.getpid(), 9) if str(b).endswith("catalogue.json") else replace(a, b)
    """

    killed = sqlite_world.process("catalogue", "import", "new.xml", "--timezone", "UTC", before=die)

    assert killed.status == -signal.SIGKILL
    assert [event.id for event in sqlite_world.catalogue.events().items] == ["c30"]


def test_a_yearly_entry_with_no_end_stops_at_the_last_year_that_a_catalogue_has(load):
    imported = load(calendar("SUMMARY:Day|DTSTART;VALUE=DATE:20301231|RRULE:FREQ=YEARLY"), "a.ics", timezone="UTC")
    assert (imported.counts["agenda"], imported.warnings) == (169, ["Kept the first 169 occurrences of 'Day'."])


def test_every_rule_counts_and_a_day_can_be_excepted_without_its_time(load, agenda):
    rules = "RRULE:FREQ=DAILY;COUNT=3|RRULE:FREQ=WEEKLY;COUNT=2|RRULE:FREQ=MONTHLY;BYMONTH=2;BYMONTHDAY=30"
    load(calendar(f"SUMMARY:Club|DTSTART:20300101T090000Z|{rules}|EXDATE;VALUE=DATE:20300102"), "a.ics")
    assert agenda("day") == [("2030-01-01",), ("2030-01-03",), ("2030-01-08",)]


def zone(offset, more=""):
    rule = f"DTSTART:19700101T000000\nTZOFFSETFROM:{offset}\nTZOFFSETTO:{offset}\n{more}"
    return f"BEGIN:VTIMEZONE\nTZID:Customized\nBEGIN:STANDARD\n{rule}END:STANDARD\nEND:VTIMEZONE\n"


def test_a_zone_that_one_file_defines_is_not_used_for_the_next(load, agenda):
    for offset, start in (("+0100", "08:00"), ("-0500", "14:00")):
        load(calendar("DTSTART;TZID=Customized:20300101T090000", head=zone(offset)), "a.ics", timezone="UTC")
        assert agenda("start") == [(f"2030-01-01T{start}:00Z",)]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.ics", calendar("UID:a", head=zone("+0100", "RRULE:FREQ=SECONDLY\n")), "yearly"),
        ("a.ics", calendar(*["DTSTART:20300101|RRULE:FREQ=DAILY|DESCRIPTION:" + "x" * 99_000] * 2), "larger than"),
        ("a.ts", f"const s = '{'x' * 500_000}'; export const events = [{'s,' * 200}];", "too large"),
        ("a.ts", "export const events = ['\\u{ffffffffffffffffffff}'];", "too large"),
    ],
    ids=range(4),
)
def test_a_small_file_that_stands_for_too_much_is_refused(load, name, content, fault):
    with pytest.raises(Invalid, match=fault):
        load(content, name, timezone="UTC")

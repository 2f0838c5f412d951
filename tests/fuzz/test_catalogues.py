import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.events import catalogue
from counterfoil.events.catalogue.ical_export import calendar_of_events, calendar_of_items
from counterfoil.kernel.jsontext import encode
from tests.events.catalogue.schedules import FRAB, PENTABARF, SESSIONIZE, SITE, calendar
from tests.fuzz.damage import cases, damaged_json, damaged_text, outcome, saved

EXAMPLES = Path(catalogue.__file__).with_name("examples")
ICAL = calendar(
    "UID:w|SUMMARY:Club\\, café|DTSTART;TZID=Here:20300325T180000|DTEND;TZID=Here:20300325T190000"
    "|RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=MO;UNTIL=20300615T160000Z|EXDATE;TZID=Here:20300408T180000|CATEGORIES:a,b",
    "UID:w|SUMMARY:Moved|RECURRENCE-ID;TZID=Here:20300422T180000|DTSTART:20300423T180000Z|DURATION:PT2H",
    "SUMMARY:Fair|DTSTART;VALUE=DATE:20300312|RRULE:FREQ=MONTHLY;COUNT=3;BYMONTHDAY=12|RDATE;VALUE=DATE:20300901"
    "|URL:https://example.org/|LOCATION:Hall|STATUS:CONFIRMED",
    head="BEGIN:VTIMEZONE\nTZID:Here\nBEGIN:STANDARD\nDTSTART:19701025T030000\nTZOFFSETFROM:+0200\nTZOFFSETTO:+0100\n"
    "RRULE:FREQ=YEARLY;BYMONTH=10;BYDAY=-1SU\nEND:STANDARD\nEND:VTIMEZONE\n",
).replace("\r\n", "\n")
RULES = ["SECONDLY", "DAILY", "YEARLY", "PERIOD", ";BYMONTH=2", ";BYSETPOS=9", ";BYWEEKNO=53", ";BYHOUR=1,2", ";COUNT="]
SERVERS = {
    "servers": [
        {
            "server": {
                "name": "org.example/files",
                "description": "Reads files.",
                "version": version,
                "repository": {"url": "https://example.org/files"},
                "packages": [{"registryType": "pypi", "identifier": "example-files"}],
            },
            "_meta": {"io.modelcontextprotocol.registry/official": {"status": "active", "tags": ["disk"]}},
        }
        for version in ("1.0", "2.0")
    ]
}
SCHEDULES = {
    "frab.json": damaged_json(FRAB).map(encode),
    "sessionize.json": damaged_json(SESSIONIZE, [{"rooms": [SESSIONIZE]}]).map(encode),
    "ours.json": damaged_json(json.loads((EXAMPLES / "catalogue.json").read_text())).map(encode),
    "frab.xml": damaged_text(PENTABARF, more=["&#0;", "&x;", "<![CDATA[", "<a>", "utf-16", "rot13", "idna"]).map(saved),
    "club.ics": damaged_text(ICAL, more=RULES).map(saved),
    "site.ts": damaged_text(SITE, more=["...", "\\u{110000}", "\\u{" + "f" * 20 + "}", "0x1", "1n", "/**/", "!"]).map(
        saved
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
@cases(10)
@given(data=st.data())
def test_a_schedule_is_published_whole_or_changes_nothing(sqlite_world, name, data):
    lookups, published = sqlite_world.catalogue, sqlite_world.root / "catalogue.json"
    sqlite_world.write(name, data.draw(SCHEDULES[name]))
    before = published.exists() and published.read_bytes()

    imported = outcome(lookups.import_, name, timezone=data.draw(st.sampled_from(["Europe/Vienna", None])))

    if imported is None:
        assert (published.exists() and published.read_bytes()) == before
        return
    agenda, events = lookups.agenda(), lookups.events()
    assert (agenda.total, lookups.speakers().total) == (imported.counts["agenda"], imported.counts["speakers"])
    assert calendar_of_items(agenda, "Agenda", agenda.items)
    assert calendar_of_events(events, "Events")
    for result in (imported, agenda, events, lookups.tickets(), lookups.participate(), lookups.ask("When is it?")):
        assert result.model_dump_json()


@cases(10)
@given(written=damaged_json(SERVERS, json.loads((EXAMPLES / "directory.json").read_text())), merge=st.booleans())
def test_tools_are_published_whole_or_refused(sqlite_world, written, merge):
    sqlite_world.write("tools.json", encode(written))
    if imported := outcome(sqlite_world.directory.import_, "tools.json", merge=merge):
        listed = sqlite_world.directory.tools()
        assert listed.total == imported.counts["tools"]
        assert listed.model_dump_json()

"""The schedule that frab, pretalx and Pentabarf export, as JSON or as XML, and its version 2 from the c3voc hub."""

import re
from datetime import date, datetime, time, timedelta
from typing import Any, NoReturn
from xml.etree import ElementTree

from counterfoil.events.catalogue.field_types import slug
from counterfoil.events.catalogue.formats.loose_values import fields, listed, reading, records, text
from counterfoil.events.catalogue.formats.schedule_builder import Schedule, Slot
from counterfoil.events.catalogue.snapshots import describe
from counterfoil.events.catalogue.times import read_moment, zone_named

_CLOCK = re.compile(r"(\d{1,4}):(\d{1,2})(?::(\d\d))?")
_LATEST_NIGHT = timedelta(hours=6)  # Files put the change of day as late as 09:00, and still list 08:30 as morning.


def read_json(written: dict[str, Any]) -> Schedule:
    top = fields(written.get("schedule", written), "schedule")
    conference = fields(top.get("conference"), "conference")
    schedule = _event(top, conference)
    talks = [
        (day, room, talk)
        for day in records(conference.get("days"), "days")
        for room, held in fields(day.get("rooms"), "rooms").items()
        for talk in records(held, f"the room {room[:80]!r}")
    ]
    # Where any duration is `hours:minutes`, three parts are `days:hours:minutes`. Otherwise they end in seconds.
    counts_days = any(text(talk.get("duration")).count(":") == 1 for _, _, talk in talks)
    night = min(_clock(text(conference.get("day_change"), "0:00"), "day_change"), _LATEST_NIGHT)
    for number, (day, room, talk) in enumerate(talks, 1):
        with schedule.entry(describe(talk, f"item number {number}")):
            listed_on = _day(day.get("date"))
            slot = _slot(schedule, talk, room)
            slot.day, slot.start = listed_on, _start(talk, listed_on, night)
            slot.end = _duration(text(talk.get("duration")), counts_days)
            schedule.slots.append(slot)
    _add_version_2(schedule, records(top.get("events"), "events"), conference)
    return schedule


def _add_version_2(schedule: Schedule, talks: list[dict[str, Any]], conference: dict[str, Any]) -> None:
    """Its items are one list, and refer to the conference's rooms and tracks."""
    names = {
        (part, text(each.get(key))): text(each.get("name"))
        for part in ("room", "track")
        for each in (conference.get(f"{part}s") if talks and isinstance(conference.get(f"{part}s"), list) else None)
        or ()
        for key in ("guid", "slug")
        if isinstance(each, dict) and each.get(key)
    }

    def name_of(part: str, written: Any) -> str:
        refers = written if isinstance(written, dict) else {"slug": written}
        known = (names.get((part, text(refers.get(key)))) for key in ("guid", "slug"))
        return text(refers.get("name"), *known, refers.get("slug"))

    for number, talk in enumerate(talks, 1):
        with schedule.entry(describe(talk, f"item number {number}")):
            named = {part: name_of(part, talk.get(part)) for part in ("room", "track")}
            slot = _slot(schedule, {"persons": talk.get("participants")} | talk | named, "")
            slot.start, end = (read_moment(at) if (at := text(talk.get(bound))) else None for bound in ("start", "end"))
            slot.end = end or _duration(text(talk.get("duration")), counts_days=False)
            schedule.slots.append(slot)


def read_xml(written: str) -> Schedule:
    parser = ElementTree.XMLParser(target=_NoEntities())
    try:
        root = ElementTree.fromstring(written.lstrip(), parser)
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    if root.tag != "schedule":
        raise ValueError(f"its root element is <{root.tag[:80]}>, and a schedule's is <schedule>")
    days = []
    for day in root.iterfind("day"):
        rooms: dict[str, list[dict[str, Any]]] = {}
        for room in day.iterfind("room"):
            rooms.setdefault(room.get("name", ""), []).extend(map(_talk, room.iterfind("event")))
        days.append({"date": day.get("date"), "rooms": rooms})
    conference = {each.tag: each.text for each in root.iterfind("conference/*")}
    return read_json({"version": root.findtext("version"), "conference": {**conference, "days": days}})


class _NoEntities(ElementTree.TreeBuilder):
    def doctype(self, name: str, public: str | None, system: str | None) -> NoReturn:
        raise ValueError("it has a DOCTYPE, which a schedule does not need and which could declare entities")


def _talk(element: ElementTree.Element) -> dict[str, Any]:
    persons = [{**each.attrib, "name": "".join(each.itertext())} for each in element.iterfind("persons/person")]
    recording = element.findtext("recording/url") or element.findtext("recording/link")
    said = {child.tag: "".join(child.itertext()) for child in element}
    return {"recording_url": recording, **said, **element.attrib, "persons": persons}


def _event(top: dict[str, Any], conference: dict[str, Any]) -> Schedule:
    schedule = Schedule(version=text(top.get("version"), conference.get("release")) or None)
    title, acronym = text(conference.get("title")), text(conference.get("acronym"))
    venue, city = text(conference.get("venue")), text(conference.get("city"))
    schedule.facts = {
        "id": slug(acronym or title, ""),
        "title": title or acronym,
        "aliases": [acronym] if acronym and title and acronym != title else [],
        "summary": text(conference.get("subtitle")),
        "venue": {"name": venue or city, "address": city if venue else ""} if venue or city else None,
        "url": schedule.link(text(conference.get("url"), conference.get("base_url"), top.get("base_url"))),
    }
    with reading("conference"):
        schedule.days = [day for bound in ("start", "end") if (day := _day(conference.get(bound)))]
    if zone := text(conference.get("time_zone_name"), conference.get("timezone")):
        try:
            zone_named(zone)
            schedule.zone = zone
        except ValueError as error:
            schedule.warnings.append(f"{error}, so it was not used.")
    return schedule


def _slot(schedule: Schedule, talk: dict[str, Any], room: str) -> Slot:
    paragraphs = dict.fromkeys(_plain(text(talk.get(part))) for part in ("subtitle", "abstract", "description"))
    speakers = (_person(schedule, person) for person in listed(talk.get("persons"), "persons"))
    details = {
        "room": text(talk.get("room"), room),
        "track": text(talk.get("track")),
        "kind": text(talk.get("type")),
        "language": text(talk.get("language")),
        "speakers": list(dict.fromkeys(filter(None, speakers))),
        "summary": "\n\n".join(filter(None, paragraphs)),
        "url": schedule.link(talk.get("url")),
    }
    recording = schedule.link(text(talk.get("recording_url"), talk.get("video_download_url")))
    id = text(talk.get("id"), talk.get("code"), talk.get("guid"))
    return Slot(id, text(talk.get("title")), details, recording=recording)


def _person(schedule: Schedule, written: Any) -> str | None:
    person = written if isinstance(written, dict) else {"name": written}
    if not (name := text(person.get("public_name"), person.get("full_public_name"), person.get("name"))):
        return None
    id = text(person.get("id"), person.get("code"), person.get("guid"))
    return schedule.speaker(id, name, bio=_plain(text(person.get("biography"))), url=schedule.link(person.get("url")))


def _start(talk: dict[str, Any], day: date | None, night: timedelta) -> datetime | None:
    """Older files give only a time of day. One that is before `night` is over belongs to the next morning."""
    stamp, clock = text(talk.get("date")), text(talk.get("start"))
    if len(stamp) > len("2030-05-14"):
        return read_moment(stamp)
    if not clock:
        return None
    since_midnight = _clock(clock, "start")
    if not (on := _day(stamp) or day):
        raise ValueError("it has a time of day but no date")
    return datetime.combine(on, time()) + since_midnight + timedelta(days=not stamp and since_midnight < night)


def _duration(written: str, counts_days: bool) -> timedelta | None:
    if not written:
        return None
    if written.isdecimal():
        return timedelta(minutes=int(written))
    if counts_days and re.fullmatch(r"[1-9]\d{0,2}:([01]\d|2[0-3]):\d\d", written):
        days, _, rest = written.partition(":")
        return timedelta(days=int(days)) + _clock(rest, "duration")
    return _clock(written, "duration")


def _clock(written: str, what: str) -> timedelta:
    if not (found := _CLOCK.fullmatch(written)):
        raise ValueError(f"{what}: {written[:40]!r} is not hours and minutes, such as 01:30")
    return timedelta(hours=int(found[1]), minutes=int(found[2]), seconds=int(found[3] or 0))


def _day(written: Any) -> date | None:
    return read_moment(text(written)).date() if text(written) else None


def _plain(summary: str) -> str:
    """Pentabarf's abstracts are paragraphs of HTML. Anything else is kept as it was typed."""
    if not summary.startswith("<p>"):
        return summary
    from selectolax.lexbor import LexborHTMLParser

    body = LexborHTMLParser(re.sub(r"(</p>|</li>|<br ?/?>)\s*", r"\1\n\n", summary)).body
    return body.text().strip() if body else summary

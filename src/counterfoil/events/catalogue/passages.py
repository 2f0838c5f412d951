"""Each record as a passage of text: what is searched, and what an answer cites. No passage depends on the time."""

from collections.abc import Iterator, Mapping
from datetime import time
from typing import Literal, NamedTuple, TypeAlias

from counterfoil.events.catalogue.records import Call, Event, Item, Part, Ticket
from counterfoil.events.catalogue.snapshots import Source
from counterfoil.events.catalogue.times import days_in_words, moment_in_words, offset_of

Kind: TypeAlias = Literal["event", "item", "speaker", "ticket", "recording", "call"]


class Passage(NamedTuple):
    id: str
    """`EVENT`, or `EVENT/KIND/ID`."""
    title: str
    text: str
    locator: str
    """Where the fact was published: an address, or else the source's title."""
    kind: Kind
    event: Event
    record: Event | Part
    source: Source
    body: str
    """The words that the organiser wrote, without our labels, which every passage would match."""


def passage_id(event: Event, kind: Kind, record: Event | Part) -> str:
    return event.id if kind == "event" else f"{event.id}/{kind}/{record.id}"


def passages_of(event: Event, sources: Mapping[str | None, Source]) -> Iterator[Passage]:
    def passage(kind: Kind, record: Event | Part, title: str, facts: Mapping[str, str | None], more: str) -> Passage:
        source = sources[record.source or event.source]
        stated = {label: fact for label, fact in facts.items() if fact}
        lines = [title, *([] if record is event else [f"Event: {event.title}"])]
        text = "\n".join([*lines, *(f"{label}: {fact}" for label, fact in stated.items()), more]).strip()
        body = "\n".join([title, *(fact for label, fact in stated.items() if label != "When"), more])
        locator = getattr(record, "url", None) or source.url or source.title
        return Passage(passage_id(event, kind, record), title, text, locator, kind, event, record, source, body)

    yield passage("event", event, event.title, _event_facts(event), event.summary)
    names = {speaker.id: speaker.name for speaker in event.speakers}
    for item in event.agenda:
        facts = {
            "Status": "cancelled" if item.cancelled or event.cancelled else None,
            "When": item_in_words(item),
            "Room": item.room,
            "Speakers": ", ".join(names[id] for id in item.speakers),
            "Topics": ", ".join(filter(None, (item.track, item.kind, *item.topics))),
        }
        yield passage("item", item, item.title, facts, item.summary)
    for speaker in event.speakers:
        yield passage("speaker", speaker, speaker.name, {"About": speaker.tagline}, speaker.bio)
    for ticket in event.tickets:
        facts = {"Ticket": price_in_words(ticket), "When": window_in_words(ticket)}
        yield passage("ticket", ticket, ticket.name, facts, ticket.note)
    for recording in event.recordings:
        yield passage("recording", recording, recording.title, {"Recording": recording.url}, "")
    for call in event.calls:
        facts = {"Call for proposals": ", ".join(call.kinds), "When": window_in_words(call)}
        yield passage("call", call, call.title, facts, call.summary)


def dates_in_words(event: Event) -> str:
    days = days_in_words(event.start, event.end)
    return days if event.dated_to_the_day else f"{days} (exact dates not yet published)"


def place_in_words(event: Event) -> str | None:
    return " and ".join(str(place) for place in (event.venue, event.online and "online") if place) or None


def item_in_words(item: Item) -> str:
    start, end = item.span
    if start is None:
        return "not yet scheduled"
    if end and end > start and start.time() == end.time() == time.min:
        return f"{days_in_words(str(start.date()), str(item.last_day))}, all day"
    if end and (end.date(), end.utcoffset()) == (start.date(), start.utcoffset()):
        return f"{start.day} {start:%B %Y, %H:%M} to {end:%H:%M} {offset_of(end)}"
    return " to ".join(map(moment_in_words, filter(None, item.span)))


def price_in_words(ticket: Ticket) -> str:
    return f"{ticket.price:f} {ticket.currency}"


def window_in_words(window: Ticket | Call) -> str:
    bounds = zip(("from", "until"), window.span, strict=True)
    return " ".join(f"{word} {moment_in_words(moment)}" for word, moment in bounds if moment)


def _event_facts(event: Event) -> dict[str, str | None]:
    organiser, registration = event.organiser, event.registration
    return {
        "Status": "cancelled" if event.cancelled else None,
        "Also called": ", ".join(event.aliases),
        "Dates": dates_in_words(event),
        "Time zone": event.timezone,
        "Venue": place_in_words(event),
        "Organiser": ", also called ".join((organiser.name, *organiser.aliases)) if organiser else None,
        "Topics": ", ".join(event.topics),
        "Registration": registration.url if registration else None,
    }

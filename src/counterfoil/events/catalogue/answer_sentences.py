"""What the catalogue says on each topic. A sentence that states a fact cites the passage that holds it."""

from datetime import datetime
from typing import NamedTuple

from counterfoil.events.catalogue.contract import Topic
from counterfoil.events.catalogue.index import CatalogueIndex
from counterfoil.events.catalogue.passages import (
    Passage,
    dates_in_words,
    item_in_words,
    passage_id,
    place_in_words,
    price_in_words,
    window_in_words,
)
from counterfoil.events.catalogue.records import Call, Event, Item, Recording, Speaker, Ticket

_MOST_LISTED = 8
_WINDOW = {"upcoming": "is not open yet", "open": "is open", "closed": "is closed"}


class Sentence(NamedTuple):
    text: str
    cites: str | None = None


def on_topic(listing: CatalogueIndex, event: Event, topic: Topic, now: datetime, weekday: int | None) -> list[Sentence]:
    if event.cancelled or topic == "dates":
        return [_dates(event, now)]
    if topic == "venue":
        return [_venue(event)]
    if topic == "other":
        return [_dates(event, now), _venue(event)]
    if topic == "tickets":
        return _prices(event, now)

    listed: list[Sentence]
    if topic == "agenda":
        rows = listing.agenda.having(event=event.id)
        if weekday is not None:
            rows = [row for row in rows if _is_on(row[1], weekday)]
        total, listed = len(rows), [_item(listing, *row) for row in rows[:_MOST_LISTED]]
    elif topic == "speakers":
        total, listed = len(event.speakers), [_speaker(event, each) for each in event.speakers[:_MOST_LISTED]]
    elif topic == "recordings":
        total, listed = len(event.recordings), [_recording(event, each) for each in event.recordings[:_MOST_LISTED]]
    else:
        total, listed = len(event.calls), [_call(event, each, now) for each in event.calls[:_MOST_LISTED]]
    if not listed:
        what = {"agenda": "such agenda items", "calls": "call for proposals"}.get(topic, topic)
        return [Sentence(f"The catalogue has no {what} for {event.title}.", event.id)]
    more = f"There are {total - len(listed)} more: see catalogue.{'participate' if topic == 'calls' else topic}."
    return [*listed, Sentence(more)] if total > len(listed) else listed


def about(listing: CatalogueIndex, passage: Passage, now: datetime) -> Sentence:
    match passage.record:
        case Item() as item:
            return _item(listing, passage.event, item)
        case Speaker() as speaker:
            return _speaker(passage.event, speaker)
        case Recording() as recording:
            return _recording(passage.event, recording)
        case Call() as call:
            return _call(passage.event, call, now)
        case Ticket() as ticket:
            return _price(passage.event, ticket, now)
    return _dates(passage.event, now)


def _is_on(item: Item, weekday: int) -> bool:
    first, last = item.listed_on, item.last_day
    return first is not None and last is not None and (weekday - first.weekday()) % 7 <= (last - first).days


def _dates(event: Event, now: datetime) -> Sentence:
    verb = {"upcoming": "is", "ongoing": "is under way,", "past": "was", "cancelled": "is cancelled. It was to be"}
    preposition = "in" if not event.dated_to_the_day else "on" if event.end in (None, event.start) else "from"
    return Sentence(f"{event.title} {verb[event.state(now)]} {preposition} {dates_in_words(event)}.", event.id)


def _venue(event: Event) -> Sentence:
    place = place_in_words(event)
    return Sentence(f"The venue of {event.title} is {place or 'not published'}.", event.id)


def _prices(event: Event, now: datetime) -> list[Sentence]:
    states = [(ticket, event.state_of(ticket, now)) for ticket in event.tickets]
    said = [
        _price(event, ticket, now) for wanted in ("open", "upcoming") for ticket, state in states if state == wanted
    ]
    if all(state != "open" for _, state in states):
        said.insert(0, Sentence(f"No published price for {event.title} holds now.", event.id))
    if link := event.registration:
        said.append(Sentence(f"For availability, see {link.provider}: {link.url}", event.id))
    return said


def _price(event: Event, ticket: Ticket, now: datetime) -> Sentence:
    verb = {"upcoming": "will cost", "open": "now costs", "closed": "was priced at"}[event.state_of(ticket, now)]
    text = f"{ticket.name} for {event.title} {verb} {price_in_words(ticket)} {window_in_words(ticket)}"
    return Sentence(text.rstrip() + ".", passage_id(event, "ticket", ticket))


def _item(listing: CatalogueIndex, event: Event, item: Item) -> Sentence:
    names = ", ".join(listing.speaker_names[event.id, id] for id in item.speakers)
    facts = "cancelled" if item.cancelled or event.cancelled else item_in_words(item)
    facts += (f", in {item.room}" if item.room else "") + (f", with {names}" if names else "")
    return Sentence(f"{item.title} ({event.title}): {facts}.", passage_id(event, "item", item))


def _speaker(event: Event, speaker: Speaker) -> Sentence:
    tagline = f" ({speaker.tagline})" if speaker.tagline else ""
    return Sentence(f"{speaker.name}{tagline} is a speaker of {event.title}.", passage_id(event, "speaker", speaker))


def _recording(event: Event, recording: Recording) -> Sentence:
    return Sentence(f"{recording.title}: {recording.url}", passage_id(event, "recording", recording))


def _call(event: Event, call: Call, now: datetime) -> Sentence:
    window = f" ({window_in_words(call)})" if any(call.span) else ""
    text = f"{call.title} for {event.title} {_WINDOW[event.state_of(call, now)]}{window}."
    return Sentence(f"{text} See {call.url}" if call.url else text, passage_id(event, "call", call))

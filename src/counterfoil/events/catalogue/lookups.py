"""The lookups that list or show records."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from counterfoil.events.catalogue import contract
from counterfoil.events.catalogue.contract import (
    EventDetail,
    IntakeTerms,
    ListAgenda,
    ListEvents,
    ListTickets,
    Match,
    OfEvent,
    Overview,
    Participation,
    Prices,
    Search,
    ShowEvent,
)
from counterfoil.events.catalogue.field_types import folded
from counterfoil.events.catalogue.pagination import Counted
from counterfoil.events.catalogue.records import Event
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
from counterfoil.events.catalogue.views import CallView, EventView, ItemView, RecordingView, SpeakerView, TicketView
from counterfoil.kernel.operation import Exposure, Operation
from counterfoil.project.folder import Folder

AVAILABILITY = "These are published prices. Only the registration provider knows whether any tickets are left."
_DRAFT = "Draft a talk, a workshop, an event idea or feedback with proposals.draft, which stores and sends nothing."
_SUBMIT = " To send it to the organiser, use proposals.prepare and then proposals.submit, with a participant's token."
_EXPORT = " Nothing can be submitted here: take it with proposals.export to the call's own address."
_EXCERPT = 300


def events(snapshots: SnapshotCache, request: ListEvents) -> Counted[EventView]:
    listing, now = snapshots.catalogue(), snapshots.now()
    wanted = [
        each for each in nearest_first(listing.events, now) if not request.state or each.state(now) == request.state
    ]
    page = request.page(wanted, lambda event: EventView.of(listing, event, now))
    return Counted[EventView](**page, **listing.snapshot.dated(now))


def event(snapshots: SnapshotCache, request: ShowEvent) -> EventDetail:
    listing, now = snapshots.catalogue(), snapshots.now()
    found = listing.event(request.id)
    return EventDetail(
        **dict(EventView.of(listing, found, now)),
        **listing.snapshot.dated(now),
        tickets=[TicketView.of(listing, found, ticket, now) for ticket in found.tickets],
        calls=[CallView.of(listing, found, call, now) for call in found.calls],
    )


def agenda(snapshots: SnapshotCache, request: ListAgenda) -> Counted[ItemView]:
    listing = snapshots.catalogue()
    named = {facet: folded(name) for facet in ("room", "track", "speaker") if (name := getattr(request, facet))}
    rows = listing.agenda_on(request.day, event=listing.id_of(request.event), **named)
    page = request.page(rows, lambda row: ItemView.of(listing, *row))
    return Counted[ItemView](**page, **listing.snapshot.dated(snapshots.now()))


def speakers(snapshots: SnapshotCache, request: OfEvent) -> Counted[SpeakerView]:
    listing = snapshots.catalogue()
    rows = listing.speakers.having(event=listing.id_of(request.event))
    page = request.page(rows, lambda row: SpeakerView.of(listing, *row))
    return Counted[SpeakerView](**page, **listing.snapshot.dated(snapshots.now()))


def tickets(snapshots: SnapshotCache, request: ListTickets) -> Prices:
    listing, now = snapshots.catalogue(), snapshots.now()
    at = request.at or now
    rows = listing.tickets.having(event=listing.id_of(request.event))
    page = request.page(rows, lambda row: TicketView.of(listing, *row, at))
    return Prices(**page, **listing.snapshot.dated(now), at=at, notice=AVAILABILITY)


def recordings(snapshots: SnapshotCache, request: OfEvent) -> Counted[RecordingView]:
    listing = snapshots.catalogue()
    rows = listing.recordings.having(event=listing.id_of(request.event))
    page = request.page(rows, lambda row: RecordingView.of(listing, *row))
    return Counted[RecordingView](**page, **listing.snapshot.dated(snapshots.now()))


def search(snapshots: SnapshotCache, request: Search) -> Counted[Match]:
    from counterfoil.search.snippets import snippet  # It imports NumPy.

    listing = snapshots.catalogue()

    def match(scored: tuple[int, float]) -> Match:
        passage = listing.passages[scored[0]]
        text = passage.text.partition("\n")[2]
        return Match(
            kind=passage.kind,
            id=passage.record.id,
            event=passage.event.id,
            title=passage.title,
            text=snippet(text, request.query, _EXCERPT, listing.finder.longer),
            score=round(scored[1], 4),
            source=passage.source,
        )

    visible = listing.finder.among(
        event=[listing.event(request.event).id] if request.event else None,
        kind=[request.kind] if request.kind else None,
    )
    rows, total = listing.finder.ranked(request.query, visible, request.stop)
    return Counted[Match](**request.page(rows, match, total), **listing.snapshot.dated(snapshots.now()))


def participate(snapshots: SnapshotCache, folder: Folder, request: OfEvent) -> Participation:
    listing, now, intake = snapshots.catalogue(), snapshots.now(), folder.settings().intake
    chosen = [listing.event(request.event)] if request.event else not_over(listing.events, now)
    calls = [(event, call) for event in chosen for call in event.calls]
    taking = [event for event in not_over(chosen, now) if event.registration][: request.limit]
    return Participation(
        **request.page(calls, lambda row: CallView.of(listing, *row, now)),
        **listing.snapshot.dated(now),
        events=[EventView.of(listing, event, now) for event in taking],
        intake=IntakeTerms.of(intake) if intake else None,
        how=_DRAFT + (_SUBMIT if intake else _EXPORT),
    )


def discover(snapshots: SnapshotCache, folder: Folder) -> Overview:
    listing, now = snapshots.catalogue(), snapshots.now()
    topics = Counter(topic for event in listing.events for topic in event.topics)
    declared = (each for each in vars(contract).values() if isinstance(each, Operation))
    return Overview(
        **listing.snapshot.dated(now),
        title=listing.snapshot.title,
        counts=listing.snapshot.counts(),
        upcoming=[EventView.of(listing, event, now) for event in not_over(listing.events, now)[:5]],
        topics=[topic for topic, _ in topics.most_common(20)],
        sources=list(listing.snapshot.sources),
        operations={each.name: each.summary for each in declared if each.exposure is Exposure.PUBLIC},
        intake=folder.settings().intake is not None,
    )


def not_over(events: Iterable[Event], now: datetime) -> list[Event]:
    return [event for event in events if not event.cancelled and now < event.ends]


def nearest_first(events: Sequence[Event], now: datetime) -> list[Event]:
    """Takes events in order of date. Gives those that are not over, and then the rest, latest first."""
    return not_over(events, now) + [event for event in reversed(events) if event.cancelled or now >= event.ends]

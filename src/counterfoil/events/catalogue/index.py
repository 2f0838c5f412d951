"""One catalogue, arranged so that a lookup costs what its page does. Each arrangement is made on first use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from counterfoil.events.catalogue.field_types import folded
from counterfoil.events.catalogue.passages import Passage, passages_of
from counterfoil.events.catalogue.records import Catalogue, Event, Item, Part, Recording, Speaker, Ticket
from counterfoil.events.catalogue.snapshots import Source
from counterfoil.kernel.errors import Invalid, NotFound, suggest

if TYPE_CHECKING:
    from counterfoil.events.catalogue.keyword_search import KeywordIndex

P = TypeVar("P", bound=Part)

_UNSCHEDULED = datetime.max.replace(tzinfo=UTC)


class Facets(Generic[P]):
    """Records in a fixed order, each filed under some values, such as `room` and its room's name."""

    def __init__(self, filed: Iterable[tuple[Event, P, Iterable[tuple[str, str]]]]) -> None:
        self._all: list[tuple[Event, P]] = []
        self._under: dict[tuple[str, str], dict[int, None]] = {}
        for row, (event, record, values) in enumerate(filed):
            self._all.append((event, record))
            for value in (("event", event.id), *values):
                self._under.setdefault(value, {})[row] = None
        self._lists = {value: [self._all[row] for row in rows] for value, rows in self._under.items()}

    def having(self, **wanted: str | None) -> Sequence[tuple[Event, P]]:
        values = [(facet, value) for facet, value in wanted.items() if value is not None]
        if len(values) < 2:
            return self._lists.get(values[0], []) if values else self._all
        fewest, *others = sorted((self._under.get(value, {}) for value in values), key=len)
        rows: Iterable[int] = fewest
        for other in others:
            rows = filter(other.__contains__, rows)
        return [self._all[row] for row in rows]


class CatalogueIndex:
    def __init__(self, snapshot: Catalogue) -> None:
        self.snapshot = snapshot
        self.events = sorted(snapshot.events, key=lambda event: (event.begins, event.id))
        self._sources = snapshot.sources_by_id()

    def source(self, event: Event, record: Event | Part) -> Source:
        return self._sources[record.source or event.source]

    def event(self, name: str) -> Event:
        """By its id, else its title or an alias, else the start of its id."""
        if name in self.by_id:
            return self.by_id[name]
        found = self.by_name.get(folded(name)) or [event for event in self.events if event.id.startswith(name)]
        if len(found) > 1:
            hint = f"Give its id: {', '.join(event.id for event in found[:10])}."
            raise Invalid("ambiguous_event", f"More than one event goes by {name!r}.", hint)
        if not found:
            hint = suggest(name, self.by_id) if len(self.events) <= 20 else "See them: counterfoil catalogue events"
            raise NotFound("event_not_found", f"The catalogue has no event {name!r}.", hint)
        return found[0]

    def id_of(self, name: str | None) -> str | None:
        return None if name is None else self.event(name).id

    def agenda_on(self, day: date | None, **wanted: str | None) -> Sequence[tuple[Event, Item]]:
        """An item of several days is on each of them."""
        rows = self.agenda.having(day=str(day) if day else None, **wanted)
        longer = self.agenda.having(days="several", **wanted) if day else ()
        under_way = [row for row in longer if str(row[1].listed_on) < str(day) <= str(row[1].last_day)]
        return [*under_way, *rows] if under_way else rows

    @cached_property
    def by_id(self) -> dict[str, Event]:
        return {event.id: event for event in self.events}

    @cached_property
    def by_name(self) -> dict[str, list[Event]]:
        named: dict[str, list[Event]] = {}
        for event in self.events:
            for name in {folded(name) for name in (event.id, event.title, *event.aliases)}:
                named.setdefault(name, []).append(event)
        return named

    @cached_property
    def speaker_names(self) -> dict[tuple[str, str], str]:
        return {(event.id, speaker.id): speaker.name for event in self.events for speaker in event.speakers}

    @cached_property
    def agenda(self) -> Facets[Item]:
        items = [(event, item) for event in self.events for item in event.agenda]
        items.sort(key=lambda each: in_order_of_time(each[1]))
        return Facets((event, item, self._facets_of(event, item)) for event, item in items)

    @cached_property
    def speakers(self) -> Facets[Speaker]:
        speakers = ((event, speaker, ()) for event in self.events for speaker in event.speakers)
        return Facets(sorted(speakers, key=lambda each: folded(each[1].name)))

    @cached_property
    def tickets(self) -> Facets[Ticket]:
        return Facets((event, ticket, ()) for event in self.events for ticket in event.tickets)

    @cached_property
    def recordings(self) -> Facets[Recording]:
        return Facets((event, each, ()) for event in reversed(self.events) for each in event.recordings)

    @cached_property
    def passages(self) -> tuple[Passage, ...]:
        return tuple(passage for event in self.events for passage in passages_of(event, self._sources))

    @cached_property
    def passages_by_id(self) -> dict[str, Passage]:
        return {passage.id: passage for passage in self.passages}

    @cached_property
    def finder(self) -> KeywordIndex:
        """Its rows are those of `passages`."""
        from counterfoil.events.catalogue.keyword_search import KeywordIndex

        return KeywordIndex(
            [names_of(passage.event) if passage.kind == "event" else [passage.title] for passage in self.passages],
            (passage.body for passage in self.passages),
            event=[[passage.event.id] for passage in self.passages],
            kind=[[passage.kind] for passage in self.passages],
            standing=[["cancelled" if getattr(each.record, "cancelled", False) else "on"] for each in self.passages],
        )

    def _facets_of(self, event: Event, item: Item) -> Iterator[tuple[str, str]]:
        yield "day", str(item.listed_on)
        yield "days", "one" if item.listed_on == item.last_day else "several"
        yield from ((facet, folded(name)) for facet, name in (("room", item.room), ("track", item.track)) if name)
        for id in item.speakers:
            yield from (("speaker_id", id), ("speaker", folded(id)))
            yield "speaker", folded(self.speaker_names[event.id, id])


def names_of(event: Event) -> list[str]:
    """Every name that finds an event: its own, and its organiser's."""
    organiser = (event.organiser.name, *event.organiser.aliases) if event.organiser else ()
    return [event.title, *event.aliases, *organiser]


def in_order_of_time(item: Item) -> tuple[datetime, str]:
    return item.start or _UNSCHEDULED, item.room or ""

"""Writes iCalendar. Times are in UTC, which every reader takes alike, even in the hour when the clocks go back."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, timedelta
from uuid import NAMESPACE_URL, uuid5

from counterfoil.events.catalogue.pagination import Counted
from counterfoil.events.catalogue.snapshots import Dated, Source
from counterfoil.events.catalogue.views import EventView, ItemView
from counterfoil.kernel.errors import missing_extra


def calendar_of_items(snapshot: Dated, title: str, items: Iterable[ItemView], notice: str = "") -> str:
    """Items that have no time yet are left out."""
    entries = (
        {
            "uid": _uid(item.event, item.id),
            "summary": item.title,
            "dtstart": item.start.astimezone(UTC),
            "dtend": item.end.astimezone(UTC) if item.end and item.end > item.start else None,
            "location": item.room,
            "description": _description(snapshot, item.source, ", ".join(item.speakers), item.summary, notice),
            "url": item.url,
            "status": "CANCELLED" if item.cancelled else None,
        }
        for item in items
        if item.start
    )
    return _calendar(snapshot, title, entries)


def calendar_of_events(events: Counted[EventView], title: str) -> str:
    """Events that are known only to the month are left out: a calendar cannot say so."""
    entries = (
        {
            "uid": _uid(event.id),
            "summary": event.title,
            "dtstart": date.fromisoformat(event.start),
            "dtend": date.fromisoformat(event.end) + timedelta(days=1),
            "location": event.venue and str(event.venue),
            "description": _description(events, event.source, event.summary),
            "url": event.url,
            "status": "CANCELLED" if event.state == "cancelled" else None,
        }
        for event in events.items
        if event.precision == "day"
    )
    return _calendar(events, title, entries)


def _calendar(snapshot: Dated, title: str, entries: Iterable[Mapping[str, object]]) -> str:
    try:
        import icalendar
    except ImportError:
        raise missing_extra("events", "Writing iCalendar") from None
    calendar = icalendar.Calendar()
    calendar.add("prodid", "-//Counterfoil//Catalogue//EN")
    calendar.add("version", "2.0")
    calendar.add("x-wr-calname", icalendar.vText(title))
    for entry in entries:
        component = icalendar.Event()
        for name, value in {**entry, "dtstamp": snapshot.published_at.astimezone(UTC)}.items():
            if value:
                component.add(name, value)
        calendar.add_component(component)
    written: bytes = calendar.to_ical()
    return written.decode()


def _uid(*ids: str) -> str:
    """The same for a record in every feed and every snapshot, so that a calendar updates it and does not repeat it."""
    return str(uuid5(NAMESPACE_URL, "counterfoil:" + "/".join(ids)))


def _description(snapshot: Dated, source: Source, *paragraphs: str) -> str:
    warning = "This is an invented example." if snapshot.invented else ""
    return "\n\n".join(filter(None, (warning, *paragraphs, f"Source: {source.url or source.title}")))

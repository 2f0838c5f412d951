"""Records as schema.org JSON-LD. An offer has no `availability`: only the registration provider knows that."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from counterfoil.events.catalogue.contract import EventDetail
from counterfoil.events.catalogue.views import ItemView, TicketView
from counterfoil.events.directory.contract import ToolView

_SCHEMA = "https://schema.org"


def listing(urls: Iterable[str]) -> dict[str, Any]:
    elements = [_thing("ListItem", position=position, url=url) for position, url in enumerate(urls, 1)]
    return {"@context": _SCHEMA, **_thing("ItemList", itemListElement=elements)}


def event(event: EventDetail, agenda: Sequence[ItemView], url: str) -> dict[str, Any]:
    places = [_thing("Place", name=event.venue.name, address=event.venue.address)] if event.venue else []
    places += [_thing("VirtualLocation", url=event.url or url)] if event.online else []
    mode = "Mixed" if event.online and event.venue else "Online" if event.online else "Offline"
    described = _thing(
        "Event",
        name=event.title,
        alternateName=event.aliases,
        description=event.summary,
        url=url,
        sameAs=event.url,
        startDate=event.start,
        endDate=event.end,
        eventStatus=_status(event.state == "cancelled"),
        eventAttendanceMode=places and f"{_SCHEMA}/{mode}EventAttendanceMode",
        location=places,
        organizer=event.organiser and _thing("Organization", name=event.organiser.name, url=event.organiser.url),
        keywords=event.topics,
        offers=[_offer(ticket) for ticket in event.tickets if ticket.state != "closed"],
        subEvent=[_item(item) for item in agenda if item.start],
    )
    return {"@context": _SCHEMA, **described}


def tool(tool: ToolView, url: str) -> dict[str, Any]:
    described = _thing(
        "SoftwareApplication",
        name=tool.name,
        identifier=tool.id,
        description=tool.summary,
        url=url,
        sameAs=list(filter(None, (tool.url, tool.repository))),
        softwareVersion=tool.release,
        applicationCategory=tool.disciplines,
        keywords=tool.tags,
    )
    return {"@context": _SCHEMA, **described}


def _item(item: ItemView) -> dict[str, Any]:
    return _thing(
        "Event",
        name=item.title,
        url=item.url,
        startDate=item.start,
        endDate=item.end,
        eventStatus=_status(item.cancelled),
        location=item.room and _thing("Place", name=item.room),
        performer=[_thing("Person", name=name) for name in item.speakers],
    )


def _offer(ticket: TicketView) -> dict[str, Any]:
    return _thing(
        "Offer",
        name=ticket.name,
        price=f"{ticket.price:f}",
        priceCurrency=ticket.currency,
        validFrom=ticket.starts_at,
        validThrough=ticket.ends_at,
        url=ticket.registration and ticket.registration.url,
    )


def _status(cancelled: bool) -> str:
    return f"{_SCHEMA}/Event{'Cancelled' if cancelled else 'Scheduled'}"


def _thing(type: str, **properties: Any) -> dict[str, Any]:
    stated = {
        name: each.isoformat() if isinstance(each, datetime) else each for name, each in properties.items() if each
    }
    return {"@type": type, **stated}

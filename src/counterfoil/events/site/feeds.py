"""What programs read: JSON, iCalendar, the sitemap, robots.txt and llms.txt."""

import asyncio

from starlette.responses import PlainTextResponse, Response

from counterfoil.events.catalogue.ical_export import calendar_of_events, calendar_of_items
from counterfoil.events.site.page_request import PageRequest, tool_path
from counterfoil.surfaces.shared.responses import json_response

_MOST_IN_A_SITEMAP = 50_000


async def events(visit: PageRequest) -> Response:
    return json_response(await visit.everything("catalogue.events"))


async def agenda(visit: PageRequest) -> Response:
    return json_response(await visit.everything("catalogue.agenda", event=visit.id))


async def tools(visit: PageRequest) -> Response:
    return json_response(await visit.everything("directory.tools"))


async def events_calendar(visit: PageRequest) -> Response:
    title = (await visit.look("catalogue.discover")).title or "Events"
    listed = await visit.everything("catalogue.events")
    return Response(await asyncio.to_thread(calendar_of_events, listed, title), media_type="text/calendar")


async def agenda_calendar(visit: PageRequest) -> Response:
    event = await visit.look("catalogue.event", id=visit.id)
    listed = await visit.everything("catalogue.agenda", event=event.id)
    written = await asyncio.to_thread(calendar_of_items, listed, event.title, listed.items)
    return Response(written, media_type="text/calendar")


async def sitemap(visit: PageRequest) -> Response:
    real, entries = await visit.sections(), []
    if real.get("events"):
        listed = await visit.everything("catalogue.events")
        paths = ["/events", *(f"/events/{event.id}" for event in listed.items)]
        paths += [f"/events/{event.id}/speakers" for event in listed.items if event.counts["speakers"]]
        entries += [(path, listed.published_at) for path in paths]
    if real.get("tools"):
        listed = await visit.everything("directory.tools")
        entries += [(path, listed.published_at) for path in ("/tools", *(tool_path(each.id) for each in listed.items))]
    return Response(await visit.text("sitemap.xml", entries=entries[:_MOST_IN_A_SITEMAP]), media_type="application/xml")


async def robots(visit: PageRequest) -> Response:
    return PlainTextResponse(await visit.text("robots.txt", real=await visit.sections()))


async def llms(visit: PageRequest) -> Response:
    sections = await visit.sections()
    overview = await visit.look("catalogue.discover")
    listed = await visit.look("catalogue.events", limit=100)
    intake = overview.intake and visit.serves("proposals.submit")
    text = await visit.text("llms.txt", sections=sections, overview=overview, events=listed.items, intake=intake)
    return PlainTextResponse(text)

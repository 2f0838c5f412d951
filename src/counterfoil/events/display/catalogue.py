from datetime import datetime

from counterfoil.events.catalogue.contract import (
    EventDetail,
    Imported,
    Match,
    Overview,
    Participation,
    Plan,
    Prices,
    Reply,
)
from counterfoil.events.catalogue.pagination import Counted
from counterfoil.events.catalogue.snapshots import Dated
from counterfoil.events.catalogue.times import days_in_words, offset_of
from counterfoil.events.catalogue.views import CallView, EventView, ItemView, RecordingView, SpeakerView, TicketView
from counterfoil.surfaces.cli.formatting import brief
from counterfoil.surfaces.cli.terminal import Terminal


def on_import(terminal: Terminal, imported: Imported, then: str = "catalogue events") -> None:
    terminal.line(f"Published {imported.file}, version {imported.version}.")
    terminal.table((), [(name, count) for name, count in imported.counts.items() if count], indent="  ")
    for warning in imported.warnings:
        terminal.aside(f"Warning: {warning}")
    if imported.removed:
        gone = brief(", ".join(imported.removed), 200)
        terminal.aside(
            f"No longer published: {gone}. What was there is in {imported.previous}; --merge would have kept it."
        )
    terminal.line(f"Next: {terminal.command(then)}")


def on_discover(terminal: Terminal, overview: Overview) -> None:
    terminal.line(f"{overview.title or 'The catalogue'}, version {overview.version}")
    terminal.fields({**overview.counts, "topics": overview.topics, "intake": "on" if overview.intake else "off"})
    if overview.upcoming:
        terminal.line()
        terminal.table(_EVENT, map(_event, overview.upcoming))
    terminal.line(f"\nNext: {terminal.command('catalogue events')}")
    note_snapshot(terminal, overview)


def on_events(terminal: Terminal, page: Counted[EventView]) -> None:
    terminal.page(page, _EVENT, map(_event, page.items), empty="No such events.")
    note_snapshot(terminal, page)


def on_event(terminal: Terminal, event: EventDetail) -> None:
    terminal.line(f"{event.title} ({event.state})")
    terminal.fields(
        {
            "id": event.id,
            "dates": f"{days_in_words(event.start, event.end)} ({event.timezone})",
            "venue": event.venue or ("online" if event.online else None),
            "organiser": event.organiser and event.organiser.name,
            "address": event.url,
            "register at": event.registration and event.registration.url,
            **{part: event.counts[part] or None for part in ("agenda", "speakers", "recordings")},
            "source": event.source.url or event.source.title,
        }
    )
    if event.summary:
        terminal.prose("\n" + event.summary)
    for header, rows in ((_TICKET, list(map(_ticket, event.tickets))), (_CALL, list(map(_call, event.calls)))):
        if rows:
            terminal.line()
            terminal.table(header[1:], [row[1:] for row in rows])
    note_snapshot(terminal, event)


def on_agenda(terminal: Terminal, page: Counted[ItemView]) -> None:
    rows = [(*_item(item), item.speakers) for item in page.items]
    terminal.page(page, (*_ITEM, "SPEAKERS"), rows, empty="No such agenda items.")
    note_snapshot(terminal, page)


def on_speakers(terminal: Terminal, page: Counted[SpeakerView]) -> None:
    rows = [(each.name, each.event, brief("; ".join(each.items))) for each in page.items]
    terminal.page(page, ("NAME", "EVENT", "SPEAKS ON"), rows, empty="No speakers are published.")
    note_snapshot(terminal, page)


def on_tickets(terminal: Terminal, prices: Prices) -> None:
    terminal.page(prices, _TICKET, map(_ticket, prices.items), empty="No prices are published.")
    if prices.items:
        terminal.line("\n" + prices.notice)
        links = {ticket.event: ticket.registration.url for ticket in prices.items if ticket.registration}
        terminal.table((), links.items(), indent="  ")
    note_snapshot(terminal, prices)


def on_recordings(terminal: Terminal, page: Counted[RecordingView]) -> None:
    rows = [(each.event, brief(each.title), each.url) for each in page.items]
    terminal.page(page, ("EVENT", "TITLE", "ADDRESS"), rows, empty="No recordings are published.")
    note_snapshot(terminal, page)


def on_participate(terminal: Terminal, ways: Participation) -> None:
    terminal.page(ways, _CALL, map(_call, ways.items), empty="No call for proposals is published.")
    for event in ways.events:
        terminal.line(f"Register for {event.title}: {event.registration and event.registration.url}")
    terminal.line(f"Draft a proposal: {terminal.command('proposals draft talk')}")
    if ways.intake:
        terminal.prose(f"Proposals can be submitted here, and are kept for {ways.intake.retention}.")
    note_snapshot(terminal, ways)


def on_search(terminal: Terminal, page: Counted[Match]) -> None:
    rows = [(match.kind, match.event, brief(match.title)) for match in page.items]
    terminal.page(page, ("KIND", "EVENT", "TITLE"), rows, empty="Nothing matches.")
    note_snapshot(terminal, page)


def on_ask(terminal: Terminal, reply: Reply) -> None:
    terminal.prose(reply.answer)
    if reply.citations:
        terminal.line()
        terminal.table((), [(f"[{n}]", each.source, each.locator) for n, each in enumerate(reply.citations, 1)])
    if reply.choices:
        terminal.aside(f"Ask again, and add: --event {reply.choices[0]}")


def on_plan(terminal: Terminal, plan: Plan) -> None:
    if plan.calendar is not None:
        terminal.raw(plan.calendar.encode())
    else:
        numbers = {item.id: number for number, item in enumerate(plan.items, 1)}
        rows = [
            (number, *_item(item), item.interests, [numbers[id] for id in item.clashes])
            for number, item in enumerate(plan.items, 1)
        ]
        terminal.page(plan, ("", *_ITEM, "FOR", "CLASHES WITH"), rows, empty="No agenda item matches.")
    if plan.items and plan.unmatched:
        terminal.aside(f"Nothing matches: {', '.join(plan.unmatched)}.")
    terminal.aside(plan.notice)
    note_snapshot(terminal, plan)


def note_snapshot(terminal: Terminal, result: Dated, noun: str = "catalogue") -> None:
    if result.invented:
        terminal.aside(f"This is an invented example. To publish your own: {terminal.command(f'{noun} import FILE')}")
    elif result.stale:
        terminal.aside(f"This was published on {result.published_at:%Y-%m-%d}, and may be out of date.")


_EVENT = ("ID", "STATE", "DATES", "TITLE")
_ITEM = ("START", "END", "ROOM", "TITLE")
_TICKET = ("EVENT", "TICKET", "PRICE", "STATE", "FROM", "UNTIL")
_CALL = ("EVENT", "CALL", "STATE", "CLOSES", "ADDRESS")


def _event(event: EventView) -> tuple[object, ...]:
    return event.id, event.state, days_in_words(event.start, event.end), event.title


def _item(item: ItemView) -> tuple[object, ...]:
    days = (item.end.date() - item.start.date()).days if item.start and item.end else 0
    end = item.end and f"{item.end:%H:%M}" + (f" +{days}d" if days else "")
    room = item.room and brief(item.room, 24)
    return _there(item.start), end, room, brief(("(cancelled) " if item.cancelled else "") + item.title)


def _ticket(ticket: TicketView) -> tuple[object, ...]:
    price = f"{ticket.price:f} {ticket.currency}"
    return ticket.event, ticket.name, price, ticket.state, _there(ticket.starts_at), _there(ticket.ends_at)


def _call(call: CallView) -> tuple[object, ...]:
    return call.event, call.title, call.state, _there(call.closes_at), call.url


def _there(moment: datetime | None) -> str | None:
    """By the event's clocks, where the screen would use this machine's."""
    return f"{moment:%Y-%m-%d %H:%M} {offset_of(moment)}" if moment else None

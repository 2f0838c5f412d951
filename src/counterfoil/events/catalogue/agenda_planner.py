"""Picks agenda items for a person's interests."""

from itertools import chain, zip_longest
from typing import cast

from counterfoil.events.catalogue.contract import MakePlan, Plan, Planned
from counterfoil.events.catalogue.ical_export import calendar_of_items
from counterfoil.events.catalogue.index import in_order_of_time
from counterfoil.events.catalogue.lookups import not_over
from counterfoil.events.catalogue.records import Item
from counterfoil.events.catalogue.snapshot_cache import SnapshotCache
from counterfoil.search.ranking import best

NO_SEAT = "A plan reserves no seat and buys no ticket. The programme may change."
_ENOUGH_OF_AN_INTEREST = 0.51


def plan(snapshots: SnapshotCache, request: MakePlan) -> Plan:
    """Interests take turns, so that a broad one does not crowd out the rest."""
    listing, now = snapshots.catalogue(), snapshots.now()
    events = [listing.event(request.event)] if request.event else not_over(listing.events, now) or listing.events
    finder = listing.finder
    visible = finder.among(event=[event.id for event in events if not event.cancelled], kind=["item"], standing=["on"])
    scores = {
        interest: finder.scores(interest, visible) * (finder.coverage(interest) >= _ENOUGH_OF_AN_INTEREST)
        for interest in request.interests
    }
    turns = chain.from_iterable(zip_longest(*(best(each, request.limit) for each in scores.values())))
    rows = list(dict.fromkeys(row for row in turns if row is not None))[: request.limit]
    picked = {row: cast(Item, listing.passages[row].record) for row in rows}
    items = [
        Planned.of(
            listing,
            listing.passages[row].event,
            item,
            interests=[interest for interest, each in scores.items() if each[row] > 0],
            clashes=[other.id for other in picked.values() if other is not item and _overlap(item, other)],
        )
        for row, item in sorted(picked.items(), key=lambda each: in_order_of_time(each[1]))
    ]
    unmatched = [interest for interest, each in scores.items() if not each.any()]
    made = Plan(**listing.snapshot.dated(now), items=items, total=len(items), unmatched=unmatched, notice=NO_SEAT)
    if not request.calendar:
        return made
    return made.model_copy(update={"calendar": calendar_of_items(made, "My plan", items, NO_SEAT)})


def _overlap(one: Item, other: Item) -> bool:
    """An item that begins as another ends does not clash with it. One with no end is only an instant."""
    if one.start is None or other.start is None:
        return False
    return one.start == other.start or (one.start < (other.end or other.start) and other.start < (one.end or one.start))

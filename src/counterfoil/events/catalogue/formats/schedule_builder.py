"""One event's programme, as a reader gathers it, and as our own JSON."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

from pydantic import ValidationError

from counterfoil.events.catalogue.field_types import as_line, folded, slug
from counterfoil.events.catalogue.formats.loose_values import link, stated
from counterfoil.events.catalogue.records import Item
from counterfoil.events.catalogue.snapshots import describe
from counterfoil.events.catalogue.times import midnight, offset_of, placed, zone_named
from counterfoil.kernel.contract import problems


class NoZone(ValueError):
    pass


@dataclass
class Slot:
    """An agenda item whose times are as the file gave them."""

    id: str
    title: str
    details: dict[str, Any]
    start: date | None = None
    """A `datetime`, unless it lasts all day."""
    end: date | timedelta | None = None
    day: date | None = None
    recording: str | None = None


@dataclass
class Schedule:
    facts: dict[str, Any] = field(default_factory=dict)
    """What the file says of the event itself."""
    days: list[date] = field(default_factory=list)
    zone: str | None = None
    version: str | None = None
    slots: list[Slot] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Why each entry that could not be read was left out."""
    _speakers: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    _ids: Counter[tuple[str, str]] = field(default_factory=Counter)

    @contextmanager
    def entry(self, name: str) -> Iterator[None]:
        """An entry that cannot be read is left out and named, and the rest of the file is still imported."""
        try:
            yield
        except (ValueError, OverflowError) as error:
            cause = problems(error) if isinstance(error, ValidationError) else str(error)
            self.faults.append(as_line(f"{name}: {cause}")[:500].rstrip("."))

    def link(self, written: Any) -> str | None:
        return link(written, self.warnings, self.facts.get("url"))

    def speaker(self, id: str, name: str, **details: Any) -> str:
        """Adds a speaker who is new, and returns their id. Some files give one id to several people."""
        key = id, folded(name)
        if key not in self._speakers:
            self._speakers[key] = {"id": self._distinct("speaker", id or slug(name, "speaker")), "name": name}
        self._speakers[key] |= stated(details)
        found: str = self._speakers[key]["id"]
        return found

    def as_event(self, zone: str | None) -> dict[str, Any]:
        """`zone` overrides the file's. The event lasts for the days that the file gives it, and for all its items."""
        zone = zone or self.zone or self._zone_of_offsets()
        agenda, recordings, days = [], [], list(self.days)
        clocks = zone_named(zone)
        for slot in self.slots:
            with self.entry(describe({"id": slot.id, "title": slot.title}, "an item")):
                item = Item.model_validate(written := stated(self._item(slot, clocks))).in_zone(clocks)
                agenda.append(written)
                days += filter(None, (item.listed_on, item.last_day))
                if slot.recording:
                    recordings.append({"id": item.id, "title": item.title, "url": slot.recording, "item": item.id})
        if not agenda:
            raise ValueError(self.faults[0])
        self.warnings[:0] = [f"Left out {fault}." for fault in self.faults]
        if not days:
            raise ValueError("it gives no date for the event, and none of its items has one")
        programme = {"agenda": agenda, "speakers": list(self._speakers.values()), **stated({"recordings": recordings})}
        return {**stated(self.facts), "start": str(min(days)), "end": str(max(days)), "timezone": zone, **programme}

    def _item(self, slot: Slot, zone: tzinfo) -> dict[str, Any]:
        start = _instant(slot.start, zone)
        if isinstance(slot.end, timedelta):
            end = start + slot.end if start and slot.end else None
        else:
            end = _instant(slot.end, zone) if start else None
        title = as_line(slot.title) or "Untitled"
        if start and end and end < start:
            self.warnings.append(f"{title[:80]!r} ends before it starts, so it was kept with no end.")
            end = None
        day = slot.day if start and slot.day and slot.day == start.date() - timedelta(days=1) else None
        id = self._distinct("item", slot.id or slug(title, "item"))
        return {"id": id, "title": title, "start": start, "end": end, "day": day, **slot.details}

    def _distinct(self, kind: str, written: str) -> str:
        """The second record to have an id gets it with `-2`, and so on."""
        id = first = "".join(filter(str.isprintable, written))[:240].strip() or kind
        while self._ids[kind, id]:
            self._ids[kind, first] += 1
            id = f"{first}-{self._ids[kind, first]}"
        self._ids[kind, id] = 1
        return id

    def _zone_of_offsets(self) -> str:
        times = [slot.start for slot in self.slots if isinstance(slot.start, datetime)]
        if not times or not all(time.tzinfo for time in times):
            raise NoZone("its times are local, and it names no time zone")
        offset = Counter(map(offset_of, times)).most_common(1)[0][0]
        zone = "UTC" if offset == "+00:00" else offset
        self.warnings.append(f"No time zone is named, so the event is kept in {zone}. To name one, add --timezone.")
        return zone


def _instant(written: date | None, zone: tzinfo) -> datetime | None:
    if written is None:
        return None
    return placed(written, zone) if isinstance(written, datetime) else midnight(written, zone)

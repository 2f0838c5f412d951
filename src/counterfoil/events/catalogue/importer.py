"""`catalogue import`: reads every file into one snapshot, validates all of it, and only then publishes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from counterfoil.events.catalogue.contract import Imported, ImportEvents
from counterfoil.events.catalogue.field_types import slug
from counterfoil.events.catalogue.formats import frab, sessionize, site_data
from counterfoil.events.catalogue.formats.loose_values import records, stated, text
from counterfoil.events.catalogue.formats.schedule_builder import Schedule
from counterfoil.events.catalogue.records import PARTS, Catalogue, Event
from counterfoil.events.catalogue.snapshot_cache import CATALOGUE_FILE, SnapshotCache
from counterfoil.events.catalogue.snapshot_publisher import heading, importing, publish, source_for, summarised, text_of
from counterfoil.events.catalogue.snapshots import describe, parsed, validated
from counterfoil.kernel.errors import Conflict, Invalid, missing_extra
from counterfoil.project.folder import Folder

_TYPESCRIPT = (".ts", ".mts", ".tsx", ".js", ".mjs")


def import_events(snapshots: SnapshotCache, folder: Folder, request: ImportEvents) -> Imported:
    texts = {file: text_of(folder, file) for file in (request.file, *request.more)}
    gathered = _Gathered(
        request, snapshots.catalogue().snapshot if request.merge and snapshots.has_catalogue() else None
    )
    for file, written in texts.items():
        with importing(file):
            gathered.read(file, written)
    whole = {**heading(gathered.stated, texts.values(), request, snapshots.now()), **gathered.records()}
    snapshot = validated(Catalogue, whole, ", ".join(texts))

    before: Sequence[Event] = ()
    with suppress(Invalid):  # Importing is also how a damaged snapshot is mended.
        before = snapshots.catalogue().snapshot.events if snapshots.has_catalogue() else ()
    written_by_hand = [event.id for event in before if event.tickets or event.calls]
    if written_by_hand and not (request.replace or gathered.has_catalogue):
        message = f"{written_by_hand[0]} has prices or calls, and a schedule has none, so they would be lost."
        raise Conflict("would_lose_data", message, "To keep them, add --merge. To drop them, add --replace.")
    return Imported(
        **snapshot.dated(snapshots.now()),
        previous=publish(folder, CATALOGUE_FILE, snapshot),
        file=CATALOGUE_FILE,
        counts=snapshot.counts(),
        removed=sorted({event.id for event in before} - {event.id for event in snapshot.events}),
        warnings=summarised(gathered.warnings),
    )


class _Gathered:
    """A snapshot in the making, not yet validated. A later file changes only what it speaks of."""

    def __init__(self, request: ImportEvents, base: Catalogue | None) -> None:
        self._request = request
        self._sources: dict[str, dict[str, Any]] = {}
        self._events: dict[str, dict[str, Any]] = {}
        self._loose: list[tuple[str, dict[str, Any], str]] = []
        self.stated: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.has_catalogue = False
        """Whether any of it is in a format that can hold prices and calls."""
        if base:
            self._ours(
                CATALOGUE_FILE, base.model_dump(mode="json", exclude_defaults=True, exclude={"version", "published_at"})
            )

    def read(self, file: str, written: str) -> None:
        """A file is known by what is in it, but for TypeScript, which is known by its name."""
        suffix, opening = PurePath(file).suffix.lower(), written.lstrip()[:20].upper()
        if suffix in _TYPESCRIPT:
            from counterfoil.events.catalogue.formats.typescript import exported

            allowed = site_data.allowlist(self._request.export)
            exports = exported(written, allowed, jsx=suffix == ".tsx")
            self._ours(file, {"events": site_data.read(exports, allowed, self.warnings)})
        elif opening.startswith("BEGIN:VCALENDAR"):
            try:
                from counterfoil.events.catalogue.formats import ical
            except ImportError:
                raise missing_extra("events", "Reading iCalendar") from None
            self._schedule(file, ical.read(written))
        elif opening.startswith("<"):
            self._schedule(file, frab.read_xml(written))
        else:
            self._json(file, parsed(written, file) if opening.startswith(("{", "[")) else None)

    def records(self) -> dict[str, Any]:
        for file, parts, source in self._loose:
            with importing(file):
                self._add({"id": self._owner_of_loose_parts(), **parts}, source)
        return {"sources": list(self._sources.values()), "events": list(self._events.values())}

    def _json(self, file: str, value: Any) -> None:
        keys = value.keys() if isinstance(value, dict) else set()
        if keys & {"schedule", "conference"}:
            self._schedule(file, frab.read_json(value))
        elif "events" in keys:
            self._ours(file, value)
        elif "sessions" in keys or isinstance(value, list):
            self._schedule(file, sessionize.read(value))
        else:
            raise ValueError(
                "it is not frab or pretalx JSON or XML, Sessionize JSON, iCalendar, TypeScript or a catalogue"
            )

    def _ours(self, file: str, written: dict[str, Any]) -> None:
        self.has_catalogue = True
        sources = records(written.get("sources"), "sources") or [source_for(file, self._request.source_url)]
        self._sources |= {text(source.get("id")): source for source in sources}
        self.stated |= {name: value for name, value in written.items() if name not in ("sources", "events")}
        only = text(sources[0].get("id")) if len(sources) == 1 else None
        seen = set()
        for number, event in enumerate(records(written["events"], "events"), 1):
            id = text(event.get("id"))
            if not id and only and event and event.keys() <= set(PARTS):
                self._loose.append((file, event, only))
            elif not id or id in seen:
                raise ValueError(f"events {describe(event, f'number {number}')}: it needs an id of its own")
            else:
                zone = {} if id in self._events else stated({"timezone": self._request.timezone})
                self._add({**zone, **event}, event.get("source") or only)
                seen.add(id)

    def _schedule(self, file: str, schedule: Schedule) -> None:
        if not schedule.slots:
            raise ValueError(schedule.faults[0] if schedule.faults else "it has no agenda items")
        request, stem = self._request, PurePath(file).name.lstrip(".").partition(".")[0]
        title = request.title or schedule.facts.get("title") or stem
        id = request.event or schedule.facts.get("id") or slug(title, "event")
        known = self._events.get(id, {})
        event = schedule.as_event(request.timezone or text(known.get("timezone")))
        if not (known or request.title or schedule.facts.get("title")):
            self.warnings.append(
                f"The file does not name the event, so it is called {stem!r}. To name it, add --title."
            )
        # What a person has written about an event is better than what a schedule's heading says.
        kept = {name: known[name] for name in known.keys() & schedule.facts.keys() | known.keys() & {"title"}}
        source = source_for(file, request.source_url or schedule.facts.get("url"))
        source["id"] = f"{id}/{source['id']}"  # Most are called schedule.json.
        self._sources[source["id"]] = source
        self._add({**event, "title": title, **kept, **stated({"title": request.title}), "id": id}, source["id"])
        self.stated |= stated({"version": schedule.version})
        self.warnings += schedule.warnings

    def _add(self, event: dict[str, Any], source: str | None) -> None:
        id = text(event["id"])
        if id not in self._events:
            self._events[id] = {**event, "source": source}
            return
        cited = {
            part: [{"source": source, **each} for each in records(event[part], part)] for part in PARTS if part in event
        }
        self._events[id] |= event | cited

    def _owner_of_loose_parts(self) -> str:
        if self._request.event in self._events or (self._request.event is None and len(self._events) == 1):
            return self._request.event or next(iter(self._events))
        raise ValueError("it does not say which event its records belong to; name one of the catalogue's with --event")

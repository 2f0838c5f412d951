"""Sessionize's JSON, in its All, Sessions and GridSmart views. None of them names the event or its zone."""

from typing import Any

from counterfoil.events.catalogue.formats.loose_values import listed, records, text
from counterfoil.events.catalogue.formats.schedule_builder import Schedule, Slot
from counterfoil.events.catalogue.snapshots import describe
from counterfoil.events.catalogue.times import read_moment


def read(written: dict[str, Any] | list[Any]) -> Schedule:
    top = written if isinstance(written, dict) else {"sessions": _sessions_in(written)}
    schedule = Schedule()
    speakers = {text(each.get("id")): _speaker(schedule, each) for each in records(top.get("speakers"), "speakers")}
    rooms = {text(room.get("id")): text(room.get("name")) for room in records(top.get("rooms"), "rooms")}
    categories = _categories(top, "items")
    for number, session in enumerate(records(top.get("sessions"), "sessions"), 1):
        with schedule.entry(describe(session, f"session number {number}")):
            chosen = [categories.get(text(id)) for id in listed(session.get("categoryItems"), "categoryItems")]
            labels = [*filter(None, chosen), *_categories(session, "categoryItems").values()]
            details = {
                "room": text(session.get("room"), rooms.get(text(session.get("roomId")))),
                "speakers": _speakers_of(schedule, session, speakers),
                "summary": text(session.get("description")),
                "url": schedule.link(session.get("liveUrl")),
                **_labelled(labels),
            }
            start, end = (read_moment(at) if (at := session.get(bound)) else None for bound in ("startsAt", "endsAt"))
            slot = Slot(text(session.get("id")), text(session.get("title")), details, start, end)
            slot.recording = schedule.link(session.get("recordingUrl"))
            schedule.slots.append(slot)
    return schedule


def _sessions_in(view: list[Any]) -> list[dict[str, Any]]:
    """The views that are lists repeat a session in each group or room that has it."""
    groups = [group for each in records(view, "the view") for group in records(each.get("rooms"), "rooms") or [each]]
    sessions = [session for group in groups for session in records(group.get("sessions"), "sessions")]
    return list({text(session.get("id")) or number: session for number, session in enumerate(sessions)}.values())


def _speaker(schedule: Schedule, speaker: dict[str, Any]) -> str:
    name = text(
        speaker.get("fullName"),
        speaker.get("name"),
        f"{text(speaker.get('firstName'))} {text(speaker.get('lastName'))}",
    )
    url = next(filter(None, (schedule.link(each.get("url")) for each in records(speaker.get("links"), "links"))), None)
    details = {"tagline": text(speaker.get("tagLine")), "bio": text(speaker.get("bio")), "url": url}
    return schedule.speaker(text(speaker.get("id")), name, **details)


def _speakers_of(schedule: Schedule, session: dict[str, Any], known: dict[str, str]) -> list[str]:
    ids = []
    for speaker in listed(session.get("speakers"), "speakers"):
        if isinstance(speaker, dict):
            ids.append(known.get(text(speaker.get("id"))) or _speaker(schedule, speaker))
        elif text(speaker) in known:
            ids.append(known[text(speaker)])
        else:
            schedule.warnings.append(f"{describe(session, 'A session')} names a speaker whom the file does not list.")
    return list(dict.fromkeys(ids))


def _categories(holder: dict[str, Any], items: str) -> dict[str, tuple[str, str]]:
    """Each choice by its id: its category's title, and its own name."""
    return {
        text(item.get("id")): (text(category.get("title"), category.get("name")).casefold(), text(item.get("name")))
        for category in records(holder.get("categories"), "categories")
        for item in records(category.get(items), items)
    }


def _labelled(labels: list[tuple[str, str]]) -> dict[str, Any]:
    """Organisers name their own categories. The usual three have fields of ours, and the rest are topics."""
    found: dict[str, Any] = {"topics": []}
    for category, name in labels:
        ours = {"track": "track", "language": "language", "format": "kind"}.get(category.rpartition(" ")[2])
        if ours and ours not in found:
            found[ours] = name
        elif name:
            found["topics"].append(name)
    return found

"""A site's own data, as our JSON. It has our fields, perhaps in camelCase, among others that only the site needs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from counterfoil.events.catalogue.field_types import slug
from counterfoil.events.catalogue.formats.loose_values import fields, records, text
from counterfoil.events.catalogue.records import (
    Call,
    Event,
    Item,
    Organiser,
    Recording,
    Registration,
    Speaker,
    Ticket,
    Venue,
)

_PARTS: dict[str, type[BaseModel]] = {
    "agenda": Item,
    "speakers": Speaker,
    "tickets": Ticket,
    "recordings": Recording,
    "calls": Call,
}
_NESTED: dict[str, type[BaseModel]] = {"organiser": Organiser, "venue": Venue, "registration": Registration}
_SYNONYMS = {"description": "summary", "organizer": "organiser", "time_zone": "timezone"}
ROLES = ("events", "event", *_PARTS)


def allowlist(chosen: Sequence[str]) -> dict[str, str]:
    """What each export that may be read holds. `chosen` are written `NAME=ROLE`, and replace the usual names."""
    allowed = {each.partition("=")[0]: each.rpartition("=")[2] for each in chosen} or {role: role for role in ROLES}
    if unknown := set(allowed.values()) - set(ROLES):
        raise ValueError(f"an export cannot be read as {min(unknown)!r}; write --export NAME={'|'.join(ROLES)}")
    return allowed


def read(exports: Mapping[str, Any], allowed: Mapping[str, str], warnings: list[str]) -> list[dict[str, Any]]:
    """The events. Parts that are exported on their own come last, as an event with no id."""
    if not exports:
        raise ValueError(
            f"it exports no constant called {', '.join(allowed)}; to read another, add --export NAME=events"
        )
    unread: set[str] = set()
    events: list[dict[str, Any]] = []
    loose: dict[str, list[dict[str, Any]]] = {}
    for name, value in exports.items():
        role = allowed[name]
        held = [fields(value, name)] if role == "event" else records(value, name)
        ours = [_ours(record, _PARTS.get(role, Event), unread) for record in held]
        (loose.setdefault(role, []) if role in _PARTS else events).extend(ours)
    if unread:
        warnings.append(f"Left out fields that a catalogue does not have: {', '.join(sorted(unread))[:300]}.")
    return [*events, loose] if loose else events


def _ours(record: dict[str, Any], model: type[BaseModel], unread: set[str]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for written, value in record.items():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written).lower()
        name = _SYNONYMS.get(name, name)
        if name not in model.model_fields:
            unread.add(written)
        elif model is Event and name in _PARTS:
            kept[name] = [_ours(each, _PARTS[name], unread) for each in records(value, written)]
        elif name in _NESTED and isinstance(value, str):
            kept[name] = {"url" if name == "registration" else "name": value}
        elif name in _NESTED and isinstance(value, dict):
            kept[name] = _ours(value, _NESTED[name], unread)
        elif value is not None:
            kept[name] = value
    if "id" in model.model_fields:
        kept.setdefault("id", slug(text(record.get("slug"), kept.get("title"), kept.get("name")), "untitled"))
    return kept

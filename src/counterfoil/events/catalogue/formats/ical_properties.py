"""Reads the properties of an iCalendar component, any of which may be missing or repeated."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from icalendar import Component, TypesFactory

from counterfoil.events.catalogue.formats.loose_values import text
from counterfoil.events.catalogue.times import read_moment

_NAME = re.compile(r"([A-Za-z0-9-]+)[;:]")
_EMPTY_TIME = re.compile(r"(RRULE|EXDATE|RDATE|DTEND|DURATION|RECURRENCE-ID|SEQUENCE)(;[^:]*)?:", re.IGNORECASE)
_PROSE = ("DESCRIPTION", "SUMMARY", "LOCATION", "X-ALT-DESC")


def content_lines(written: str) -> Iterator[str]:
    """Unfolded. Some programs write an empty rule for none, and leave the line ends in a text as they were typed."""
    held: list[str] = []
    for line in map(str.rstrip, re.sub(r"\n[ \t]", "", written.strip()).split("\n")):
        name = found[1].upper() if (found := _NAME.match(line)) else ""
        known = (
            name in ("BEGIN", "END")
            or name.startswith("X-")
            or (name in TypesFactory.types_map and line.startswith(name))
        )
        if held and not known and held[0].startswith(_PROSE):
            held.append(line)
        elif not _EMPTY_TIME.fullmatch(line):
            yield from ["\\n".join(held)] if held else ()
            held = [line] if line else []
    yield "\\n".join(held)


def sequence_of(component: Component) -> int:
    return next((int(each) for each in values_of(component, "SEQUENCE") if isinstance(each, int)), 0)


def values_of(component: Component, name: str) -> list[Any]:
    found = component.get(name, [])
    return found if isinstance(found, list) else [found]


def text_of(component: Component, *names: str) -> str:
    return text(*(str(each) for name in names for each in values_of(component, name)))


def times_of(component: Component, name: str) -> list[Any]:
    found = [getattr(one, "dt", None) for each in values_of(component, name) for one in getattr(each, "dts", [each])]
    for each in found:
        if not isinstance(each, timedelta if name == "DURATION" else date):
            raise ValueError(f"{name}: it is not a {'duration' if name == 'DURATION' else 'date or a time'}")
        if isinstance(each, date):
            read_moment(each)
    return found

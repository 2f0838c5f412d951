"""Reads the properties of an iCalendar component, any of which may be missing or repeated."""

from datetime import date, timedelta
from typing import Any

from icalendar import Component

from counterfoil.events.catalogue.formats.loose_values import text
from counterfoil.events.catalogue.times import read_moment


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

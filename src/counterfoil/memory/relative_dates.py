"""Works out the days that a query means by English phrases such as "yesterday", "last week" or "two months ago"."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

_NUMBERS = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_WEEKDAYS = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"
_COUNTS = {name: count for count, name in enumerate(_NUMBERS.split("|"), 1)} | {"a": 1, "couple of": 2, "few": 3}
_COUNT = rf"\d{{1,3}}|{'|'.join(_COUNTS)}"
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_DAYS_BACK = {"day before yesterday": 2, "yesterday": 1, "last night": 1, "today": 0, "tonight": 0, "this morning": 0}
_PHRASE = re.compile(
    rf"""\b(?:
        (?P<day>{"|".join(map(re.escape, _DAYS_BACK))})
      | (?P<count>{_COUNT.replace(" ", "[ ]")})\s+(?P<unit>day|week|month|year)s?\s+ago
      | (?:the\s+last|past)\s+(?:(?P<span>{_COUNT.replace(" ", "[ ]")})\s+)?(?P<of>day|week|month|year)s?(?!\s+of\b)
      | (?<!the\s)(?P<which>last|this)\s+(?P<period>weekend|week|month|year|{_WEEKDAYS})
    )\b""",
    re.VERBOSE | re.ASCII,
)


class Days(NamedTuple):
    first: date
    last: date


def relative_days(query: str, today: date) -> Iterator[Days]:
    """A week begins on Monday."""
    for found in _PHRASE.finditer(query.lower()):
        try:
            yield _days(found, today)
        except (OverflowError, ValueError):  # It is before the year 1.
            continue


def _days(found: re.Match[str], today: date) -> Days:
    if found["day"]:
        return _period("day", _DAYS_BACK[found["day"]], today)
    if found["unit"]:
        return _period(found["unit"], _number(found["count"]), today)
    if found["of"]:
        return Days(today - timedelta(days=_number(found["span"] or "1") * _DAYS_IN[found["of"]]), today)
    back = int(found["which"] == "last")
    if found["period"] == "weekend":
        sunday = _period("week", back, today).last
        return Days(sunday - timedelta(days=1), sunday)
    if found["period"] in _DAYS_IN:
        return _period(found["period"], back, today)
    since = today.weekday() - _WEEKDAYS.split("|").index(found["period"])
    return _period("day", (since % 7 or 7) if back else since, today)


def _period(unit: str, back: int, today: date) -> Days:
    """The whole day, week, month or year that is so many before today's."""
    if unit == "day":
        return Days(day := today - timedelta(days=back), day)
    if unit == "week":
        return Days(monday := today - timedelta(days=today.weekday() + 7 * back), monday + timedelta(days=6))
    if unit == "year":
        return Days(date(today.year - back, 1, 1), date(today.year - back, 12, 31))
    year, month = divmod(today.year * 12 + today.month - 1 - back, 12)
    first = date(year, month + 1, 1)
    return Days(first, (first + timedelta(days=31)).replace(day=1) - timedelta(days=1))


def _number(written: str) -> int:
    return _COUNTS.get(written) or int(written)

"""Values in other people's files, which may be missing or of any type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urljoin

from counterfoil.events.catalogue.field_types import as_line, is_link


@contextmanager
def reading(record: str) -> Iterator[None]:
    """Puts the record's name before the cause."""
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{record}: {error}") from None


def fields(value: Any, what: str) -> dict[str, Any]:
    if value and not isinstance(value, dict):
        raise ValueError(f"{what} must be an object")
    return value or {}


def listed(value: Any, what: str) -> list[Any]:
    if value and not isinstance(value, list):
        raise ValueError(f"{what} must be a list")
    return value or []


def records(value: Any, what: str) -> list[dict[str, Any]]:
    return [fields(each, f"each of {what}") for each in listed(value, what)]


def text(*options: Any) -> str:
    """The first of `options` that says anything. Of a text in several languages, the English or else the first."""
    for option in options:
        if isinstance(option, dict):
            option = text(option.get("en"), *option.values())
        if isinstance(option, float) and option.is_integer():  # A data frame writes the id 3 as 3.0.
            option = int(option)
        if isinstance(option, str | int | float) and not isinstance(option, bool) and str(option).strip():
            return str(option).strip()
    return ""


def link(written: Any, warnings: list[str], base: str | None = None) -> str | None:
    """An http(s) address. Any other is left out, with a warning, since a bad link is no reason to lose a record."""
    if not (url := text(written)):
        return None
    try:
        url = (urljoin(base, url) if base else url).replace(" ", "%20")
    except ValueError:
        url = text(written)
    if is_link(url):
        return url
    warnings.append(f"Left out a link that is not an http(s) address: {as_line(url)[:80]!r}.")
    return None


def stated(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if value not in (None, "", [], False)}

"""Cuts a document into passages along its own structure, and says where each one came from."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from counterfoil.kernel import jsontext
from counterfoil.kernel.errors import Invalid

PASSAGE_CHARACTERS = 2000
MAX_TEXT_CHARACTERS = 50_000_000

_MAX_LABEL_CHARACTERS = 300
SENTENCE_END = r"[.!?][\"'\u201d\u2019)]?\s|[。\uff01\uff1f\u061f।]"
_BREAKS = [
    re.compile(pattern) for pattern in (r"\n[ \t]*\n", rf"(?:{SENTENCE_END})(?<=\n)", r"\n", SENTENCE_END, r"\s")
]


class Section(NamedTuple):
    """A stretch of a document that no passage crosses the ends of."""

    text: str
    heading: str = ""
    """With those above it, as `Install > Linux`."""
    place: str = ""
    """Such as `page 3` or `sheet Prices`."""
    page: int | None = None
    numbers: Sequence[int] = ()
    """What the source calls each line of `text`, if it numbers them."""
    unit: str = "line"


class Passage(NamedTuple):
    text: str
    heading: str
    locator: str
    page: int | None


class Content(NamedTuple):
    title: str
    passages: Sequence[Passage]


def content_of(name: str, title: str, sections: Iterable[Section]) -> Content:
    passages: list[Passage] = []
    size = 0
    for section in sections:
        size += len(section.text)
        check_size(name, size)
        passages += _passages(section)
    title = label(title)
    if title and not passages:  # It can then be found by its title.
        passages.append(Passage("", "", "title", None))
    return Content(title, passages)


def check_size(name: str, characters: int) -> None:
    if characters > MAX_TEXT_CHARACTERS:
        message = f"{name} holds more than {MAX_TEXT_CHARACTERS:,} characters of text."
        raise Invalid("text_too_large", message, "Split it into several documents.")


def searchable(title: str, passage: Passage) -> str:
    """What is indexed and embedded: a passage is also about what its title and headings say."""
    return "\n".join(filter(None, (title, passage.heading.removeprefix(title), passage.text)))


def searchable_texts(contents: Iterable[Content | None]) -> Iterator[str]:
    return (searchable(content.title, passage) for content in contents if content for passage in content.passages)


def verbatim(name: str, title: str, text: str) -> Content:
    """Text that has no markup, whatever its name suggests."""
    return content_of(name, title, [plain(storable(text).replace("\r\n", "\n"))])


def plain(text: str) -> Section:
    return Section(text, numbers=range(1, len(text) + 2))


def label(text: str) -> str:
    return " ".join(storable(text).split())[:_MAX_LABEL_CHARACTERS]


def storable(text: str) -> str:
    """PostgreSQL refuses NUL, and both databases refuse half of a surrogate pair."""
    return jsontext.well_formed(text).replace("\0", " ")


def _passages(section: Section) -> Iterator[Passage]:
    text, heading = storable(section.text), label(section.heading)
    line = 0
    for piece in _pieces(text):
        if kept := piece.strip():
            first = line + piece.count("\n", 0, len(piece) - len(piece.lstrip()))
            where = [label(section.place), heading, _span(section, first, first + kept.count("\n"))]
            yield Passage(kept, heading, ", ".join(filter(None, where)) or "start", section.page)
        line += piece.count("\n")


def _span(section: Section, first: int, last: int) -> str:
    if not section.numbers:
        return ""
    low, high = section.numbers[first], section.numbers[last]
    return f"{section.unit} {low}" if low == high else f"{section.unit}s {low}-{high}"


def _pieces(text: str) -> Iterator[str]:
    """Of about equal size, each ending at the strongest break near where it should."""
    start = 0
    while (left := len(text) - start) > PASSAGE_CHARACTERS:
        ideal = start + left // math.ceil(left / PASSAGE_CHARACTERS)
        low, high = (start + ideal) // 2, min(start + PASSAGE_CHARACTERS, len(text) - PASSAGE_CHARACTERS // 8)
        breaks = ([found.end() for found in pattern.finditer(text, low, high)] for pattern in _BREAKS)
        end = min((abs(at - ideal), at) for at in next(filter(None, breaks), [ideal]))[1]
        yield text[start:end]
        start = end
    yield text[start:]

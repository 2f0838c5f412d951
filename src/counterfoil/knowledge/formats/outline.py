"""Splits a document into sections at its headings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from counterfoil.kernel.errors import Invalid
from counterfoil.knowledge.passages import Section, label

Parsed: TypeAlias = tuple[str, Iterable[Section]]
"""A title, which may be empty, and the sections."""


class Heading(NamedTuple):
    level: int
    text: str


def tags_in(markup: bytes) -> int:
    """About how many elements and attributes there are."""
    return markup.count(b"<") - markup.count(b"</") + markup.count(b"=")


def check_tags(name: str, tags: int, most: int) -> None:
    """A parser holds each in hundreds of bytes, however few it took in the file."""
    if tags > most:
        raise Invalid("file_too_large", f"{name} has more than {most:,} tags and attributes.", "Split it.")


def outlined(blocks: Sequence[str], headings: Mapping[int, Heading], unit: str) -> Iterator[Section]:
    """`blocks` are lines or paragraphs, which `unit` names. `headings` is keyed by their positions."""
    trail: list[Heading] = []
    for start, stop in pairwise(sorted({0, *headings, len(blocks)})):
        if heading := headings.get(start):
            trail = [*(above for above in trail if above.level < heading.level), heading]
            bare = not any(block.strip(" \t=-") for block in blocks[start + 1 : stop])
            if bare and stop in headings and headings[stop].level > heading.level:
                continue  # Its words go with each section below it.
        numbers = [at + 1 for at in range(start, stop) for _ in range(blocks[at].count("\n") + 1)]
        path = " > ".join(label(each.text) for each in trail if each.text)
        yield Section("\n".join(blocks[start:stop]), path, numbers=numbers, unit=unit)


def title_in(headings: Mapping[int, Heading]) -> str:
    """The first heading, if no other is its equal."""
    first, *rest = [*headings.values()] or [Heading(0, "")]
    return first.text if all(other.level > first.level for other in rest) else ""


def table_row(cells: Iterable[str]) -> str:
    return " | ".join(" ".join(cell.split()) for cell in cells).strip("| ")

"""Gathers a document's paragraphs and tables, and splits them into sections at its headings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from counterfoil.knowledge.formats.grid import Grid, Line
from counterfoil.knowledge.formats.inline import collapsed
from counterfoil.knowledge.passages import Section, label

Parsed: TypeAlias = tuple[str, Iterable[Section]]
"""A title, which may be empty, and the sections."""


class Heading(NamedTuple):
    level: int
    text: str


class Outline:
    def __init__(self) -> None:
        self.blocks: list[str] = []
        self.headings: dict[int, Heading] = {}

    def paragraph(self, text: str) -> None:
        if text := collapsed(text):
            self.blocks.append(text)

    def heading(self, level: int, text: str) -> None:
        if text := " ".join(collapsed(text).strip("\u200b¶# \n").split()):
            self.headings[len(self.blocks)] = Heading(level, text)
            self.blocks.append(text)

    def table(self, grid: Grid) -> None:
        self.blocks += [line.text for line in grid.lines()]

    def text(self) -> str:
        return "\n".join(self.blocks)

    def sections(self) -> Iterator[Section]:
        return outlined(self.blocks, self.headings, "paragraph")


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


def sheet_sections(grid: Grid, place: str = "") -> Iterator[Section]:
    """Tables below one another share a section. One that stands beside another begins a new one."""
    runs: list[list[Line]] = []
    for lines in filter(None, grid.tables()):
        if runs and runs[-1][-1].row < lines[0].row:
            runs[-1] += lines
        else:
            runs.append(lines)
    for run in runs:
        yield Section("\n".join(line.text for line in run), place=place, numbers=[line.row for line in run], unit="row")


def title_in(headings: Mapping[int, Heading]) -> str:
    """The first heading, if no other is its equal."""
    first, *rest = [*headings.values()] or [Heading(0, "")]
    return first.text if all(other.level > first.level for other in rest) else ""

"""Writes the tables of every format. Each row has its columns' names, so that it makes sense when found alone.

A first row is taken for a header only on evidence. Without any, cells are written in their places, empty ones included.
"""

import re
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from counterfoil.knowledge.formats.inline import spelled

Kind: TypeAlias = Literal["text", "year", "date", "number", "none"]

_SAMPLE_ROWS = 50
_MOST_HEADER_ROWS = 4
_MOST_EMPTY_CELLS = 30
_KINDS = re.compile(
    r"(?P<none>[-\u2013\u2014?.*]+|n/?a|n\.a\.|tb[acd]|null|nan|#[\w/]+[!?]?)"
    r"|(?P<year>(19|20)\d\d)"
    r"|(?P<date>\d{4}-\d\d(-\d\d([ T][\d:.+Z-]+)?)?|\d\d?[./]\d\d?[./]\d{2,4}( [\d:]+( ?[ap]m)?)?"
    r"|(\d\d?\.?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ -](\d\d?, )?\d{2,4})"
    r"|(?P<number>(?!(19|20)\d\d \w{4})[-+\u2212(<>≤≥~ ]*([$€£¥₹]|(usd|eur|gbp|chf) )? ?[-\u2212(]?\.?\d"
    r"[\d.,:/' \u2013-]*(e[-+]?\d+)?[^\d\s]{0,7}(\^\w+)?|true|false|yes|no)",
    re.IGNORECASE,
)
_USUAL_NAMES = """address answer author category city code comment comments company content country date definition
    department description details email id item key label language location meaning name note notes number option
    owner phone price product question region remarks role setting status subject summary term text title topic type
    url value"""
_COLUMN_NAMES = frozenset(_USUAL_NAMES.split())


class Line(NamedTuple):
    row: int
    text: str


@dataclass(slots=True)
class Row:
    number: int
    cells: dict[int, str] = field(default_factory=dict)
    """By column. An empty cell is absent."""
    header: bool = False
    """The file marks it as a header."""
    bold: bool = False


@dataclass
class Grid:
    """Sparse, so that a cell in a sheet's last column costs what any other does."""

    rows: dict[int, Row] = field(default_factory=dict)
    spans: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    """The height and width of each merged cell, by its row and column."""
    skipped: set[int] = field(default_factory=set)
    """Hidden rows, which do not part a table as an empty row does."""

    def put(self, row: int, column: int, text: str, *, height: int = 1, width: int = 1) -> None:
        if text := " ".join(spelled(text).split()):
            if row not in self.rows:
                self.rows[row] = Row(row)
            self.rows[row].cells[column] = text
            if height > 1 or width > 1:
                self.merge(row, column, height=height, width=width)

    def merge(self, row: int, column: int, *, height: int, width: int) -> None:
        self.spans[row, column] = height, width

    def mark(self, row: int, *, header: bool = False, bold: bool = False) -> None:
        if row in self.rows:
            self.rows[row].header, self.rows[row].bold = header, bold

    def lines(self) -> list[Line]:
        """As one table, whose first column is 0."""
        rows = self._filled()
        return list(_Table(self, rows).lines(rows, 0))

    def tables(self) -> Iterator[list[Line]]:
        """As a sheet, on which empty rows and columns may part several tables."""
        table = None
        blocks = deque(_between_empty_rows(self._filled(), self.skipped))
        while blocks:
            block = blocks.popleft()
            if table and table.continues_with(block):
                yield list(table.lines(block))
                continue
            lone_row = len(block[-1].cells) > 1 and all(len(row.cells) < 2 for row in block[:-1])
            if lone_row and blocks and not _Table(self, blocks[0]).names:  # A header may have an empty row under it.
                block = [*block, *blocks.popleft()]
            sides = [(_Table(self, rows), rows) for rows in _side_by_side(block)]
            yield from (list(side.lines(rows)) for side, rows in sides)
            if len(sides) > 1 or any(len(row.cells) > 1 for row in block):  # A subheading ends no table.
                table = sides[0][0] if len(sides) == 1 else None

    def width(self, row: Row, column: int) -> int:
        return self.spans.get((row.number, column), (1, 1))[1]

    def _filled(self) -> list[Row]:
        """The rows in order, each with the cells that reach down into it."""
        numbers = sorted(self.rows)
        for (top, column), (height, width) in list(self.spans.items()):
            if top in self.rows and (text := self.rows[top].cells.get(column)):
                for number in numbers[bisect_left(numbers, top + 1) : bisect_left(numbers, top + height)]:
                    self.rows[number].cells[column] = text
                    self.spans[number, column] = 1, width
        return [self.rows[number] for number in numbers]


class _Table:
    def __init__(self, grid: Grid, rows: Sequence[Row]) -> None:
        self._grid = grid
        self._columns = sorted({column for row in rows for column in row.cells})
        self._header = self._header_in(rows[:_SAMPLE_ROWS])
        self.names = self._names()
        body = [row for row in rows[:_SAMPLE_ROWS] if self._header and row.number > self._header[-1].number]
        self._kinds = _column_kinds(body)
        self._has_body = bool(body)

    def continues_with(self, block: Sequence[Row]) -> bool:
        """Whether rows that come after an empty one are more of this table, and not another."""
        wide = [row for row in block[:_SAMPLE_ROWS] if len(row.cells) > 1]
        if not wide or not self.names or not wide[0].cells.keys() <= {*self.names, *self._columns}:
            return False
        typed = [kind_of(text) for column, text in wide[0].cells.items() if self._kinds.get(column, "text") != "text"]
        if "number" in typed:
            return True
        if "text" in typed or _is_header(wide[0], wide[1:]):
            return False
        return bool(typed) or not self._has_body or len(block) == 1

    def lines(self, rows: Iterable[Row], first_column: int | None = None) -> Iterator[Line]:
        first, last = (self._header[0].number, self._header[-1].number) if self.names else (-1, -1)
        left = min(self._columns, default=0) if first_column is None else first_column
        for row in rows:
            if row.number == first:
                yield Line(first, _in_place(self.names, left))
            elif first < row.number <= last:
                continue
            elif len(row.cells) == 1 and (row.number < first or self._is_banner(row, left)):
                yield Line(row.number, *row.cells.values())
            elif self.names and row.number > last:
                yield Line(row.number, "; ".join(self._named(row, column) for column in sorted(row.cells)))
            else:
                yield Line(row.number, _in_place(row.cells, left))

    def _is_banner(self, row: Row, left: int) -> bool:
        return left in row.cells and left + self._grid.width(row, left) > max(self._columns[-1], left + 1)

    def _named(self, row: Row, column: int) -> str:
        name = self.names.get(column)
        if self._grid.spans and (width := self._grid.width(row, column)) > 1:
            name = " / ".join(dict.fromkeys(each for at, each in self.names.items() if column <= at < column + width))
        return f"{name}: {row.cells[column]}" if name else row.cells[column]

    def _header_in(self, sample: Sequence[Row]) -> list[Row]:
        """Titles come above a header, so it is the first row that is nearly as wide as the table."""
        covered = [sum(self._grid.width(row, column) for column in row.cells) for row in sample]
        widest = max((len(row.cells) for row in sample), default=0)
        for at, row in enumerate(sample):
            below = sample[at + 1 :]
            if len(row.cells) == 1 and (min(row.cells) == self._columns[0] or not below):
                continue
            header = [row]
            while below and len(header) < _MOST_HEADER_ROWS and self._has_subheader(header[-1], below):
                header, below = [*header, below[0]], below[1:]
            if len(header) > 1 or row.header or covered[at] > widest / 2:
                return header if len(header) > 1 or _is_header(row, below) else []
        return []

    def _has_subheader(self, row: Row, below: Sequence[Row]) -> bool:
        under, body = below[0], below[1:]
        if not body or len(under.cells) < 2:
            return False
        if row.header and under.header:
            return not all(each.header for each in body)
        if "number" in map(kind_of, row.cells.values()):
            return False
        split = [
            [text for at, text in under.cells.items() if column <= at < column + width]
            for column in row.cells
            if (width := self._grid.width(row, column)) > 1
        ]
        if any(len(parts) > 1 for parts in split):
            numbers = "number" in (kind_of(text) for parts in split for text in parts)
            return _is_header(under, body) or (not numbers and (row.header or self._columns[0] not in under.cells))
        gaps = [column for column in under.cells if column not in row.cells and column > min(row.cells)]
        return (
            bool(gaps)
            and max(row.cells) > self._columns[0]
            and under.number == row.number + 1
            and (
                _differs_in_kind(under, body)
                and _is_header(under, body)
                and (len(gaps) > 1 or min(under.cells) > min(row.cells))
            )
        )

    def _names(self) -> dict[int, str]:
        parts: dict[int, dict[str, None]] = {column: {} for column in self._columns}
        for row in self._header:
            # Where no cell is merged, a group's name is written over its first column only.
            spreads = row is not self._header[-1] and all(self._grid.width(row, column) == 1 for column in row.cells)
            for column, following in pairwise([*sorted(row.cells), self._columns[-1] + 1]):
                grouped = spreads and column in self._header[-1].cells
                stop = following if grouped else min(following, column + self._grid.width(row, column))
                for each in self._columns[bisect_left(self._columns, column) : bisect_left(self._columns, stop)]:
                    parts[each][row.cells[column]] = None
        return {column: " ".join(names) for column, names in parts.items() if names}


def kind_of(text: str) -> Kind:
    found = _KINDS.fullmatch(text) if len(text) < 50 else None
    kinds: tuple[Kind, ...] = ("none", "year", "date", "number")
    return next(kind for kind in kinds if found[kind]) if found else "text"


def _is_header(row: Row, body: Sequence[Row]) -> bool:
    if row.header:
        return True
    names = [text for text in row.cells.values() if text.lower() != "no"]  # Which may be short for number.
    if not body or not names or names[0].endswith(":"):
        return False
    if "number" in map(kind_of, names):  # Numbers do name columns, in a table whose corner is empty.
        steps = [int(name) for name in names if name.isdecimal() and len(name) < 10]
        in_order = len(steps) == len(names) > 2 and steps == sorted(set(steps))
        return in_order and len(body) > 1 and all(min(each.cells) < min(row.cells) for each in body)
    kinds = _column_kinds(body)
    if any(kind_of(text) == kinds.get(column) != "text" for column, text in row.cells.items()):
        return False
    if _differs_in_kind(row, body) or (row.bold and not body[0].bold):
        return True
    if sum(re.split(r"[ _]", name.lower())[-1] in _COLUMN_NAMES for name in names) > len(names) / 2:
        return True
    columns = [(name, [each.cells[at] for each in body if at in each.cells]) for at, name in row.cells.items()]
    if all(name.islower() for name in names) and any(values and all(map(str.istitle, values)) for _, values in columns):
        return True
    # A column of a few values, each many times, and above them one that is none of those.
    return any(name not in values and min(Counter(values).values(), default=0) > 3 for name, values in columns)


def _differs_in_kind(row: Row, body: Sequence[Row]) -> bool:
    kinds = _column_kinds(body)
    return any(kinds.get(column, "text") not in ("text", kind_of(text)) for column, text in row.cells.items())


def _column_kinds(body: Sequence[Row]) -> dict[int, Kind]:
    """A column is of text unless most of it is something else."""
    seen: dict[int, Counter[Kind]] = {}
    for row in body:
        for column, text in row.cells.items() if len(row.cells) > 1 or min(row.cells) > 0 else ():
            if (kind := kind_of(text)) != "none":
                seen.setdefault(column, Counter())[kind] += 1
    kinds: dict[int, Kind] = {}
    for column, counts in seen.items():
        if counts["number"]:  # 2000 among other amounts is no year.
            counts["number"] += counts.pop("year", 0)
        kinds[column] = "text" if counts["text"] > counts.total() / 3 else counts.most_common(1)[0][0]
    return kinds


def _between_empty_rows(rows: Sequence[Row], skipped: set[int]) -> Iterator[Sequence[Row]]:
    gaps = (range(above.number + 1, row.number) for above, row in pairwise(rows))
    starts = [at for at, gap in enumerate(gaps, 1) if gap and not all(number in skipped for number in gap)]
    for start, stop in pairwise([0, *starts, len(rows)] if rows else []):
        yield rows[start:stop]


def _side_by_side(block: Sequence[Row]) -> list[Sequence[Row]]:
    """Parted at each empty column that has values on its left, and a table with labels of its own on its right."""
    columns = sorted({column for row in block for column in row.cells})
    gaps = [at for at in range(2, len(columns) - 1) if columns[at] > columns[at - 1] + 1]
    kinds = _column_kinds(block[1:_SAMPLE_ROWS]) if gaps else {}
    cuts = [
        columns[at]
        for at in gaps
        if kinds.get(columns[at]) == "text" and "number" == kinds.get(columns[at - 1]) == kinds.get(columns[at + 1])
    ]
    if not cuts:
        return [block]
    return [
        [
            Row(row.number, cells, row.header, row.bold)
            for row in block
            if (cells := {column: text for column, text in row.cells.items() if low <= column < high})
        ]
        for low, high in pairwise([0, *cuts, columns[-1] + 1])
    ]


def _in_place(cells: dict[int, str], left: int) -> str:
    written = []
    for before, column in pairwise([left - 1, *sorted(cells)]):
        empty = column - before - 1
        written += [*([""] * empty if empty <= _MOST_EMPTY_CELLS else [f"({empty:,} empty)"]), cells[column]]
    return " | ".join(written).strip()

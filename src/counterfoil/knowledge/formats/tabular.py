"""Reads CSV and other tables. Each row is written with its column names, so that it makes sense when found alone."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice, repeat

from counterfoil.kernel.text import decode_text
from counterfoil.knowledge.formats.outline import Parsed, table_row
from counterfoil.knowledge.passages import MAX_TEXT_CHARACTERS, Section, check_size

_SAMPLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


def delimited(name: str, data: bytes, warnings: list[str]) -> Parsed:
    text = decode_text(data, name)
    check_size(name, len(text))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARACTERS))
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = max("\t;,|", key=lambda each: _regularity(text[:100_000], each))
    return "", [table(name, csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))]


def table(name: str, rows: Iterable[Sequence[str]], place: str = "") -> Section:
    cleaned = (
        (number, [cell and " ".join(cell.split()) for cell in row]) for number, row in enumerate(rows, 1) if any(row)
    )
    filled = ((number, row) for number, row in cleaned if any(row))
    sample = list(islice(filled, _SAMPLE_ROWS))
    header_at, header = _header(sample)
    lines, numbers, size = [], [], 0
    for number, row in chain(sample, filled):
        if header and number > header_at:
            pairs = zip(chain(header, repeat("")), row, strict=False)
            lines.append("; ".join(f"{column}: {cell}" if column else cell for column, cell in pairs if cell))
        else:
            lines.append(table_row(row))
        numbers.append(number)
        check_size(name, size := size + len(lines[-1]))
    return Section("\n".join(lines), place=place, numbers=numbers, unit="row")


def _header(sample: Sequence[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """The first row that is nearly as wide as the table, since titles come above it, unless it is mostly numbers."""
    widest = max((sum(map(bool, row)) for _, row in sample), default=0)
    for number, row in sample:
        if len(cells := list(filter(None, row))) > max(1, widest / 2):
            named = not _NUMBER.fullmatch(cells[0]) and (
                all(len(cell) == 4 for cell in cells if _NUMBER.fullmatch(cell))  # Years do name columns.
            )
            return (number, row) if named else (0, [])
    return 0, []


def _regularity(sample: str, delimiter: str) -> tuple[int, int]:
    """How many rows this delimiter splits into the same number of cells, and that number."""
    rows = islice(csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True), _SAMPLE_ROWS)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, delimiter == ","))

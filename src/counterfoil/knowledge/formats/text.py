"""Reads plain text, and CSV."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from counterfoil.kernel.text import decode_text
from counterfoil.knowledge.formats.grid import Grid
from counterfoil.knowledge.formats.omissions import Omissions
from counterfoil.knowledge.formats.outline import Parsed, sheet_sections
from counterfoil.knowledge.passages import MAX_TEXT_CHARACTERS, check_size, plain

_SAMPLE_ROWS = 30
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


def text(name: str, data: bytes, omissions: Omissions) -> Parsed:
    return "", [plain(decode_text(data, name))]


def delimited(name: str, data: bytes, omissions: Omissions) -> Parsed:
    text = decode_text(data, name)
    check_size(name, len(text))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARACTERS))
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = max("\t;,|", key=lambda each: _regularity(text[:100_000], each))
    grid = Grid()
    for number, row in enumerate(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1):
        for column, cell in enumerate(row):
            if cell:
                grid.put(number, column, cell)
    return "", sheet_sections(grid)


def _regularity(sample: str, delimiter: str) -> tuple[int, int]:
    """How many rows this delimiter splits into the same number of cells, and that number."""
    rows = islice(csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True), _SAMPLE_ROWS)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, delimiter == ","))

"""Reads Markdown. Its text stays as it was typed, line for line, but that a table's rows get their columns' names."""

import re
from collections.abc import Sequence
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit

from counterfoil.kernel.text import decode_text
from counterfoil.knowledge.formats.grid import Grid
from counterfoil.knowledge.formats.omissions import Omissions
from counterfoil.knowledge.formats.outline import Heading, Parsed, outlined, title_in
from counterfoil.knowledge.passages import check_size

_PARSER = MarkdownIt("commonmark").enable("table").disable("inline")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?=[\w#])(.{0,16384}?\n)(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_TITLE = re.compile(r"^title:[ \t]*(\S.*)", re.MULTILINE)
# A heading or its underline, a fence, HTML, or the rule of a table.
_MAY_SHAPE = re.compile(r"[\s>*+\d.)-]*(#|```|~~~|<)|\s*[-=|:][-=|:\s]*$|.*(-->|</(pre|script|style|textarea)>)")
_CONTEXT_LINES = 25


def read(name: str, data: bytes, omissions: Omissions) -> Parsed:
    source = decode_text(data, name)
    check_size(name, len(source))
    lines, title, skipped = source.split("\n"), "", 0
    if front := _FRONT_MATTER.match(source):  # Its closing line would make a heading of the line above.
        skipped = front[0].count("\n") + 1
        title = named[1].strip("\"' ") if (named := _TITLE.search(front[1])) else ""
    kept = _worth_parsing(lines, skipped)
    tokens = _PARSER.parse("\n".join(lines[at] for at in kept))
    headings = {}
    for at, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            headings[kept[token.map[0]]] = Heading(int(token.tag[1]), tokens[at + 1].content)
        elif token.type == "table_open" and token.level == 0 and token.map:
            _name_columns(lines, kept[token.map[0]], kept[token.map[1] - 1] + 1)
    return title or title_in(headings), outlined(lines, headings, "line")


def _worth_parsing(lines: Sequence[str], start: int) -> list[int]:
    """The parser is slow, so it is spared the middle of a long stretch in which nothing that we look for can begin."""
    kept: list[int] = []
    for shapes, group in groupby(range(start, len(lines)), lambda at: _MAY_SHAPE.match(lines[at]) is not None):
        run = list(group)
        if not shapes and len(run) > 2 * _CONTEXT_LINES:
            blank = next((at for at in run[_CONTEXT_LINES:-_CONTEXT_LINES] if not lines[at].strip()), None)
            around = [at for at in (blank - 1, blank) if at > run[_CONTEXT_LINES - 1]] if blank else []
            run[_CONTEXT_LINES:-_CONTEXT_LINES] = around
        kept += run
    return kept


def _name_columns(lines: list[str], start: int, stop: int) -> None:
    grid = Grid()
    for at in (start, *range(start + 2, stop)):
        for column, cell in enumerate(escapedSplit(lines[at].strip().removeprefix("|"))):
            grid.put(at, column, cell)
    grid.mark(start, header=True)
    for at, text in grid.lines():
        if at > start + 1:
            lines[at] = text

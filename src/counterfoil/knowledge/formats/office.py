"""Reads Word, PowerPoint and Excel files into sections."""

import io
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, time
from typing import Any

import docx
import openpyxl
import pptx
from docx.oxml import parse_xml
from docx.oxml.ns import qn
from pptx.shapes.group import GroupShape

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.zip_compression import check_compression
from counterfoil.knowledge.formats.outline import Heading, Parsed, check_tags, outlined, table_row, tags_in, title_in
from counterfoil.knowledge.formats.tabular import table
from counterfoil.knowledge.passages import Section, check_size

MAX_EXPANDED_BYTES = 512 * 1024 * 1024
MAX_TAGS = 10_000_000
MAX_CELLS = 50_000_000

_PIECE_BYTES = 1 << 20
_BEFORE_XML = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_HEADING_STYLE = re.compile(r"heading ([1-9])|title", re.IGNORECASE)
_PARAGRAPH, _ROW, _CELL, _TEXT = map(qn, ("w:p", "w:tr", "w:tc", "w:t"))
_SPACING = {qn("w:tab"): " ", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
_SECOND_COPY = ("{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback", qn("w:moveFrom"))


def word(name: str, data: bytes, warnings: list[str]) -> Parsed:
    document = docx.Document(_package(name, data))
    levels = {
        style.style_id: int(found[1] or 0)
        for style in document.styles
        if (found := _HEADING_STYLE.fullmatch(style.name or ""))
    }
    blocks: list[str] = []
    headings = {}
    for element, text in _blocks(document.element.body):
        if (style := getattr(element, "style", None)) in levels:
            headings[len(blocks)] = Heading(levels[style], text)
        blocks.append(text)
    notes = [
        Section("\n".join(text for _, text in _blocks(parse_xml(link.target_part.blob))), place=kind)
        for link in document.part.rels.values()
        if (kind := link.reltype.rpartition("/")[2]) in ("footnotes", "endnotes")
    ]
    return title_in(headings), [*outlined(blocks, headings, "paragraph"), *notes]


def slides(name: str, data: bytes, warnings: list[str]) -> Parsed:
    sections = []
    for number, slide in enumerate(pptx.Presentation(_package(name, data)).slides, 1):
        texts = list(_shape_texts(slide.shapes))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None:
            texts.append(notes.text)
        heading = slide.shapes.title.text if slide.shapes.title is not None else ""
        sections.append(Section("\n".join(filter(None, texts)).replace("\v", "\n"), heading, f"slide {number}", number))
    return sections[0].heading if sections else "", sections


def workbook(name: str, data: bytes, warnings: list[str]) -> Parsed:
    return "", _sheets(name, _package(name, data))


def _sheets(name: str, package: io.BytesIO) -> Iterator[Section]:
    cells = characters = 0

    def rows_of(sheet: Any) -> Iterator[list[str]]:
        nonlocal cells, characters
        sheet.reset_dimensions()  # Many writers declare a size that is wrong.
        for row in sheet.iter_rows(values_only=True):
            if (cells := cells + len(row) + 1) > MAX_CELLS:
                raise Invalid("file_too_large", f"{name} spans more than {MAX_CELLS:,} cells.", "Split it.")
            texts = ["" if value is None else _cell_text(value) for value in row]
            check_size(name, characters := characters + sum(map(len, texts)))  # Any number of cells may share a text.
            yield texts

    with closing(openpyxl.load_workbook(package, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            yield table(name, rows_of(sheet), f"sheet {sheet.title}")


def _package(name: str, data: bytes) -> io.BytesIO:
    """The file, once it is known that a parser can hold it."""
    if data.startswith(_COMPOUND_FILE):
        message = f"{name} is password-protected, or is in the format of Office 2003."
        raise Invalid("password_protected", message, "Save a copy in today's format, with no password.")
    size = tags = 0
    for piece, is_xml in _expanded(data):
        if (size := size + len(piece)) > MAX_EXPANDED_BYTES:
            raise Invalid("file_too_large", f"{name} expands to more than {MAX_EXPANDED_BYTES >> 20} MiB.", "Split it.")
        if is_xml:
            check_tags(name, tags := tags + tags_in(piece), MAX_TAGS)
    return io.BytesIO(data)


def _expanded(data: bytes) -> Iterator[tuple[bytes, bool]]:
    """Every member, a piece at a time, with whether it is XML."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_compression(archive)
        for member in archive.infolist():
            member.file_size = sys.maxsize  # A parser's read expands the whole stream, whatever size it declares.
            with archive.open(member) as file:
                piece = file.read(_PIECE_BYTES)
                is_xml = piece.lstrip(_BEFORE_XML)[:1] in (b"<", b"")
                while piece:
                    yield piece, is_xml
                    piece = file.read(_PIECE_BYTES)


def _blocks(parent: Any) -> Iterator[tuple[Any, str]]:
    """Paragraphs and table rows, with the content controls and tracked insertions that python-docx passes over."""
    for element in parent:
        if element.tag == _ROW:
            text = table_row(
                _text_in(cell) for cell in element.iter(_CELL) if next(cell.iterancestors(_ROW)) is element
            )
        elif element.tag == _PARAGRAPH:
            text = _text_in(element).strip()
        else:
            yield from _blocks(element)
            continue
        if text:
            yield element, text


def _text_in(element: Any) -> str:
    if element.tag == _TEXT:
        return element.text or ""
    inner = "".join(_text_in(child) for child in element if child.tag not in _SECOND_COPY)
    return f" {inner} " if element.tag == _PARAGRAPH else _SPACING.get(element.tag, inner)


def _shape_texts(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shape_texts(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield from (table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False) and shape.chart.has_title:
            yield shape.chart.chart_title.text_frame.text


def _cell_text(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return f"{value:.15g}" if isinstance(value, float) else str(value)

"""Which reader each kind of file has, and what reading it may cost."""

from functools import cache
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import NamedTuple

from counterfoil.kernel.errors import Invalid

VERSION = 2
"""Raise it when a reader gives other text for the same file. Documents are then read again when they are next added."""


class Format(NamedTuple):
    reader: str
    seconds_per_mb: float
    """Of processor time. It is several times what the densest real files need, as is `bytes_per_byte`, of memory."""
    bytes_per_byte: int
    extra: str | None = None


def _format(reader: str, cost: tuple[float, int], extra: str | None = None) -> Format:
    return Format(f"counterfoil.knowledge.formats.{reader}", *cost, extra)


_PLAIN, _COMPRESSED = (4, 100), (40, 300)
_TEXT = _format("text:text", _PLAIN)
_MARKDOWN = _format("markdown:read", _PLAIN)
_IMAGE = _format("ocr:image", _PLAIN, "ocr")
_FORMATS = {
    "txt text rst adoc asciidoc org tex log": _TEXT,
    "csv tsv": _format("text:delimited", _PLAIN),
    "md markdown mdx mdown mkd": _MARKDOWN,
    "html htm xhtml": _format("html:read", (2.5, 100)),
    "pdf": _format("pdf:read", _COMPRESSED),
    "eml": _format("mail:read", _COMPRESSED),
    "epub": _format("epub:read", _COMPRESSED),
    "docx docm dotx": _format("docx:read", _COMPRESSED, "office"),
    "pptx pptm ppsx": _format("pptx:read", _COMPRESSED, "office"),
    "xlsx xlsm": _format("xlsx:read", _COMPRESSED, "office"),
    "odt": _format("odt:read", _COMPRESSED, "office"),
    "doc": _format("doc:read", _PLAIN, "office"),
    "rtf": _format("rtf:read", _PLAIN, "office"),
    "png jpg jpeg tif tiff bmp webp": _IMAGE,
}
_BY_SUFFIX = {f".{suffix}": format for suffixes, format in _FORMATS.items() for suffix in suffixes.split()}
_CONVERTIBLE = {".ppt", ".xls", ".odp", ".ods", ".msg", ".pages", ".numbers"}
_BARE_NAMES = {"readme", "license", "licence", "notice", "changelog", "authors", "contributing"}


def format_of(name: str) -> Format:
    """A file of no known kind is read as text."""
    if (suffix := suffix_of(name)) in _CONVERTIBLE:
        raise Invalid("unsupported_format", f"{name} is a {suffix} file.", "Save it as PDF, DOCX, PPTX, XLSX or EML.")
    return _BY_SUFFIX.get(suffix, _TEXT)


def is_document(name: str) -> bool:
    """Whether someone who adds a folder means this file too. If it then cannot be read, they are told."""
    if is_image(name):
        return has_ocr()
    return (suffix := suffix_of(name)) in _BY_SUFFIX or suffix in _CONVERTIBLE or name.lower() in _BARE_NAMES


def is_plain(name: str) -> bool:
    return format_of(name) in (_TEXT, _MARKDOWN)


def is_image(name: str) -> bool:
    return _BY_SUFFIX.get(suffix_of(name)) is _IMAGE


@cache
def has_ocr() -> bool:
    return all(map(find_spec, ("rapidocr", "onnxruntime")))


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()

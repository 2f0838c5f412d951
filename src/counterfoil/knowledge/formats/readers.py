"""Chooses a reader by a file's name."""

import pkgutil
from pathlib import PurePosixPath

from counterfoil.kernel.errors import Error, Invalid, missing_extra
from counterfoil.knowledge.contract import MAX_FILE_BYTES
from counterfoil.knowledge.passages import Content, content_of

_READERS = {
    "markup:markdown": "md markdown mdx mdown mkd",
    "markup:html": "html htm xhtml",
    "markup:text": "txt text rst adoc asciidoc org tex log",
    "tabular:delimited": "csv tsv",
    "pdf:pdf": "pdf",
    "office:word": "docx",
    "office:slides": "pptx",
    "office:workbook": "xlsx xlsm",
}
_BY_SUFFIX = {f".{suffix}": reader for reader, suffixes in _READERS.items() for suffix in suffixes.split()}
_CONVERTIBLE = {".doc", ".ppt", ".xls", ".odt", ".odp", ".ods", ".rtf", ".epub", ".pages", ".numbers"}
_BARE_NAMES = {"readme", "license", "licence", "notice", "changelog", "authors", "contributing"}


def is_document(name: str) -> bool:
    """Whether someone who adds a folder means this file too. If it then cannot be read, they are told."""
    path = PurePosixPath(name.lower())
    return path.suffix in _BY_SUFFIX or path.suffix in _CONVERTIBLE or path.name in _BARE_NAMES


def read(name: str, data: bytes, warnings: list[str]) -> Content:
    """A file of no known kind is read as text."""
    path = PurePosixPath(name)
    check_file_size(name, len(data))
    if (suffix := path.suffix.lower()) in _CONVERTIBLE:
        raise Invalid("unsupported_format", f"{name} is a {suffix} file.", "Save it as PDF, DOCX, PPTX or XLSX.")
    try:
        reader = pkgutil.resolve_name(f"counterfoil.knowledge.formats.{_BY_SUFFIX.get(suffix, 'markup:text')}")
    except ImportError:
        raise missing_extra("office", f"Reading {name}") from None
    try:
        title, sections = reader(name, data, warnings)
        content = content_of(name, title, sections)
    except Error:
        raise
    except Exception as error:  # Given a damaged file, a parser may fail in any way at all.
        message = f"{name} is damaged, or is not really a {suffix} file ({type(error).__name__})."
        raise Invalid("unreadable_file", message, "Open it and save it again.") from None
    return content if content.title else content._replace(title=path.stem)


def check_file_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Invalid("file_too_large", f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB.", "Split it.")

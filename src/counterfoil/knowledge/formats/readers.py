"""Reads a file into passages in this process, with no limit on time or memory."""

import pkgutil
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple

from counterfoil.kernel.errors import Error, Invalid, missing_extra
from counterfoil.knowledge.formats.omissions import Omissions
from counterfoil.knowledge.formats.outline import Parsed
from counterfoil.knowledge.formats.registry import format_of, suffix_of
from counterfoil.knowledge.passages import Content, content_of


class Reading(NamedTuple):
    content: Content
    warnings: list[str]
    wants_ocr: bool


def reader_of(name: str) -> Callable[[str, bytes, Omissions], Parsed]:
    format = format_of(name)
    try:
        reader: Callable[[str, bytes, Omissions], Parsed] = pkgutil.resolve_name(format.reader)
    except ImportError:
        if format.extra is None:
            raise
        raise missing_extra(format.extra, f"Reading {name}") from None
    return reader


def read(name: str, data: bytes) -> Reading:
    reader, omissions = reader_of(name), Omissions(name)
    try:
        title, sections = reader(name, data, omissions) if data else ("", ())
        content = content_of(name, title, sections)
    except (Error, MemoryError):
        raise
    except Exception as error:  # Given a damaged file, a parser may fail in any way at all.
        message = f"{name} is damaged, or is not really a {suffix_of(name)} file ({type(error).__name__})."
        raise Invalid("unreadable_file", message, "Open it and save it again.") from None
    if not any(passage.text for passage in content.passages):
        raise omissions.no_text()
    content = content._replace(title=content.title or PurePosixPath(name).stem)
    return Reading(content, omissions.warnings(), omissions.wants_ocr)

"""Reads a JSON Lines file of any length and encoding, and reports each line that an import skips."""

import codecs
import io
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from counterfoil.kernel import jsontext
from counterfoil.kernel.contract import Skipped
from counterfoil.kernel.errors import Error, Invalid, cannot_read
from counterfoil.kernel.jsontext import well_formed
from counterfoil.kernel.progress import Observer, Progress
from counterfoil.kernel.text import decode_text

MAX_LINE_CHARACTERS = 64 * 1024 * 1024
MAX_RECODED_BYTES = 256 * 1024 * 1024
MAX_BAD_LINES = 1000

T = TypeVar("T")


class Line(NamedTuple):
    place: str
    """The file and the line's number, for a message."""
    text: str
    done: int
    total: int
    """Roughly how far through the file this is, for a progress bar."""

    def fields(self) -> dict[str, Any]:
        """The line's JSON object. Its names are often a spreadsheet's headings, so case and padding are dropped."""
        hint = "Write one JSON object on each line."
        if self.text.startswith("["):
            hint += " To turn an array into that: jq -c '.[]' FILE"
        try:
            value = jsontext.decode(self.text)
        except jsontext.BadJson as error:
            cause = str(error).replace("line 1, ", "")
            raise Invalid("invalid_line", f"{self.place} is not valid JSON: {cause}.", hint) from None
        if not isinstance(value, dict):
            raise Invalid("invalid_line", f"{self.place} is not a JSON object.", hint)
        if len(fields := {name.strip().lower(): each for name, each in value.items()}) < len(value):
            raise Invalid("invalid_line", f"{self.place} has one field in two spellings.", "Remove one of them.")
        return fields


class Remarks:
    """What an import passed over, and why."""

    def __init__(self) -> None:
        self.refusals: list[tuple[str, Error]] = []
        self.warnings: list[str] = []

    def skipped(self) -> list[Skipped]:
        return [
            Skipped(source=well_formed(source), code=error.code, message=well_formed(error.message), hint=error.hint)
            for source, error in self.refusals
        ]


def parse_lines(
    lines: Iterator[Line], parse: Callable[[Line], T], observe: Observer, remarks: Remarks
) -> Iterator[tuple[Line, T]]:
    """Each well-formed line of an import. It gives up once `remarks` show that most lines are being refused."""
    for count, line in enumerate(lines):
        if count % 500 == 0:
            observe(Progress("Importing (kB)", line.done // 1000, line.total // 1000))
        try:
            parsed = parse(line)
        except Invalid as error:
            remarks.refusals.append((line.place, error))
        else:
            yield line, parsed
        if len(remarks.refusals) >= MAX_BAD_LINES and 2 * len(remarks.refusals) > count:
            remarks.warnings.append(f"Stopped at {line.place}, since most of the lines so far were refused.")
            return


def read_lines(path: Path, name: str) -> Iterator[Line]:
    """Each line that is not blank. UTF-8 is streamed; any other encoding has to be told from the whole file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Invalid("unreadable_file", f"{name} is not a regular file.", "Name a file, not a folder or a pipe.")
        with path.open("rb") as file, _as_text(file, name) as text:
            done, total = 0, os.fstat(file.fileno()).st_size
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    message = f"Line {number} of {name} is longer than {MAX_LINE_CHARACTERS:,} characters."
                    raise Invalid("line_too_long", message, "Split it, then run this again.")
                done += len(line)
                if content := line.lstrip("\ufeff").strip():  # Files that were joined have a mark at each seam.
                    yield Line(f"{name}, line {number}", content, done, total)
    except FileNotFoundError:
        raise Invalid("missing_file", f"There is no file {name}.", "Check the path.") from None
    except OSError as error:
        raise cannot_read(name, error) from None


def _as_text(file: BinaryIO, name: str) -> io.TextIOBase:
    is_utf8 = _is_utf8(file)
    file.seek(0)
    if is_utf8:
        return io.TextIOWrapper(file, "utf-8")
    if os.fstat(file.fileno()).st_size > MAX_RECODED_BYTES:
        message = f"{name} is not UTF-8, and is larger than {MAX_RECODED_BYTES >> 20} MiB."
        raise Invalid("file_too_large", message, "Save it as UTF-8, which may be of any size.")
    return io.StringIO(decode_text(file.read(), name))


def _is_utf8(file: BinaryIO) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while piece := file.read(1 << 20):
            if "\0" in decoder.decode(piece):
                return False
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True

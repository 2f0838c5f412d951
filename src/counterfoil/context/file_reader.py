"""Reads the files that may reach a prompt: each one once, only from inside the project, and within limits."""

import os
from functools import cached_property
from pathlib import Path

from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.text import decode_text
from counterfoil.project.folder import SETTINGS_FILE, Folder

MAX_FILES = 500
MAX_FILE_BYTES = 256 * 1024
MAX_TOTAL_BYTES = 4 * 1024 * 1024
"""Sizes are those of the text as UTF-8 with `\\n` line ends, so that they do not depend on how a file was saved."""

_WIDEST_ENCODING = 8  # A line end saved as CRLF in UTF-32.
_PRIVATE_NAMES = {".counterfoil", ".mcp.json"}


class FileReader:
    """One pass of discovery, and what it has cost so far."""

    def __init__(self, folder: Folder) -> None:
        self.root = real_path(folder.root)
        self.files = 0
        self.bytes = 0
        self.warnings: list[str] = []
        self._folder = folder
        self._listed: dict[Path, list[str]] = {}

    @cached_property
    def _private(self) -> list[Path]:
        names = (".mcp.json", SETTINGS_FILE, self._folder.settings().hooks.file)
        return [self.root / name for name in names if name]

    def name(self, path: Path) -> str:
        return os.fsencode(path.relative_to(self.root)).decode("utf-8", "replace")

    def entries(self, directory: Path) -> list[Path]:
        """What a folder holds, in an order that does not depend on the file system."""
        return [directory / name for name in self._names_in(directory)]

    def _names_in(self, directory: Path) -> list[str]:
        try:
            if directory not in self._listed:
                self._listed[directory] = sorted(os.listdir(directory)) if directory.is_dir() else []  # noqa: PTH208
            return self._listed[directory]
        except OSError as error:
            message = f"The folder {self.name(directory)} cannot be read: {error.strerror}."
            raise Invalid("unreadable_file", message, "Check its permissions.") from None

    def files_called(self, name: str, directory: Path) -> list[Path]:
        """The real paths of the files in a folder that have this name, in any letter case."""
        found = []
        for path in (directory / each for each in self._names_in(directory) if each.lower() == name.lower()):
            if is_file(path):
                found.append(self.admit(path, f"{self.name(path)} is a link to a file that"))
            else:
                self.warnings.append(f"{self.name(path)} was skipped: it is not a file, nor a link to one.")
        return found

    def admit(self, path: Path, subject: str) -> Path:
        """The real path of a file that a prompt may hold. `subject` begins the message that refuses any other."""
        real = real_path(path)
        if not real.is_relative_to(self.root):
            hint = "Copy the file into the project, or remove the reference to it."
            raise Invalid("outside_project", f"{subject} is outside the project.", hint)
        if (
            not _PRIVATE_NAMES.isdisjoint(part.lower() for part in real.relative_to(self.root).parts)
            or real.is_relative_to(real_path(self._folder.data))
            or any(private.exists() and real.samefile(private) for private in self._private)
        ):
            hint = "Remove the reference. To mention a file without importing it, put its name in `backticks`."
            raise Invalid("private_file", f"{subject} may hold secrets, and must never reach a prompt.", hint)
        return real

    def text(self, real: Path) -> str:
        """The text of an admitted file, without the blank lines around it."""
        name = self.name(real)
        if self.files == MAX_FILES:
            message = f"The project has more than {MAX_FILES} files of instructions and skills; {name} is one too many."
            raise Invalid("manifest_too_large", message, "Remove some skills or imports.")
        try:
            data = self._folder.read_bytes(real.relative_to(self.root), MAX_FILE_BYTES * _WIDEST_ENCODING)
        except Invalid as error:
            raise _too_large(name) if error.code == "file_too_large" else error from None
        text = trimmed(decode_text(data or b"", name))
        if (size := len(text.encode())) > MAX_FILE_BYTES:
            raise _too_large(name)
        self.files += 1
        self.bytes += size
        if self.bytes > MAX_TOTAL_BYTES:
            message = f"With {name}, the project's instructions and skills pass {MAX_TOTAL_BYTES:,} bytes."
            raise Invalid("manifest_too_large", message, "Shorten them, or remove some skills or imports.")
        return text


def trimmed(text: str) -> str:
    """`text` from its first line that is not blank. That line keeps its indent, which means something in Markdown."""
    start = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, start) + 1 :].rstrip()


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `Path.resolve`, it does not raise on a loop of links.


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # Any word after an @ is tried, and it may be too long to be a name.
        return False


def _too_large(name: str) -> Invalid:
    return Invalid("file_too_large", f"{name} is larger than {MAX_FILE_BYTES:,} bytes.", "Shorten or split it.")

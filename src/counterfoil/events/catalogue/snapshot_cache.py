"""Holds a published snapshot in memory, and notices when its file has been replaced."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from counterfoil.events.catalogue.index import CatalogueIndex
from counterfoil.events.catalogue.passages import Passage
from counterfoil.events.catalogue.records import Catalogue
from counterfoil.events.catalogue.snapshots import MAX_BYTES, parsed, validated
from counterfoil.kernel.clock import Clock
from counterfoil.kernel.text import decode_text
from counterfoil.project.folder import Folder

CATALOGUE_FILE = "catalogue.json"

_EXAMPLES = Path(__file__).with_name("examples")

T = TypeVar("T")


class SnapshotFile(Generic[T]):
    """For any number of threads. What it hands out never changes, so one lookup sees one snapshot."""

    def __init__(self, folder: Folder, name: str, arrange: Callable[[Any], T]) -> None:
        self._folder = folder
        self._name = name
        self._arrange = arrange
        self._held: tuple[object, T] | None = None
        self._loading = threading.Lock()

    def stamp(self) -> object:
        """Differs whenever the project's file does, and is `None` when it has none."""
        with suppress(OSError):
            stat = (self._folder.root / self._name).stat()
            return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        return None

    def current(self) -> T:
        with self._loading:
            stamp = self.stamp()  # Taken first: a file replaced meanwhile is then read again, not missed.
            if self._held is None or self._held[0] != stamp:
                data = self._folder.read_bytes(self._name, MAX_BYTES)
                data = (_EXAMPLES / self._name).read_bytes() if data is None else data
                self._held = stamp, self._arrange(parsed(decode_text(data, self._name), self._name))
            return self._held[1]


class SnapshotCache:
    """The project's catalogue."""

    def __init__(self, folder: Folder, clock: Clock) -> None:
        self.now = clock
        self._file = SnapshotFile(
            folder, CATALOGUE_FILE, lambda raw: CatalogueIndex(validated(Catalogue, raw, CATALOGUE_FILE))
        )

    def catalogue(self) -> CatalogueIndex:
        return self._file.current()

    def has_catalogue(self) -> bool:
        """Whether the project has one of its own, rather than the example."""
        return self._file.stamp() is not None

    def citable(self) -> Sequence[Passage]:
        """The project's catalogue as sources, each with `id`, `title`, `text` and `locator`.

        There are none when it has no catalogue: the invented example must not become evidence.
        """
        return self.catalogue().passages if self.has_catalogue() else ()

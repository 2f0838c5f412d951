"""Holds the project's directory of tools in memory."""

from counterfoil.events.catalogue.snapshot_cache import SnapshotFile
from counterfoil.events.catalogue.snapshots import validated
from counterfoil.events.directory.index import DirectoryIndex
from counterfoil.events.directory.records import Directory
from counterfoil.kernel.clock import Clock
from counterfoil.project.folder import Folder

DIRECTORY_FILE = "directory.json"


class DirectoryCache(SnapshotFile[DirectoryIndex]):
    def __init__(self, folder: Folder, clock: Clock) -> None:
        super().__init__(folder, DIRECTORY_FILE, lambda raw: DirectoryIndex(validated(Directory, raw, DIRECTORY_FILE)))
        self.now = clock

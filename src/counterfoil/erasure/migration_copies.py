"""The copies of the store that `migrate` leaves in the data folder. Each is a way back, so a person deletes it."""

from datetime import datetime

from counterfoil.project.folder import Folder
from counterfoil.store.transactions import Store


def written_since(folder: Folder, store: Store, moment: datetime) -> set[str]:
    """The names of those that hold what was stored at `moment`."""
    files = list(folder.data.glob("before-*.zip"))
    if store.backend.path is None:  # It may have been moved out of SQLite.
        files += folder.data.glob("counterfoil*.db")
    return {file.name for file in files if file.stat().st_mtime >= moment.timestamp()}


def still_there(folder: Folder, names: set[str]) -> set[str]:
    return {name for name in names if (folder.data / name).exists()}

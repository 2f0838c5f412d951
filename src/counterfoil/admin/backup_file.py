"""The backup file: a ZIP of each store as a SQLite database, with the keys and a table of contents."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from counterfoil.kernel.contract import Record
from counterfoil.kernel.errors import Conflict, Corrupt, Unavailable, cannot_read
from counterfoil.kernel.zip_compression import check_compression
from counterfoil.project.atomic_write import NO_ROOM, cannot_write, write_atomically
from counterfoil.store.copy import snapshot
from counterfoil.store.transactions import Store

_CONTENTS = "counterfoil-backup.json"
_PRIVATE_KEY = "signing.pem"
_CHUNK = 1024 * 1024


class Contents(Record):
    format: Literal[1] = 1
    created_at: datetime
    stores: dict[Annotated[str, Field(pattern=r"^[a-z]+$")], int]
    """How many rows each has. The store NAME is in NAME.db."""
    public_keys: list[Annotated[str, Field(pattern=r"^ed25519:[0-9a-f]{64}$")]]


def write(
    path: Path, created_at: datetime, stores: Mapping[str, Store], public_keys: list[str], private_key: bytes | None
) -> Contents:
    """The file appears whole or not at all, and only its owner can read it."""
    if path.exists() and not _is_backup(path):
        raise Conflict("file_exists", f"{path} is there already, and is not a backup.", "Choose another name.")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=path.parent) as name:
            scratch = Path(name)
            rows = {each: snapshot(store.backend, scratch / f"{each}.db") for each, store in stores.items()}
            contents = Contents(created_at=created_at, stores=rows, public_keys=public_keys)
            with (scratch / "archive").open("w+b") as file:
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                    archive.writestr(_CONTENTS, contents.model_dump_json(indent=2))
                    for each in stores:
                        archive.write(scratch / f"{each}.db", f"{each}.db")
                    if private_key:
                        archive.writestr(_PRIVATE_KEY, private_key)
                file.seek(0)
                write_atomically(path, iter(partial(file.read, _CHUNK), b""))
    except OSError as error:
        raise cannot_write(path, error) from None
    return contents


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Contents, dict[str, Path], bytes | None]]:
    """A backup's contents, a scratch copy of each of its stores, and its private key if it has one."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise cannot_read(path, error) from None
    with file, tempfile.TemporaryDirectory(prefix="counterfoil-") as scratch:
        try:
            contents, stores, private_key = _unpack(zipfile.ZipFile(file), Path(scratch))
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError, OSError) as error:
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise cannot_write(Path(scratch), error) from None
            message = f"{path} is damaged, or is not a backup that this release can read. Nothing was restored."
            raise Corrupt("invalid_backup", message, "Use a file that `counterfoil backup` wrote, whole.") from None
        yield contents, stores, private_key


def _unpack(archive: zipfile.ZipFile, scratch: Path) -> tuple[Contents, dict[str, Path], bytes | None]:
    check_compression(archive)
    contents = Contents.model_validate_json(_small_member(archive, _CONTENTS))
    stores = {name: scratch / f"{name}.db" for name in contents.stores}
    if set(archive.namelist()) - {_CONTENTS, _PRIVATE_KEY, *(copy.name for copy in stores.values())}:
        raise zipfile.BadZipFile  # It may be the key, under a damaged name.
    if (size := sum(each.file_size for each in archive.infolist())) > shutil.disk_usage(scratch).free:
        message = f"The backup expands to {size:,} bytes, and {scratch.parent} has no room for that."
        raise Unavailable("disk_full", message, "Free some space, or set TMPDIR to a folder that has enough.")
    for copy in stores.values():
        with archive.open(copy.name) as packed, copy.open("wb") as plain:
            shutil.copyfileobj(packed, plain, _CHUNK)
    return contents, stores, _small_member(archive, _PRIVATE_KEY) if _PRIVATE_KEY in archive.namelist() else None


def _small_member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        if len(data := member.read(_CHUNK)) == _CHUNK:
            raise zipfile.BadZipFile
    return data


def _is_backup(path: Path) -> bool:
    """An empty file counts, since that is what `mktemp` leaves."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return _CONTENTS in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return not path.stat().st_size

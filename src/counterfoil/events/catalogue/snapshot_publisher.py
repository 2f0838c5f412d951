"""How either import reads its files and replaces its snapshot."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import PurePath
from typing import Any

from counterfoil.events.catalogue.contract import ImportOptions
from counterfoil.events.catalogue.field_types import as_line, slug
from counterfoil.events.catalogue.formats.schedule_builder import NoZone
from counterfoil.events.catalogue.snapshots import MAX_BYTES, Snapshot
from counterfoil.kernel.clock import format_duration
from counterfoil.kernel.digests import digest
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.text import decode_text
from counterfoil.project.atomic_write import write_atomically
from counterfoil.project.folder import Folder

_MOST_WARNINGS = 20


def text_of(folder: Folder, file: str) -> str:
    if re.match(r"[a-z]+://", file):
        raise Invalid("missing_file", "An import reads local files, and fetches nothing.", "Download it first.")
    data = folder.read_bytes(folder.locate(file), MAX_BYTES)
    if data is None:
        raise Invalid("missing_file", f"{file} does not exist.", "Check the path.")
    if b"BEGIN:VCALENDAR" in data[:40]:  # A line may be folded in the middle of a character.
        data = re.sub(rb"\r?\n[ \t]", b"", data)
    elif not _is_utf8(data) and (declared := re.match(rb"<\?xml[^>]*encoding=.([\w-]+)", data)):
        with suppress(LookupError, UnicodeError):
            data = data.decode(declared[1].decode()).encode()
    return decode_text(data, file)


@contextmanager
def importing(file: str) -> Iterator[None]:
    """Turns what a reader could not read into an error that names the file."""
    try:
        yield
    except NoZone as error:
        raise Invalid(
            "timezone_needed", f"{file}: {error}.", "Add the event's, as in --timezone Europe/Vienna."
        ) from None
    except (ValueError, OverflowError) as error:
        cause = as_line(str(error))[:500].rstrip(".")
        raise Invalid("invalid_import", f"{file}: {cause}.", "Correct the file. Nothing was changed.") from None


def source_for(file: str, url: str | None) -> dict[str, Any]:
    """It is published, so it has the file's name and not its path."""
    name = as_line(PurePath(file).name)
    return {"id": slug(name, "file"), "title": name, "url": url}


def heading(stated: dict[str, Any], texts: Iterable[str], request: ImportOptions, now: datetime) -> dict[str, Any]:
    """What a snapshot says of itself. By default it is published now, and its version is its files' digest."""
    version = digest(*(text.encode() for text in texts)).removeprefix("sha256:")[:12]
    chosen = {"fresh_for": format_duration(request.fresh_for)} if request.fresh_for else {}
    return {"version": version, "published_at": now.replace(microsecond=0), **stated, **chosen}


def publish(folder: Folder, name: str, snapshot: Snapshot) -> str | None:
    """Replace a snapshot. The one before may have been typed by hand, so it is kept, and its new name is returned."""
    written = {"format": snapshot.format, **snapshot.model_dump(mode="json", exclude_defaults=True)}
    data = json.dumps(written, ensure_ascii=False, indent=1).encode() + b"\n"
    if len(data) > MAX_BYTES:
        raise Invalid("file_too_large", f"{name} would be larger than {MAX_BYTES:,} bytes.", "Import less.")
    previous, kept = folder.read_bytes(name, MAX_BYTES), name.replace(".json", ".previous.json")
    if previous is not None:
        write_atomically(folder.root / kept, [previous], mode=0o666)
    write_atomically(folder.root / name, [data], mode=0o666)
    return None if previous is None else kept


def summarised(warnings: Iterable[str]) -> list[str]:
    lines = [warning + (f" ({count} times)" if count > 1 else "") for warning, count in Counter(warnings).items()]
    excess = len(lines) - _MOST_WARNINGS
    return [*lines[:_MOST_WARNINGS], f"There are {excess} more warnings."] if excess > 0 else lines


def _is_utf8(data: bytes) -> bool:
    return data.decode("utf-8", "replace").encode() == data

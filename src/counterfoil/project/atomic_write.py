"""Writes a file so that a crash or a full disk leaves the old content or the new, and never a part."""

import errno
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from counterfoil.kernel.errors import Unavailable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_atomically(
    path: Path, chunks: Iterable[bytes], *, replace: bool = True, make_parents: bool = False, mode: int = 0o600
) -> None:
    """Without `replace`, raises `FileExistsError` if the file is there, even if it appeared a moment ago."""
    scratch = path.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        if make_parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            scratch.replace(path)
        else:
            os.link(scratch, path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if isinstance(error, FileExistsError) and not replace and os.path.lexists(path):
            raise
        raise cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def cannot_write(path: Path, error: OSError) -> Unavailable:
    if error.errno in NO_ROOM:
        return Unavailable("disk_full", f"There is no room left to write {path}.", "Free some space, then try again.")
    hint = "Check that its folder exists and that this user may write there."
    return Unavailable("cannot_write", f"{path} cannot be written: {error.strerror}.", hint)

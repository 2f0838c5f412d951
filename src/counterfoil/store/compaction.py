"""Getting deleted bytes out of a database's files, and checking that they are gone."""

import json
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal

from sqlalchemy import ColumnClause, column, inspect, select, table

from counterfoil.kernel import jsontext
from counterfoil.store.transactions import Store, Tx

Obstacle = Literal["reader", "residue", "unchecked"]

SHORTEST = 8
"""Fewer letters than this turn up by chance."""

_PROBE_BYTES = 24

# Closing any descriptor of a file drops every POSIX lock that the process has on it, SQLite's included. So the files
# are read by a process of their own.
_SEARCH = """
import json, mmap, os, sys
paths, probes = json.load(sys.stdin)
for path in paths:
    if os.path.exists(path) and os.path.getsize(path):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            print(*(probe for probe in probes if data.find(bytes.fromhex(probe)) >= 0))
"""


def probes_of(texts: Iterable[str]) -> set[bytes]:
    """Pieces to look for in a file, as stored and as JSON. They are short, since a page may end inside a text."""
    forms = {form for text in texts for form in (text.encode(), jsontext.encode(text)[1:-1])}
    return {
        form[start : start + _PROBE_BYTES]
        for form in forms
        for start in (0, max(0, len(form) - _PROBE_BYTES) // 2, max(0, len(form) - _PROBE_BYTES))
        if len(form) >= SHORTEST
    }


def out_of_reach(store: Store) -> list[str]:
    """Where deleted bytes may still be after a compaction that succeeded."""
    if store.backend.files():
        return ["blocks that the file system has freed and not overwritten"]
    return ["PostgreSQL's WAL and its archive", "old row versions, until PostgreSQL's vacuum reuses their space"]


def size_of(store: Store) -> int:
    """How many bytes a compaction would read."""
    return sum(path.stat().st_size for path in store.backend.files()[:1] if path.exists())


def compact(store: Store, probes: Collection[bytes]) -> Obstacle | None:
    """Leave in the files nothing but live rows, or say what prevented that.

    `probes` are pieces of what was deleted. One that is still found, and is in no live row, is residue.
    """
    if not store.compact():
        return "reader"
    if not probes or not store.backend.files():
        return None
    with store.read() as tx:
        try:
            found = _in_files(store.backend.files(), probes)
        except (OSError, subprocess.SubprocessError):
            return "unchecked"
        return "residue" if found and _in_no_row(tx, found) else None


def _in_files(paths: Sequence[Path], probes: Collection[bytes]) -> set[bytes]:
    asked = json.dumps([list(map(str, paths)), [probe.hex() for probe in probes]])
    command = [sys.executable, "-I", "-S", "-c", _SEARCH]
    searched = subprocess.run(command, input=asked, capture_output=True, text=True, check=True)
    return set(map(bytes.fromhex, searched.stdout.split()))


def _in_no_row(tx: Tx, probes: set[bytes]) -> set[bytes]:
    """Leaves out what a live row also holds: another user's copy is no failure of the erasure, and is not revealed."""
    schema = inspect(tx.connection)
    for name in schema.get_table_names():
        columns: list[ColumnClause[object]] = [column(each["name"]) for each in schema.get_columns(name)]
        with tx.execute(select(*columns).select_from(table(name))) as rows:
            for batch in rows.partitions(256):
                cells = (cell if isinstance(cell, bytes) else str(cell).encode() for row in batch for cell in row)
                content = b"\0".join(cells)
                if not (probes := {probe for probe in probes if probe not in content}):
                    return probes
    return probes

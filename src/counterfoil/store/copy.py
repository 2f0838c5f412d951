"""Copies a whole store, row for row, between databases of either kind.

The tables are those that the migrations make, so nothing can be left out of a list. Text is copied as it is stored,
so every digest and seal holds in the copy.
"""

from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import JSON, Boolean, Connection, MetaData, Table, Text, cast, column, func, select, table

from counterfoil.store import migrate
from counterfoil.store.backend import Backend, explained, transaction
from counterfoil.store.sqlite import Sqlite

_BATCH = 200


class _Layout(NamedTuple):
    tables: list[Table]
    """Each after those that it refers to."""
    seeded: dict[str, int]
    """How many rows each has in a new store."""


def snapshot(backend: Backend, path: Path) -> int:
    """Write the store as of one moment to a new SQLite file, at whatever version it is. Writers do not wait."""
    with explained(backend), transaction(backend, write=False) as source, closing(Sqlite(path)) as file:
        version = migrate.version_of(source, backend.name)
        assert version is not None
        with explained(file), transaction(file, write=True) as target:
            migrate.upgrade(target, version)
            return replace_rows(source, target, version)


def replace_rows(source: Connection, target: Connection, version: str | None = None) -> int:
    """Make `target` hold exactly what `source` does, and count the rows. Both are at `version`, or else up to date."""
    tables, copied = _layout(version or migrate.known_versions()[-1]).tables, 0
    for each in reversed(tables):
        target.execute(table(each.name).delete())
    for each in tables:
        # Booleans are the one type that the two drivers do not give and take alike.
        plain = table(each.name, *(column(c.name, Boolean if isinstance(c.type, Boolean) else None) for c in each.c))
        stored = [cast(plain.c[c.name], Text) if isinstance(c.type, JSON) else plain.c[c.name] for c in each.c]
        for rows in source.execute(select(*stored).execution_options(yield_per=_BATCH)).partitions():
            target.execute(plain.insert(), [dict(zip(each.c.keys(), row, strict=True)) for row in rows])
            copied += len(rows)
    return copied


def is_unused(connection: Connection) -> bool:
    """Whether an up-to-date store holds no more than a new one does."""
    seeded = _layout(migrate.known_versions()[-1]).seeded
    return all(_count(connection, name) <= rows for name, rows in seeded.items())


@cache
def _layout(version: str) -> _Layout:
    with closing(Sqlite(None)) as scratch, transaction(scratch, write=True) as connection:
        migrate.upgrade(connection, version)
        found = MetaData()
        found.reflect(connection, only=lambda name, _: name != migrate.VERSION_TABLE)
        return _Layout(found.sorted_tables, {name: _count(connection, name) for name in found.tables})


def _count(connection: Connection, name: str) -> int:
    return connection.execute(select(func.count()).select_from(table(name))).scalar_one()

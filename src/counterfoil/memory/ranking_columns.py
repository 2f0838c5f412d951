"""What ranking needs to know of each record, as arrays by row number, and the cache that keeps them up to date.

They hold no text: names are hashed, and a deleted record's numbers are cleared when the cache is next used.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, get_args

import numpy as np
from sqlalchemy import BigInteger, Column, ColumnElement, bindparam, case, func, select, type_coerce

from counterfoil.memory.contract import Kind, Verification
from counterfoil.memory.tables import memories
from counterfoil.search.analyzer import query_words
from counterfoil.search.index_reader import CACHED_INDEXES, Reader
from counterfoil.search.posting_blocks import Array
from counterfoil.store.schema import to_ticks
from counterfoil.store.transactions import Tx

KINDS: tuple[Kind, ...] = get_args(Kind)
LEVELS: tuple[Verification, ...] = get_args(Verification)
NEVER = 2**62
CACHED_ROWS = 1_000_000


def _ticks(column: Column[datetime]) -> ColumnElement[Any]:
    return func.coalesce(type_coerce(column, BigInteger), NEVER)


_NUMBERS: dict[str, tuple[ColumnElement[Any], type]] = {
    "kind": (case({kind: at for at, kind in enumerate(KINDS)}, value=memories.c.kind), np.int8),
    "verification": (case({level: at for at, level in enumerate(LEVELS)}, value=memories.c.verification), np.int8),
    "importance": (memories.c.importance, np.float32),
    "utc_offset": (func.coalesce(memories.c.utc_offset, 0), np.int16),
    "cues": (memories.c.cues, np.int32),
    "untrusted": (memories.c.untrusted, np.bool_),
    **{
        name: (_ticks(memories.c[name]), np.int64)
        for name in ("at", "begins", "valid_to", "superseded_from", "superseded_to", "expires_at")
    },
}
_NAMES = ("scope", "thread", "speaker")
_CHANGED = select(
    memories.c.row, *(memories.c[name] for name in _NAMES), *(column for column, _ in _NUMBERS.values())
).where(memories.c.owner == bindparam("owner"), memories.c.version > bindparam("since"))


def code_of(name: str | None) -> int:
    """A name as a number, within this process. No name is 0."""
    return 0 if name is None else hash(name) or 1


@dataclass
class Columns:
    """One owner's records at one version of their index. The arrays never change, so threads may share them."""

    version: int
    arrays: dict[str, Array]
    live: Array
    speakers: dict[int, set[int]]
    """The first term of each word of each speaker's name."""
    derived: dict[str, Any] = field(default_factory=dict)
    """A cache of values computed from these arrays, which is dropped with them."""

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def any_of(self, name: str, codes: Iterable[int]) -> Array:
        return np.isin(self[name], list(codes), kind="sort")  # Which, for a few codes, just compares with each.

    def visible(self, scopes: Sequence[str], kind: Kind | None, now: datetime, as_of: datetime | None) -> Array:
        """What has not expired by `now`, is in one of the scopes, and was true at `as_of`."""
        then = to_ticks(as_of or now)
        found: Array = self.live & (self["expires_at"] > to_ticks(now)) & (self["begins"] <= then)
        found &= self.any_of("scope", map(code_of, scopes))
        if kind is not None:
            found &= self["kind"] == KINDS.index(kind)
        ending = self._ending
        superseded = (self["superseded_from"][ending] <= then) & (then < self["superseded_to"][ending])
        found[ending[superseded | (self["valid_to"][ending] <= then)]] = False
        return found

    @cached_property
    def untrusted(self) -> Array:
        return np.flatnonzero(self["untrusted"])

    @cached_property
    def _ending(self) -> Array:
        return np.flatnonzero(np.minimum(self["valid_to"], self["superseded_from"]) < NEVER)


class ColumnCache:
    """A per-process, thread-safe LRU cache. A race only makes two threads do the same work."""

    def __init__(self) -> None:
        self._cached: dict[str, Columns] = {}

    def current(self, tx: Tx, owner: str, reader: Reader) -> Columns:
        columns = self._cached.pop(owner, None)
        if columns is None or columns.version > reader.version:
            columns = _EMPTY
        if columns is _EMPTY or columns.version < reader.version:
            columns = _updated(tx, owner, reader, columns)
        held = 0
        for count, (other, theirs) in enumerate(reversed(self._cached.copy().items())):
            if (held := held + len(theirs.live)) > CACHED_ROWS or count >= CACHED_INDEXES:
                self._cached.pop(other, None)
        self._cached[owner] = columns
        return columns


_EMPTY = Columns(
    version=0,
    arrays={name: np.zeros(0, np.int64) for name in _NAMES} | {n: np.zeros(0, t) for n, (_, t) in _NUMBERS.items()},
    live=np.zeros(0, bool),
    speakers={},
)


def _updated(tx: Tx, owner: str, reader: Reader, earlier: Columns) -> Columns:
    room = reader.size - len(earlier.live)
    arrays = {name: np.concatenate([each, np.zeros(room, each.dtype)]) for name, each in earlier.arrays.items()}
    speakers = dict(earlier.speakers)
    for batch in tx.execute(_CHANGED, {"owner": owner, "since": earlier.version}).partitions(8192):
        numbers, *values = zip(*batch, strict=True)
        rows, changed = np.array(numbers), dict(zip((*_NAMES, *_NUMBERS), values, strict=True))
        for name, column in changed.items():
            arrays[name][rows] = list(map(code_of, column)) if name in _NAMES else column
        speakers.update(
            (code_of(name), {word[0] for word in query_words(name)}) for name in set(changed["speaker"]) - {None}
        )
    if len(deleted := np.flatnonzero(earlier.live & ~reader.live[: len(earlier.live)])):
        for each in arrays.values():
            each[deleted] = 0
        speakers = {code: speakers[code] for code in np.unique(arrays["speaker"]).tolist() if code}
    return Columns(reader.version, arrays, reader.live, speakers)

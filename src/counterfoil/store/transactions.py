"""The store, and the transactions that it hands out."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from sqlalchemy import Connection, CursorResult, Executable, Table, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from counterfoil.kernel import crash_points
from counterfoil.kernel.caller import Caller
from counterfoil.kernel.clock import Clock
from counterfoil.kernel.errors import Invalid
from counterfoil.kernel.threads import ThreadPool
from counterfoil.store import migrate
from counterfoil.store.backend import Backend, explained, transaction
from counterfoil.store.prepared_statements import Prepared, PreparedIn, Values, commit, cursor_of

T = TypeVar("T")
_Postponed: TypeAlias = dict[Callable[..., None], list[Any]]
_FollowUp: TypeAlias = tuple[Callable[..., None], tuple[Hashable, ...]]

FOLLOW_UP_SECONDS = 0.05
CLOSE_PATIENCE_SECONDS = 2.0


class Tx:
    """One transaction, on behalf of one caller."""

    caller: Caller
    """Unset in a transaction that is nobody's, such as the one that finds out who is calling."""

    def __init__(self, connection: Connection, backend: Backend, clock: Clock | None) -> None:
        self.connection = connection
        self._backend = backend
        self._clock = clock
        self._now: datetime | None = None
        self._last_writes: _Postponed = {}
        self._before_commit: _Postponed = {}
        self._follow_ups: set[_FollowUp] = set()

    @property
    def now(self) -> datetime:
        """The database's time when first asked, and the same from then on. Ask after taking locks."""
        if self._now is None:  # Before Python 3.12, `cached_property` would hold one lock for every transaction.
            self._now = self._clock() if self._clock else self._backend.now(self.connection)
        return self._now

    @property
    def is_exclusive(self) -> bool:
        """Whether, as a write transaction, it excludes every other, and so needs no row locks."""
        return self._backend.writers == 1

    def execute(
        self, statement: Executable, values: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    ) -> CursorResult[Any]:
        return self.connection.execute(statement, values)

    def run(self, statement: Prepared, values: Values | list[Values]) -> list[Any]:
        return statement.run(self.connection, values)

    def run_in(self, query: PreparedIn, members: Iterable[Any], values: Values | None = None) -> list[Any]:
        return query.run(self.connection, members, values or {})

    def insert(self, table: Table) -> Any:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return self._backend.insert(table)

    def enter_gate(self, *, alone: bool = False) -> None:
        """Make `Store.barrier` wait for this write transaction to end."""
        self._backend.enter_gate(self.connection, alone=alone)

    def lock_table(self, table: Table) -> None:
        """Wait for each transaction that has read `table` with a lock, even finding no row, and keep the next out."""
        if not self.is_exclusive:
            self.connection.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")

    def announce(self) -> None:
        """Tell workers to look for work as soon as this commits, rather than at their next round."""
        self._backend.announce(self.connection)

    def write_last(self, write: Callable[["Tx", list[T]], None], item: T) -> None:
        """Have `write` called once, with all its items, after the other statements. It is for locks that come last."""
        self._last_writes.setdefault(write, []).append(item)

    def write_now(self, write: Callable[["Tx", list[T]], None]) -> None:
        """Bring forward what `write_last` has for `write`, so that it can be read."""
        if items := self._last_writes.pop(write, None):
            write(self, items)

    def follow_up(self, write: Callable[..., None], *arguments: Hashable) -> None:
        """Soon after this commits, try `write(tx, *arguments)` in another transaction, once for all who have asked."""
        self._follow_ups.add((write, arguments))

    def before_commit(self, act: Callable[[list[T]], None], items: list[T]) -> None:
        """Have `act` called once, with its items from all who share this commit, when only the commit is left."""
        self._before_commit.setdefault(act, []).extend(items)

    @contextmanager
    def savepoint(self, caller: Caller | None) -> Iterator["Tx"]:
        """A transaction inside this one, with its own caller and time. If the block raises, only it is undone."""
        inner = Tx(self.connection, self._backend, self._clock)
        if caller is not None:
            inner.caller = caller
        with cursor_of(self.connection) as cursor:
            cursor.execute("SAVEPOINT job")
            try:
                yield inner
                inner.finish_own_writes()
            except DBAPIError:
                raise
            except BaseException:
                cursor.execute("ROLLBACK TO job")
                cursor.execute("RELEASE job")
                raise
            cursor.execute("RELEASE job")
        for act, items in inner._before_commit.items():
            self.before_commit(act, items)
        self._follow_ups |= inner._follow_ups

    def finish_own_writes(self) -> None:
        while self._last_writes:
            write, items = self._last_writes.popitem()
            write(self, items)


class Store:
    """A database that any number of threads may share. It is created on first use, and upgraded only when asked."""

    def __init__(
        self,
        url: str,
        *,
        clock: Clock | None = None,
        make_folder: Callable[[], object] | None = None,
        annex: str | None = None,
    ) -> None:
        """`make_folder` is called before a SQLite file is created.

        An `annex` is a separate store beside the one at `url`: another file, or another schema of the same database.
        """
        self.backend = _backend_for(url, annex)
        self._clock = clock
        self._make_folder = make_folder
        self._ready = False
        self._opening = threading.Lock()
        self._follower = ThreadPool("follow-up", 1)
        self._follow_ups: set[_FollowUp] = set()
        self._last_follow_up: list[Future[None]] = []

    def read(self, caller: Caller | None = None) -> AbstractContextManager[Tx]:
        """A snapshot. Reading a store that does not exist yet finds it empty, and does not create it."""
        if self._ready or self.backend.exists():
            return self._transaction(caller, write=False)
        return self._read_empty(caller)

    def write(self, caller: Caller | None = None) -> AbstractContextManager[Tx]:
        """Commits when the block ends, and rolls back if it raises. Keep it short, and never nest it."""
        return self._transaction(caller, write=True)

    def version(self) -> str | None:
        """`None` if it has not been created. Asking neither creates nor changes it."""
        if not self.backend.exists():
            return None
        with explained(self.backend), transaction(self.backend, write=False) as connection:
            return migrate.version_of(connection, self.backend.name)

    def upgrade(self) -> None:
        with explained(self.backend):
            self._open(upgrade=True)

    def barrier(self) -> None:
        """Return once every transaction that had entered the gate has ended."""
        with explained(self.backend):
            self._open()
            with transaction(self.backend, write=True) as connection:
                self.backend.enter_gate(connection, alone=True)

    def compact(self) -> bool:
        """See `compaction.compact`, which also checks the result."""
        with explained(self.backend):
            return self.backend.compact()

    def close(self) -> None:
        wait(self._last_follow_up, CLOSE_PATIENCE_SECONDS)
        if self._ready:
            self.backend.close()
        else:
            self.backend.engine.dispose()

    @contextmanager
    def _read_empty(self, caller: Caller | None) -> Iterator[Tx]:
        with closing(Store("sqlite://", clock=self._clock)) as empty, empty.read(caller) as tx:
            yield tx

    @contextmanager
    def _transaction(self, caller: Caller | None, *, write: bool) -> Iterator[Tx]:
        backend = self.backend
        try:
            if not self._ready:
                self._open()
            # The driver commits, and closing rolls back: SQLAlchemy's own transactions cost more than most of ours.
            with backend.writing() if write else nullcontext(), backend.engine.connect() as connection:
                backend.begin(connection, write=write)
                tx = Tx(connection, backend, self._clock)
                if caller is not None:
                    tx.caller = caller
                yield tx
                if write:
                    tx.finish_own_writes()
                    crash_points.point("before_commit")
                    for act, items in tx._before_commit.items():
                        act(items)
                commit(connection)
        except DBAPIError:
            with explained(backend):
                raise
        if write:
            crash_points.point("after_commit")
            for each in tx._follow_ups - self._follow_ups:
                self._follow_ups.add(each)
                self._last_follow_up = [self._follower.submit(partial(self._follow_up, each))]

    def _follow_up(self, follow_up: _FollowUp) -> None:
        time.sleep(FOLLOW_UP_SECONDS)
        self._follow_ups.discard(follow_up)
        write, arguments = follow_up
        with self.write() as tx:
            write(tx, *arguments)

    def _open(self, *, upgrade: bool = False) -> None:
        with self._opening:
            if not self._ready:
                if self._make_folder and not self.backend.exists():
                    self._make_folder()
                migrate.bring_up_to_date(self.backend, may_upgrade=upgrade)
                self._ready = True


def _backend_for(written: str, annex: str | None) -> Backend:
    hint = "Write postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH, in COUNTERFOIL_DATABASE_URL or [store]."
    try:
        url = make_url(written.strip())
    except (ArgumentError, ValueError):
        raise Invalid("invalid_store_url", "The store's URL cannot be read.", hint) from None
    if url.get_backend_name() == "sqlite":
        from counterfoil.store.sqlite import Sqlite

        path = written.partition(":///")[2]  # Taken as written: a folder's name may hold ? or %.
        file = Path(path) if path else None
        return Sqlite(file.with_stem(f"{file.stem}-{annex}") if file and annex else file)
    if url.get_backend_name() in ("postgresql", "postgres"):
        from counterfoil.store.postgres import Postgres

        return Postgres(url, annex)
    raise Invalid("invalid_store_url", f"A store cannot be kept in {url.get_backend_name()}.", hint)

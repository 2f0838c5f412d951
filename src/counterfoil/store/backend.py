"""The protocol that each database backend implements."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.exc import DBAPIError

from counterfoil.kernel.errors import Error


class Backend(Protocol):
    engine: Engine
    name: str
    """The database as a message may name it, with no password."""
    path: Path | None
    """Its file, if it is one."""
    writers: int
    """How many write transactions of one process are worth having open at once."""

    def exists(self) -> bool:
        """Whether connecting would find a database, rather than make one."""

    def adopt(self) -> None:
        """Make the lasting settings that we need, on a database now known to be ours or empty."""

    def writing(self) -> AbstractContextManager[object]:
        """Held from before a write transaction begins until after it ends."""

    def begin(self, connection: Connection, *, write: bool) -> None:
        """Start a transaction. One that only reads sees one snapshot throughout."""

    def exclude_migrators(self, connection: Connection) -> None:
        """Make any other process that wants to migrate wait for this write transaction."""

    def now(self, connection: Connection) -> datetime: ...

    def insert(self, table: Table) -> Any:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""

    def limit_stalls(self, seconds: float) -> None:
        """If this process freezes inside a transaction, let its locks be taken from it after this long, or sooner."""

    def announce(self, connection: Connection) -> None:
        """Wake those who are `listening`, when this transaction commits."""

    def listening(self) -> AbstractContextManager[Callable[[], bool]]:
        """A function that says whether there has been an announcement since it was last called. It may be wrong."""

    def guest(self, name: str) -> AbstractContextManager[tuple[Engine, str | None]]:
        """An engine, and a schema if there can be one, for a library that keeps tables of its own in this database."""

    def enter_gate(self, connection: Connection, *, alone: bool) -> None:
        """Hold, until this write transaction ends, a lock that any number may share unless one wants it alone."""

    def files(self) -> list[Path]:
        """The local files that hold the database, the main one first."""

    def erasing(self) -> AbstractContextManager[object]:
        """Held by one erasure at a time where writers queue, so that no writer finds many ahead of it."""

    def compact(self) -> bool:
        """Leave in `files` nothing that was deleted before now. `False` if a reader prevents it."""

    def explain(self, error: BaseException) -> Error | None:
        """The driver's error as one that a person can act on, or `None` if it is a bug of ours."""

    def close(self) -> None: ...


@contextmanager
def transaction(backend: Backend, *, write: bool) -> Iterator[Connection]:
    with backend.writing() if write else nullcontext(), backend.engine.begin() as connection:
        backend.begin(connection, write=write)
        yield connection


@contextmanager
def explained(backend: Backend) -> Iterator[None]:
    """Turn the driver's errors into ones that a person can act on."""
    try:
        yield
    except DBAPIError as error:
        if ours := error.orig and backend.explain(error.orig):
            raise ours from error
        raise

"""PostgreSQL, through psycopg 3."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event
from sqlalchemy.dialects.postgresql import insert

from counterfoil.kernel.errors import Error, Invalid, Unavailable, missing_extra
from counterfoil.kernel.ids import new_id
from counterfoil.store.backend import explained
from counterfoil.store.prepared_statements import cursor_of

try:
    import psycopg
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL store") from None

CONNECTIONS = 8
"""Nothing that holds one waits for another, so any number of threads can share them."""
GUEST_CONNECTIONS = 3
"""DBOS keeps one for its periodic jobs, and needs two at once to migrate."""
PROBE_SECONDS = 3.0

_MIGRATION_LOCK = int.from_bytes(b"cfoil")
_GATE = int.from_bytes(b"cfgate")
_CHANNEL = "counterfoil"


class Postgres:
    path: Path | None = None
    writers = 4

    def __init__(self, url: URL, annex: str | None = None) -> None:
        self.name = url.set(query={}).render_as_string(hide_password=True) + (f" ({annex})" if annex else "")
        self._annex = annex
        url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
        self._stall_seconds = 60.0
        self._keeps_sessions = False
        self.engine = self._engine(url, connections=CONNECTIONS)
        event.listen(self.engine, "checkin", _notify)

    def exists(self) -> bool:
        if self._annex is None:
            return True
        with explained(self), self.engine.connect() as connection:
            return connection.exec_driver_sql("SELECT current_schema()").scalar() is not None

    def adopt(self) -> None:
        """The server's own settings will do. Only an annex's schema has to be made."""
        if not self.exists():
            with self.engine.begin() as connection:
                self.exclude_migrators(connection)
                schema = connection.exec_driver_sql("SHOW search_path").scalar_one()  # Already quoted.
                connection.exec_driver_sql(f"CREATE SCHEMA IF NOT EXISTS {schema}")

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def begin(self, connection: Connection, *, write: bool) -> None:
        if not write:
            with cursor_of(connection) as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def exclude_migrators(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")

    def now(self, connection: Connection) -> datetime:
        with cursor_of(connection) as cursor:
            cursor.execute("SELECT clock_timestamp()")
            now: datetime = cursor.fetchall()[0][0]
        return now.astimezone(UTC)

    def insert(self, table: Table) -> Any:
        return insert(table)

    def limit_stalls(self, seconds: float) -> None:
        self._stall_seconds = min(seconds, self._stall_seconds)
        self.engine.dispose()

    def announce(self, connection: Connection) -> None:
        connection.info[_CHANNEL] = True

    @contextmanager
    def listening(self) -> Iterator[Callable[[], bool]]:
        connection: psycopg.Connection[Any] | None = None

        def announced() -> bool:
            nonlocal connection
            try:
                if connection is None or connection.closed:
                    connection = self._connect()
                    connection.execute(f"LISTEN {_CHANNEL}")
                    return True  # Something may have been missed.
                return bool(list(connection.notifies(timeout=0)))
            except psycopg.Error:
                return False

        try:
            yield announced
        finally:
            if connection is not None:
                connection.close()

    @contextmanager
    def guest(self, name: str) -> Iterator[tuple[Engine, str | None]]:
        engine = self._engine(self.engine.url, connections=GUEST_CONNECTIONS)
        try:
            with engine.connect() as connection:
                ours = connection.exec_driver_sql("SELECT current_schema()").scalar_one()
            yield engine, f"{ours}_{name}"
        finally:
            engine.dispose()

    def enter_gate(self, connection: Connection, *, alone: bool) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'' if alone else '_shared'}({_GATE})")

    def files(self) -> list[Path]:
        return []

    def erasing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def compact(self) -> bool:
        """The server's files are out of reach."""
        return True

    def explain(self, error: BaseException) -> Error | None:
        """These errors reach clients, so they leave out the server's address and whatever else libpq quotes."""
        cause = re.sub(r"connection to server .* failed: +|\s(\"[^\"]*\"|'[^']*')", "", str(error).partition("\n")[0])
        if isinstance(error, psycopg.errors.DiskFull):
            hint = "Free some space on the server, then try again. Everything that was accepted is still there."
            return Unavailable("disk_full", "The disk that holds the database is full.", hint)
        if isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction):
            hint = "Connect to the primary server, as a role that owns the database."
            return Unavailable("storage_failed", f"The database refused: {cause}.", hint)
        if isinstance(error, psycopg.errors.DuplicatePreparedStatement | psycopg.errors.InvalidSqlStatementName):
            return _transaction_pooler()
        if isinstance(error, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout):
            hint = "Check that the server is up, and the URL in COUNTERFOIL_DATABASE_URL or [store]."
            return Unavailable("database_unavailable", f"The database cannot be used: {cause}.", hint)
        return None

    def close(self) -> None:
        self.engine.dispose()

    def _engine(self, url: URL, *, connections: int) -> Engine:
        # A pool's overflow is closed as soon as it is returned, so a busy worker would connect for most transactions.
        pool: dict[str, Any] = {"pool_size": connections, "max_overflow": 0, "pool_timeout": 120, "pool_pre_ping": True}
        engine = create_engine(url, hide_parameters=True, **pool)
        event.listen(engine, "connect", self._configure, insert=True)  # Before SQLAlchemy asks anything of its own.
        return engine

    def _connect(self) -> psycopg.Connection[Any]:
        arguments, options = self.engine.dialect.create_connect_args(self.engine.url)
        return psycopg.connect(*arguments, **options, autocommit=True)

    def _require_sessions(self, connection: psycopg.Connection[Any]) -> None:
        """Our settings, our prepared statements and LISTEN all need a session that lasts between transactions."""
        connection.autocommit = True
        # A pooler makes up the process id that it gives to a client.
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
            channel = new_id("probe")
            with self._connect() as listener:
                listener.execute(f"LISTEN {channel}")
                connection.execute(f"NOTIFY {channel}")
                if not list(listener.notifies(timeout=PROBE_SECONDS, stop_after=1)):
                    connection.close()
                    raise _transaction_pooler()
        connection.autocommit = False
        self._keeps_sessions = True

    def _configure(self, connection: psycopg.Connection[Any], _: object) -> None:
        if not self._keeps_sessions:
            self._require_sessions(connection)
        # A process frozen inside a transaction would otherwise keep its row locks for ever.
        connection.execute(f"SET idle_in_transaction_session_timeout = {round(1000 * self._stall_seconds)}")
        # An intent that a crash of the server could take back would not stop a second call.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
        if self._annex:
            beside = "SELECT set_config('search_path', quote_ident(current_schema() || '_' || %s), false)"
            connection.execute(beside, [self._annex])
        connection.commit()


def _notify(connection: psycopg.Connection[Any] | None, record: Any) -> None:
    """Announce once the transaction is over. A commit that notifies holds one server-wide lock until it is synced."""
    if record.info.pop(_CHANNEL, False) and connection is not None:
        with suppress(psycopg.Error), connection.transaction():  # Those who listen also poll.
            connection.execute(f"NOTIFY {_CHANNEL}")


def _transaction_pooler() -> Error:
    message = "The database's address is that of a pooler in transaction mode, which Counterfoil cannot work through."
    hint = "Connect to PostgreSQL directly, or through a pool in session mode (PgBouncer: pool_mode = session)."
    return Invalid("transaction_pooler", message, hint)

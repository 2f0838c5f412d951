"""Prepared statements: compiled once, and sent straight to the database driver.

SQLAlchemy still writes their SQL and converts their values, but works out how to do so only once. Its own way to
execute a statement takes several times as long as SQLite needs for one of these.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from itertools import starmap
from typing import Any, TypeAlias

from sqlalchemy import Column, ColumnElement, Connection, Delete, Dialect, Insert, Select, Table, Update, bindparam
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Statement: TypeAlias = Select[*tuple[Any, ...]] | Insert | Update | Delete
Values: TypeAlias = dict[str, Any]


class Prepared:
    """As with any INSERT or UPDATE, the values' names say which columns are set."""

    def __init__(self, statement: Statement | Callable[[Dialect], Statement]) -> None:
        self._statement = statement
        self._plans: dict[tuple[str, ...], _Plan] = {}

    def run(self, connection: Connection, values: Values | list[Values]) -> list[Any]:
        """Its rows, as named tuples. Given several sets of values, it runs once for each and has no rows."""
        each = values if isinstance(values, list) else [values]
        dialect = connection.dialect
        key = (dialect.name, *each[0])
        if (plan := self._plans.get(key)) is None:
            statement = self._statement(dialect) if callable(self._statement) else self._statement
            plan = self._plans[key] = _Plan(statement, dialect, list(each[0]))
        with cursor_of(connection) as cursor:
            if len(each) > 1:
                cursor.executemany(plan.sql, [plan.bound(one) for one in each])
                return []
            cursor.execute(plan.sql, plan.bound(each[0]))
            return plan.rows(cursor) if cursor.description else []


class PreparedIn:
    """A query with `column IN (...)` added. It is prepared for a few lengths, and a list is padded to the next."""

    _LENGTHS = (1, 4, 32, 256)

    def __init__(self, query: Select[*tuple[Any, ...]], column: ColumnElement[Any]) -> None:
        def of_length(length: int, _: Dialect) -> Statement:
            return query.where(column.in_([bindparam(f"in_{n}", type_=column.type) for n in range(length)]))

        self._by_length = {length: Prepared(partial(of_length, length)) for length in self._LENGTHS}

    def run(self, connection: Connection, members: Iterable[Any], values: Values) -> list[Any]:
        rest, rows = list(dict.fromkeys(members)), []
        while batch := rest[: self._LENGTHS[-1]]:
            del rest[: len(batch)]
            length = next(each for each in self._LENGTHS if each >= len(batch))
            padded = {f"in_{n}": batch[min(n, len(batch) - 1)] for n in range(length)}
            rows += self._by_length[length].run(connection, values | padded)
        return rows


def insert_if_absent(table: Table, *returning: Column[Any]) -> Prepared:
    def statement(dialect: Dialect) -> Any:
        insert = import_module(f"sqlalchemy.dialects.{dialect.name}").insert(table).on_conflict_do_nothing()
        return insert.returning(*returning) if returning else insert

    return Prepared(statement)


class cursor_of:
    """The driver's own cursor. What it raises is wrapped as SQLAlchemy would wrap it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __enter__(self) -> DBAPICursor:
        self._cursor = self._connection.connection.dbapi_connection.cursor()  # type: ignore[union-attr]
        return self._cursor

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._cursor.close()
        if error is not None and isinstance(error, base := self._connection.dialect.loaded_dbapi.Error):
            if self._connection.dialect.is_disconnect(error, self._connection.connection, None):
                self._give_up(error)
            raise DBAPIError.instance(None, None, error, base) from error

    def _give_up(self, error: BaseException) -> None:
        """Or the pool would log a traceback, when it failed to roll back."""
        if not self._connection.in_transaction():
            self._connection.begin()  # So that SQLAlchemy refuses to carry on with a new connection.
        self._connection.invalidate(error)


def commit(connection: Connection) -> None:
    with cursor_of(connection):
        connection.connection.commit()


class _Plan:
    def __init__(self, statement: Statement, dialect: Dialect, names: list[str]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=names)
        assert isinstance(compiled, SQLCompiler)
        self.sql = compiled.string
        self._order = compiled.positiontup
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        binders = {name: bind.type.dialect_impl(dialect).bind_processor(dialect) for name, bind in binds.items()}
        self._binders = [(name, binder) for name, binder in binders.items() if binder]

        columns = statement.exported_columns
        self._row: Callable[..., Any] = namedtuple("Row", columns.keys())  # type: ignore[misc, arg-type]
        self._makers = [partial(column.type.dialect_impl(dialect).result_processor, dialect) for column in columns]
        self._loaders: list[tuple[int, Callable[[Any], Any]]] | None = None

    def bound(self, values: Values) -> Any:
        named = self._constants | values
        for name, binder in self._binders:
            named[name] = binder(named[name])
        return named if self._order is None else tuple(map(named.__getitem__, self._order))

    def rows(self, cursor: DBAPICursor) -> list[Any]:
        if self._loaders is None:  # How to load a column can depend on the type that the driver says it has.
            loaders = (make(column[1]) for make, column in zip(self._makers, cursor.description, strict=True))
            self._loaders = [(place, loader) for place, loader in enumerate(loaders) if loader]
        if not (fetched := cursor.fetchall()) or not self._loaders:
            return list(starmap(self._row, fetched))
        rows = list(map(list, fetched))
        for place, loader in self._loaders:
            for row in rows:
                row[place] = loader(row[place])
        return list(starmap(self._row, rows))

"""PEP 249's connection and cursor, over the Python API."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

import pyarrow as pa

from rgma.bulk.types import sql_type
from rgma.client import connection
from rgma.client.locator import File
from rgma.client.protocol import DEFAULT_PATIENCE, Params
from rgma.client.result import Result, Row
from rgma.dbapi import errors
from rgma.dbapi.errors import translated
from rgma.dbapi.inserts import PlainInsert
from rgma.model.errors import RgmaError


class Column(NamedTuple):
    name: str
    type_code: str
    display_size: None = None
    internal_size: None = None
    precision: int | None = None
    scale: int | None = None
    null_ok: None = None


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    ca: File = None,
    certificate: File = None,
    key: File = None,
    patience: float = DEFAULT_PATIENCE,
    timeout: float | None = None,
    partial: bool = False,
    fresh: bool = False,
) -> "Connection":
    """Takes what `rgma.connect` does, and the options for every query."""
    with translated():
        db = connection.connect(url, token, ca=ca, certificate=certificate, key=key, patience=patience)
    return Connection(db, {"timeout": timeout, "partial": partial, "fresh": fresh})


class Connection:
    def __init__(self, db: connection.Connection, options: dict[str, Any]) -> None:
        self.options = options
        self.has_written = False  # Since the last commit.
        self._db: connection.Connection | None = db

    @property
    def db(self) -> connection.Connection:
        """The Python API's connection, for producers and subscriptions."""
        if self._db is None:
            raise errors.InterfaceError("The connection is closed.")
        return self._db

    def cursor(self) -> "Cursor":
        return Cursor(self)

    def commit(self) -> None:
        _ = self.db
        self.has_written = False

    def rollback(self) -> None:
        """Raises if there is something to undo, so that no caller believes that it was undone."""
        had_written = self.has_written
        self.commit()
        if had_written:
            raise errors.NotSupportedError("Nothing can be rolled back: each statement committed as it ran.")

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            with translated():
                db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Cursor:
    def __init__(self, connection: Connection) -> None:
        _ = connection.db
        self.connection = connection
        self.arraysize = 1
        self._is_closed = False
        self._forget()

    def _forget(self) -> None:
        self.result: Result | None = None  # Of the last statement.
        self.description: list[Column] | None = None
        self.rowcount = -1
        self._rows: Iterator[Row] | None = None

    @property
    def _db(self) -> connection.Connection:
        if self._is_closed:
            raise errors.InterfaceError("The cursor is closed.")
        return self.connection.db

    def execute(self, operation: str, parameters: Params = None) -> Self:
        self._forget()
        with translated():
            self._take(self._db.query(operation, parameters, **self.connection.options))
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Sequence[Any]]) -> Self:
        """An INSERT whose values are all `?` stores all the rows or none. Others run once for each."""
        self._forget()
        db, rows, total = self._db, list(seq_of_parameters), 0
        with translated():
            if rows and (insert := PlainInsert.match(operation)):
                columns = insert.columns or [row[0] for row in db.query(f"DESCRIBE {insert.table}")]
                columns = columns if insert.columns else columns[: insert.width]
                if len(columns) == len(set(columns)) == insert.width:  # Else the node says what is wrong.
                    reply = db.send(insert.request(columns, rows))
                    self._take(Result(reply.headers, reply.body))
                    return self
        for done, parameters in enumerate(rows):
            try:
                total += self.execute(operation, parameters).rowcount
            except errors.Error as error:
                if not isinstance(error.__cause__, RgmaError):
                    raise
                with translated():
                    raise error.__cause__.after_runs(done) from None
        self.rowcount = total
        return self

    def _take(self, result: Result) -> None:
        self.result, self.rowcount = result, result.rowcount
        if not result.schema:
            self.connection.has_written = True
            return
        self.description, self._rows = list(map(_column, result.schema)), iter(result)
        if caveat := result.caveat:  # A library that holds the cursor shows its user nothing else.
            warnings.warn(caveat, errors.Warning, stacklevel=3)

    def _fetch(self, most: int | None) -> list[Row]:
        _ = self._db
        if self._rows is None:
            raise errors.ProgrammingError("There are no rows to fetch: execute a query first.")
        with translated():
            try:
                return list(islice(self._rows, most))
            except BaseException:
                self._rows = None  # A later fetch must not take this for the end of the rows.
                raise

    def fetchone(self) -> Row | None:
        return next(iter(self._fetch(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return self._fetch(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        return self._fetch(None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def setinputsizes(self, sizes: object) -> None:
        """PEP 249 lets this do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """PEP 249 lets this do nothing."""

    def close(self) -> None:
        self._is_closed, self._rows, self.result = True, None, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _column(field: pa.Field) -> Column:
    if (code := sql_type(field)).startswith("DECIMAL") and pa.types.is_decimal(field.type):
        return Column(field.name, code, precision=field.type.precision, scale=field.type.scale)
    return Column(field.name, code)

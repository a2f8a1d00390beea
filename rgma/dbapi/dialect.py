"""The SQLAlchemy dialect: `create_engine("rgma://:TOKEN@HOST:PORT")`, or `"rgma://"` for your own node."""

import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

from sqlalchemy import URL, Connection, Table, exc, types, util
from sqlalchemy.engine import default, reflection

from rgma import dbapi
from rgma.dbapi import compilers
from rgma.model.errors import RgmaError
from rgma.model.table import DEFAULT_VDB, Name, qualified
from rgma.model.types import ColumnType, Kind

_OPTIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("ca", "certificate", "key"), str),
    **dict.fromkeys(("patience", "timeout"), float),
    **dict.fromkeys(("tls", "partial", "fresh"), util.asbool),
}
_TYPES: dict[Kind, Callable[[ColumnType], types.TypeEngine[Any]]] = {
    Kind.BOOLEAN: lambda _: types.BOOLEAN(),
    Kind.SMALLINT: lambda _: types.SMALLINT(),
    Kind.INTEGER: lambda _: types.INTEGER(),
    Kind.BIGINT: lambda _: types.BIGINT(),
    Kind.REAL: lambda _: types.REAL(),
    Kind.DOUBLE: lambda _: types.DOUBLE(),
    Kind.DECIMAL: lambda type: types.DECIMAL(type.size, type.scale),
    Kind.CHAR: lambda type: types.CHAR(type.size),
    Kind.VARCHAR: lambda type: types.VARCHAR(type.size),
    Kind.BLOB: lambda _: types.BLOB(),
    Kind.DATE: lambda _: types.DATE(),
    Kind.TIME: lambda _: types.TIME(),
    Kind.TIMESTAMP: lambda _: types.TIMESTAMP(),
    Kind.TIMESTAMP_NS: lambda _: TIMESTAMP_NS(),
}
_MAY_BE_A_NAME = re.compile(r"\S+").fullmatch


class TIMESTAMP_NS(types.TIMESTAMP):
    __visit_name__ = "TIMESTAMP_NS"


class Dialect(default.DefaultDialect):
    name = driver = "rgma"
    preparer = compilers.Identifiers
    statement_compiler = compilers.Statements
    ddl_compiler = compilers.Definitions
    type_compiler_cls = compilers.Types
    construct_arguments = [(Table, dict.fromkeys(compilers.TABLE_OPTIONS))]  # noqa: RUF012

    supports_statement_cache = True
    supports_native_boolean = supports_native_decimal = supports_multivalues_insert = True
    supports_empty_insert = postfetch_lastrowid = div_is_floordiv = False
    returns_native_bytes = True

    @classmethod
    def import_dbapi(cls) -> Any:
        return dbapi

    def create_connect_args(self, url: URL) -> tuple[list[Any], dict[str, Any]]:
        if unknown := sorted(url.query.keys() - _OPTIONS.keys()):
            raise exc.ArgumentError(f"There is no option {unknown[0]!r}. There are {', '.join(_OPTIONS)}.")
        if url.database and url.database.lower() != DEFAULT_VDB:
            raise exc.ArgumentError(f"A URL names no VDB. Give {url.database!r} as each table's schema.")
        options = {name: _OPTIONS[name](value) for name, value in url.query.items()}
        scheme = {None: "", True: "https://", False: "http://"}[options.pop("tls", None)]
        host = f"[{url.host}]" if ":" in (url.host or "") else url.host
        return [host and f"{scheme}{host}:{url.port or 8484}", url.password], options

    def do_rollback(self, dbapi_connection: Any) -> None:
        """SQLAlchemy ends every use of a connection so. As in any AUTOCOMMIT, nothing is undone."""

    def get_isolation_level_values(self, dbapi_conn: Any) -> Any:
        return ["AUTOCOMMIT"]

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return "AUTOCOMMIT"

    def set_isolation_level(self, dbapi_connection: Any, level: Any) -> None:
        """There is only the one."""

    def _get_default_schema_name(self, connection: Connection) -> str:
        return DEFAULT_VDB

    @reflection.cache
    def get_schema_names(self, connection: Connection, **kw: Any) -> list[str]:
        return list(connection.exec_driver_sql("FROM information_schema.schemata").scalars())

    @reflection.cache
    def has_table(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        if not _MAY_BE_A_NAME(table_name):  # pandas.read_sql asks this of every query's text.
            return False
        try:  # Unlike information_schema, this takes no query, and pandas asks before each write.
            connection.exec_driver_sql(f"DESCRIBE {qualified(Name(schema or DEFAULT_VDB, table_name))}")
        except exc.DBAPIError as error:
            if getattr(error.orig and error.orig.__cause__, "code", None) in ("unknown_table", "not_found"):
                return False
            raise
        return True

    @reflection.cache
    def get_table_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return _names(connection, schema, "BASE TABLE", "ON DEMAND")

    @reflection.cache
    def get_view_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return _names(connection, schema, "VIEW")

    @reflection.cache
    def get_materialized_view_names(
        self, connection: Connection, schema: str | None = None, **kw: Any
    ) -> list[str]:
        return _names(connection, schema, "MATERIALIZED VIEW")

    @reflection.cache
    def get_view_definition(
        self, connection: Connection, view_name: str, schema: str | None = None, **kw: Any
    ) -> str:
        return str(_required(connection, "views", schema, view_name)[0].view_definition)

    @reflection.cache
    def get_columns(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        columns = _required(connection, "columns", schema, table_name)
        return [
            {
                "name": column.column_name,
                "type": _type(column.data_type),
                "nullable": column.is_nullable == "YES",
                "default": None,
                "autoincrement": False,
                "comment": column.column_comment,
            }
            for column in sorted(columns, key=lambda column: column.ordinal_position)
        ]

    @reflection.cache
    def get_pk_constraint(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        columns = _required(connection, "columns", schema, table_name)
        key = sorted((c.key_position, c.column_name) for c in columns if c.key_position)
        return {"name": None, "constrained_columns": [name for _, name in key]}

    @reflection.cache
    def get_indexes(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        rows = _about(connection, "indexes", schema, table_name)
        rows.sort(key=lambda row: (row.index_name, row.ordinal_position))
        return [
            {"name": name, "column_names": [column.column_name for column in columns], "unique": False}
            for name, columns in groupby(rows, lambda row: row.index_name)
        ]

    @reflection.cache
    def get_table_comment(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> Any:
        return {"text": _required(connection, "tables", schema, table_name)[0].table_comment}

    @reflection.cache
    def get_table_options(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> dict[str, Any]:
        [table] = _required(connection, "tables", schema, table_name)
        options = {"rgma_time": table.time_column, "rgma_history": table.history, "rgma_latest": table.latest}
        return {name: value for name, value in options.items() if value}

    def _no_constraints(self, connection: Connection, table_name: str, schema: Any = None, **kw: Any) -> Any:
        return []

    get_foreign_keys = get_unique_constraints = get_check_constraints = _no_constraints


def _about(connection: Connection, topic: str, schema: str | None, table: str | None = None) -> list[Any]:
    """Rows of a table of information_schema, for one VDB or one table in it."""
    sql = f"FROM information_schema.{topic} WHERE lower(table_schema) = lower(?)"
    if table is None:
        return list(connection.exec_driver_sql(sql, (schema or DEFAULT_VDB,)).all())
    sql += " AND lower(table_name) = lower(?)"
    return list(connection.exec_driver_sql(sql, (schema or DEFAULT_VDB, table)).all())


def _required(connection: Connection, topic: str, schema: str | None, table: str) -> list[Any]:
    if rows := _about(connection, topic, schema, table):
        return rows
    raise exc.NoSuchTableError(f"{schema}.{table}" if schema else table)


def _names(connection: Connection, schema: str | None, *kinds: str) -> list[str]:
    return sorted(row.table_name for row in _about(connection, "tables", schema) if row.table_type in kinds)


def _type(name: str) -> types.TypeEngine[Any]:
    try:
        type = ColumnType.parse(name)
    except RgmaError:  # A view may have types that no table can. Their values pass as they are.
        return types.NullType()
    return _TYPES[type.kind](type)

"""Flight SQL's questions about the schema, answered from what information_schema shows the caller."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

import rgma
from rgma.engine.call import Call
from rgma.engine.engine import Engine
from rgma.language.literals import Parameter
from rgma.model.table import DEFAULT_VDB
from rgma.server.flight.protobuf import Message
from rgma.server.reading import reading


def _schema(names: str, **types: pa.DataType) -> pa.Schema:
    """A name that ends in `?` may be NULL. Columns are text unless `types` has them."""
    fields = ((name.rstrip("?"), name.endswith("?")) for name in names.split())
    return pa.schema(pa.field(name, types.get(name, pa.string()), nullable) for name, nullable in fields)


_INFO_VALUE = pa.dense_union(
    [
        pa.field("string_value", pa.string()),
        pa.field("bool_value", pa.bool_()),
        pa.field("bigint_value", pa.int64()),
        pa.field("int32_bitmask", pa.int32()),
        pa.field("string_list", pa.list_(pa.string())),
        pa.field("int32_to_int32_list_map", pa.map_(pa.int32(), pa.list_(pa.int32()))),
    ]
)
_FOREIGN_KEYS = _schema(
    "pk_catalog_name? pk_db_schema_name? pk_table_name pk_column_name fk_catalog_name? fk_db_schema_name? "
    "fk_table_name fk_column_name key_sequence fk_key_name? pk_key_name? update_rule delete_rule",
    key_sequence=pa.int32(),
    update_rule=pa.uint8(),
    delete_rule=pa.uint8(),
)
_SCHEMAS = {
    "CommandGetSqlInfo": _schema("info_name value", info_name=pa.uint32(), value=_INFO_VALUE),
    "CommandGetCatalogs": _schema("catalog_name"),
    "CommandGetDbSchemas": _schema("catalog_name? db_schema_name"),
    "CommandGetTables": _schema("catalog_name? db_schema_name? table_name table_type"),
    "CommandGetTableTypes": _schema("table_type"),
    "CommandGetPrimaryKeys": _schema(
        "catalog_name? db_schema_name? table_name column_name key_name? key_sequence", key_sequence=pa.int32()
    ),
    **dict.fromkeys(
        ["CommandGetImportedKeys", "CommandGetExportedKeys", "CommandGetCrossReference"], _FOREIGN_KEYS
    ),
}
_TABLE_TYPE = "CASE WHEN table_type LIKE '%VIEW' THEN 'VIEW' ELSE 'TABLE' END"
_LIKE = r"ILIKE ? ESCAPE '\'"
_TYPES_KEPT = 1024


def result_schema(kind: str, command: Message) -> pa.Schema | None:
    """None if the command is no such question."""
    if kind == "CommandGetTables" and command.number(5):
        return _SCHEMAS[kind].append(pa.field("table_schema", pa.binary(), nullable=False))
    return _SCHEMAS.get(kind)


@dataclass(frozen=True)
class Metadata:
    engine: Engine
    _arrow_types: dict[str, pa.DataType]  # By DuckDB's name.

    async def answer(self, call: Call, kind: str, command: Message) -> pa.RecordBatch:
        schema, rows = result_schema(kind, command), list[Sequence[Any]]()
        assert schema is not None
        match kind:
            case "CommandGetSqlInfo":
                return pa.record_batch(_sql_info(command.numbers(1)), schema=schema)
            case "CommandGetTableTypes":
                rows = [["TABLE"], ["VIEW"]]
            case _ if command.text(1):  # It names a catalog, and there are none.
                pass
            case "CommandGetDbSchemas":
                sql = f"SELECT NULL, schema_name FROM information_schema.schemata WHERE schema_name {_LIKE}"
                rows = await self._rows(call, f"{sql} ORDER BY ALL", _pattern(command, 2))
            case "CommandGetTables":
                rows = await self._tables(call, command)
            case "CommandGetPrimaryKeys":
                rows = await self._rows(
                    call,
                    "SELECT NULL, table_schema, table_name, column_name, NULL, key_position "
                    "FROM information_schema.columns WHERE key_position > 0 "
                    "AND lower(table_schema) = lower(?) AND lower(table_name) = lower(?) ORDER BY 6",
                    command.text(2) or DEFAULT_VDB,
                    command.text(3),
                )
        return pa.record_batch([[row[i] for row in rows] for i in range(len(schema))], schema=schema)

    async def _tables(self, call: Call, command: Message) -> list[Sequence[Any]]:
        where, patterns = (
            f"table_schema {_LIKE} AND table_name {_LIKE}",
            [_pattern(command, n) for n in (2, 3)],
        )
        sql = f"SELECT NULL, table_schema, table_name, {_TABLE_TYPE} FROM information_schema.tables"
        tables = await self._rows(call, f"{sql} WHERE {where} ORDER BY ALL", *patterns)
        if kinds := command.texts(4):
            tables = [table for table in tables if table[3] in kinds]
        if not command.number(5):
            return tables
        columns = await self._rows(
            call,
            "SELECT table_schema, table_name, column_name, data_type, is_nullable = 'YES', column_comment "
            f"FROM information_schema.columns WHERE {where} ORDER BY 1, 2, ordinal_position",
            *patterns,
        )
        schemas = {
            table: pa.schema([await self.field(call, *column[2:]) for column in its]).serialize().to_pybytes()
            for table, its in groupby(columns, lambda column: column[:2])
        }
        return [(*table, schemas[table[1:3]]) for table in tables if table[1:3] in schemas]

    async def field(
        self, call: Call, name: str, type: str, nullable: bool = True, comment: str | None = None
    ) -> pa.Field:
        """A column as a query would give it."""
        if (arrow := self._arrow_types.get(type)) is None:
            async with reading(self.engine, replace(call, sql=f"SELECT CAST(NULL AS {type})")) as rows:
                arrow = rows.schema[0].type
            if len(self._arrow_types) < _TYPES_KEPT:
                self._arrow_types[type] = arrow
        about = {"TYPE_NAME": type, "REMARKS": comment}
        return pa.field(name, arrow, nullable, {f"ARROW:FLIGHT:SQL:{k}": v for k, v in about.items() if v})

    async def _rows(self, call: Call, sql: str, *parameters: Parameter) -> list[Sequence[Any]]:
        async with reading(self.engine, replace(call, sql=sql, parameters=parameters)) as rows:
            batches = await rows.call(list, rows.batches)
        return [row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)]


def _pattern(command: Message, field: int) -> str:
    return command.text(field) if field in command else "%"


def _sql_info(wanted: list[int]) -> list[pa.Array]:
    known: dict[int, str | bool | int] = {
        0: "rgma",  # The server's name,
        1: rgma.__version__,  # its version,
        2: pa.__version__,  # and Arrow's.
        3: False,  # Read only
        4: True,  # SQL
        5: False,  # Substrait
        8: 0,  # No transactions
        9: False,  # Cancelling by an action
        10: True,  # Ingest
        11: False,  # Ingest in a transaction
        500: False,  # CREATE CATALOG
        501: True,  # CREATE SCHEMA
        502: True,  # CREATE TABLE
        504: '"',  # The quote for names
    }
    chosen = {name: value for name, value in known.items() if name in wanted or not wanted}
    members: list[list[object]] = [[] for _ in _INFO_VALUE]
    codes, places = [], []
    for value in chosen.values():
        codes.append(code := {str: 0, bool: 1, int: 3}[type(value)])
        places.append(len(members[code]))
        members[code].append(value)
    values = pa.UnionArray.from_dense(
        pa.array(codes, pa.int8()),
        pa.array(places, pa.int32()),
        [pa.array(member, field.type) for member, field in zip(members, _INFO_VALUE, strict=True)],
        [field.name for field in _INFO_VALUE],
    )
    return [pa.array(list(chosen), pa.uint32()), values]

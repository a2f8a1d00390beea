"""Column types as Arrow holds them, and Arrow types as SQL names them."""

import re
from collections.abc import Callable
from functools import cache, wraps
from itertools import count
from typing import Any, TypeVar

import pyarrow as pa

from rgma.model.errors import PermanentError, quoted
from rgma.model.types import ColumnType, Kind

T = TypeVar("T")

_ARROW_TYPES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.SMALLINT: pa.int16(),
    Kind.INTEGER: pa.int32(),
    Kind.BIGINT: pa.int64(),
    Kind.REAL: pa.float32(),
    Kind.DOUBLE: pa.float64(),
    Kind.CHAR: pa.string(),
    Kind.VARCHAR: pa.string(),
    Kind.BLOB: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIME: pa.time64("us"),
    Kind.TIMESTAMP: pa.timestamp("us"),
    Kind.TIMESTAMP_NS: pa.timestamp("ns"),
}
STRINGS = frozenset({pa.string(), pa.large_string(), pa.string_view()})
BINARIES = frozenset({pa.binary(), pa.large_binary(), pa.binary_view()})
VIEWS = frozenset({pa.string_view(), pa.binary_view()})
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}

_HOLDERS = {
    **{arrow: kind for kind, arrow in _ARROW_TYPES.items()},
    **dict.fromkeys([*STRINGS, pa.null()], Kind.VARCHAR),
    **dict.fromkeys(BINARIES, Kind.BLOB),
    **dict.fromkeys([pa.int8(), pa.uint8()], Kind.SMALLINT),
    **dict.fromkeys([pa.time32("s"), pa.time32("ms"), pa.time64("ns")], Kind.TIME),
    pa.uint16(): Kind.INTEGER,
    pa.uint32(): Kind.BIGINT,
    pa.float16(): Kind.REAL,
    pa.date64(): Kind.DATE,
}
_SQL_NAMES = {
    **{arrow: kind.value for kind, arrow in _ARROW_TYPES.items()},
    **dict.fromkeys(STRINGS, "VARCHAR"),
    **dict.fromkeys(BINARIES, "BLOB"),
    pa.null(): '"NULL"',
    pa.int8(): "TINYINT",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.float32(): "FLOAT",
    pa.time64("ns"): "TIME_NS",
    pa.timestamp("s"): "TIMESTAMP_S",
    pa.timestamp("ms"): "TIMESTAMP_MS",
    pa.month_day_nano_interval(): "INTERVAL",
}
_EXTENSION_NAMES = {b"arrow.parquet.variant": "VARIANT", b"geoarrow.wkb": "GEOMETRY"}
_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SCHEMAS_KEPT = 512


@cache
def arrow_type(type: ColumnType) -> pa.DataType:
    if type.kind is Kind.DECIMAL:
        return pa.decimal128(type.size, type.scale)
    return _ARROW_TYPES[type.kind]


def column_type(field: pa.Field) -> ColumnType:
    """The type of a new column that holds this field's values."""
    arrow = field.type
    if isinstance(arrow, pa.BaseExtensionType):
        arrow = pa.string() if isinstance(arrow, pa.UuidType) else arrow.storage_type
    if isinstance(arrow, pa.DictionaryType | pa.RunEndEncodedType):
        arrow = arrow.value_type
    if pa.types.is_decimal(arrow) and 0 <= arrow.scale <= min(arrow.precision, 38):
        return ColumnType(Kind.DECIMAL, min(arrow.precision, 38), arrow.scale)
    if arrow == pa.uint64():
        return ColumnType(Kind.DECIMAL, 20)
    if pa.types.is_timestamp(arrow):
        return ColumnType(Kind.TIMESTAMP_NS if arrow.unit == "ns" else Kind.TIMESTAMP)
    if kind := Kind.BLOB if pa.types.is_fixed_size_binary(arrow) else _HOLDERS.get(arrow):
        return ColumnType(kind)
    raise PermanentError(
        "invalid_value", f"{quoted(field.name)} is of type {arrow!s:.80}, which no column holds."
    )


def per_schema(function: Callable[[pa.Schema], T]) -> Callable[[pa.Schema], T]:
    """Cache by a schema's bytes: `==` on schemas ignores the metadata that names SQL types."""
    results: dict[bytes, T] = {}
    last: tuple[pa.Schema, T] | None = None

    @wraps(function)
    def cached(schema: pa.Schema) -> T:
        nonlocal last
        if (known := last) and schema.equals(
            known[0], True
        ):  # Arrow sees at once that it is the same object.
            return known[1]
        key = schema.serialize().to_pybytes()
        if (result := results.get(key)) is None:
            if len(results) >= _SCHEMAS_KEPT:
                results.clear()
            result = results[key] = function(schema)
        last = schema, result
        return result

    return cached


@per_schema
def describe(schema: pa.Schema) -> list[dict[str, str]]:
    """Each column's name and SQL type. Callers share the result, so they must not change it."""
    return [{"name": field.name, "type": sql_type(field)} for field in schema]


def sql_type(field: pa.Field) -> str:
    """DuckDB's name for a field's type. Where several share an Arrow type, `rgma.type` tells which."""
    metadata = field.metadata or {}
    if declared := metadata.get(b"rgma.type"):
        return str(declared.decode())
    return _EXTENSION_NAMES.get(metadata.get(b"ARROW:extension:name", b"")) or _name(field.type)


def _name(arrow: pa.DataType) -> str:
    match arrow:
        case pa.OpaqueType():
            return str(arrow.type_name).upper()
        case pa.UuidType():
            return "UUID"
        case pa.JsonType():
            return "JSON"
        case pa.BaseExtensionType():
            return _EXTENSION_NAMES.get(arrow.extension_name.encode()) or _name(arrow.storage_type)
        case pa.DictionaryType():
            return _name(arrow.value_type)  # An enum's labels are not part of its Arrow type.
        case pa.Decimal128Type():
            return f"DECIMAL({arrow.precision},{arrow.scale})"
        case pa.TimestampType() if arrow.tz:
            return "TIMESTAMPTZ_NS" if arrow.unit == "ns" else "TIMESTAMP WITH TIME ZONE"
        case pa.MapType():
            return f"MAP({sql_type(arrow.key_field)}, {sql_type(arrow.item_field)})"
        case pa.FixedSizeListType():
            return f"{sql_type(arrow.value_field)}[{arrow.list_size}]"
        case pa.ListType() | pa.LargeListType():
            return f"{sql_type(arrow.value_field)}[]"
        case pa.StructType() | pa.UnionType():
            members = ", ".join(f"{_identifier(member.name)} {sql_type(member)}" for member in arrow)
            return f"{'STRUCT' if pa.types.is_struct(arrow) else 'UNION'}({members})"
    return _SQL_NAMES.get(arrow) or str(arrow).upper()


def _identifier(name: str) -> str:
    return name if _BARE_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def distinct_names(schema: pa.Schema) -> list[str]:
    """The columns' names, with a number added to each repeat, for formats that find a column by name."""
    taken = set(schema.names)
    names: dict[str, None] = {}
    for name in schema.names:
        if name in names:
            name = next(other for n in count(1) if (other := f"{name}_{n}") not in taken)
            taken.add(name)
        names[name] = None
    return list(names)


def stored_values(array: pa.Array) -> list[Any]:
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return list(array.to_pylist())


def stored_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names = batch.schema.names
    return [
        dict(zip(names, row, strict=True)) for row in zip(*map(stored_values, batch.columns), strict=True)
    ]

"""Arrow values as the Python values that msgspec writes as JSON.

This defines how every type looks in every text format. `cells` has faster ways to the same text.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from rgma.bulk.iso8601 import date_text, interval_text, time_text, timestamp_text
from rgma.bulk.types import BINARIES, NANOSECONDS, sql_type
from rgma.model.values import blob_text

Reader = Callable[[pa.Array], list[Any]]

_TYPE_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|, |\w+|.""")
_MEMBER_NAME = re.compile(r'^(?:(?:"[^"]*")+|\w+) ')

to_json = msgspec.json.Encoder().encode


def _as_object(entries: list[tuple[Any, Any]]) -> dict[str, Any]:
    return {as_text(key): item for key, item in entries}


def reader(
    field: pa.Field,
    scalars: Callable[[pa.Field], Reader] | None = None,
    as_map: Callable[[list[tuple[Any, Any]]], Any] = _as_object,
) -> Reader:
    """The function that lists the values of an array of this field.

    For values that are not bound for JSON, `scalars` reads the flat types and `as_map` takes a map's entries.
    """
    arrow = field.type
    if special := _BY_SQL_TYPE.get(sql_type(field)):
        return scalars(field) if scalars else _each(special)
    inner = partial(reader, scalars=scalars, as_map=as_map)
    match arrow:
        case pa.BaseExtensionType():
            stored = inner(field.with_type(arrow.storage_type))
            return lambda array: stored(array.storage)
        case pa.DictionaryType():
            decoded = inner(field.with_type(arrow.value_type))
            return lambda array: decoded(array.dictionary_decode())
        case pa.MapType():
            keys, items = map(inner, _members(field, [arrow.key_field, arrow.item_field]))
            return partial(_maps, keys, items, as_map)
        case pa.ListType() | pa.LargeListType() | pa.FixedSizeListType():
            return partial(_lists, inner(_declared(arrow.value_field, sql_type(field).rpartition("[")[0])))
        case pa.StructType():
            return partial(_structs, {member.name: inner(member) for member in _members(field, list(arrow))})
        case pa.UnionType():
            return partial(_unions, [inner(member) for member in _members(field, list(arrow))])
    return scalars(field) if scalars else _scalar_reader(arrow)


def _members(field: pa.Field, members: list[pa.Field]) -> list[pa.Field]:
    """The members with their SQL types, which only the whole field declares: STRUCT(a BIT, b BLOB)."""
    texts, depth = [""], 0
    for token in _TYPE_TOKEN.findall(sql_type(field).partition("(")[2][:-1]):
        depth += (token == "(") - (token == ")")
        if token == ", " and not depth:
            texts.append("")
        else:
            texts[-1] += token
    if len(texts) != len(members):  # A type such as VARIANT does not spell its members out.
        return members
    return [
        _declared(member, _MEMBER_NAME.sub("", text)) for member, text in zip(members, texts, strict=True)
    ]


def _declared(field: pa.Field, type_name: str) -> pa.Field:
    return field.with_metadata({"rgma.type": type_name})


def as_text(value: Any) -> str:
    """A value outside JSON: text has no quotes, and the rest is as in JSON."""
    if isinstance(value, str):
        return value
    return to_json(value).decode().strip('"')


def _scalar_reader(arrow: pa.DataType) -> Reader:
    if arrow == pa.timestamp("us"):
        return _timestamps
    if pa.types.is_timestamp(arrow):
        return _ticks(partial(timestamp_text, unit=arrow.unit, zoned=bool(arrow.tz)))
    if pa.types.is_time(arrow):
        return _ticks(partial(time_text, unit=arrow.unit))
    if pa.types.is_date(arrow):
        return _ticks(date_text if arrow == pa.date32() else lambda ms: date_text(ms // 86_400_000))
    if pa.types.is_duration(arrow):
        return _ticks(lambda ticks: interval_text(0, 0, ticks * NANOSECONDS[arrow.unit]))
    if pa.types.is_interval(arrow):
        return _each(lambda parts: interval_text(*parts))
    if pa.types.is_floating(arrow):
        return _doubles if arrow == pa.float64() else _each(_real)
    if pa.types.is_decimal(arrow):
        return _each(lambda number: msgspec.Raw(format(number, "f")))
    if arrow in BINARIES or pa.types.is_fixed_size_binary(arrow):
        return _each(blob_text)
    listed: Reader = type(pa.nulls(0, arrow)).to_pylist
    return listed


def _each(convert: Callable[[Any], Any]) -> Reader:
    return lambda array: [None if value is None else convert(value) for value in array.to_pylist()]


def _ticks(convert: Callable[[int], str]) -> Reader:
    texts = _each(convert)
    return lambda array: texts(array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()))


def _timestamps(array: pa.Array) -> list[Any]:
    try:
        instants: list[Any] = array.to_pylist()
    except (OverflowError, ValueError):
        return _ticks(partial(timestamp_text, unit="us", zoned=False))(array)
    return instants


def _double(number: float) -> float | str:
    if number - number == 0:
        return number
    return "Infinity" if number > 0 else "-Infinity" if number < 0 else "NaN"


_doubles = _each(_double)


def _real(number: float) -> float | str:
    return _double(float(str(np.float32(number))))  # The shortest digits that mean this REAL.


def _bits(stored: bytes) -> str:
    """DuckDB's BIT: a count of padding bits, then the padding and the bits."""
    return "".join(f"{byte:08b}" for byte in stored[1:])[stored[0] :]


def _big_number(stored: bytes) -> int:
    """DuckDB's BIGNUM: three bytes of sign and length, then the magnitude, inverted if negative."""
    magnitude = int.from_bytes(stored[3:])
    return magnitude if stored[0] & 0x80 else magnitude + 1 - (1 << 8 * len(stored[3:]))


_BY_SQL_TYPE: dict[str, Callable[[Any], Any]] = {
    "BIT": _bits,
    "BIGNUM": _big_number,
    "UHUGEINT": lambda number: int(number) % 2**128,  # It travels as a signed number.
    "UUID": str,
}


def _lists(read: Reader, array: pa.Array) -> list[Any]:
    items = iter(read(array.flatten()))
    sizes = array.value_lengths().to_pylist()
    return [None if size is None else [next(items) for _ in range(size)] for size in sizes]


def _maps(read_keys: Reader, read_items: Reader, as_map: Callable[[Any], Any], array: pa.Array) -> list[Any]:
    def read(entries: pa.Array) -> list[Any]:
        keys, items = entries.flatten()
        return list(zip(read_keys(keys), read_items(items), strict=True))

    lists = _lists(read, array.view(pa.list_(array.type.field(0))))
    return [None if entries is None else as_map(entries) for entries in lists]


def _structs(readers: dict[str, Reader], array: pa.Array) -> list[Any]:
    members = [read(member) for read, member in zip(readers.values(), array.flatten(), strict=True)]
    rows = zip(array.is_valid().to_pylist(), *members, strict=True)
    return [dict(zip(readers, values, strict=True)) if valid else None for valid, *values in rows]


def _unions(readers: list[Reader], array: pa.Array) -> list[Any]:
    """DuckDB's are sparse: each member has a slot for every row."""
    members = {code: readers[i](array.field(i)) for i, code in enumerate(array.type.type_codes)}
    return [members[value.type_code][row] for row, value in enumerate(array)]

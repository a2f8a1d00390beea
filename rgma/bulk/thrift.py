"""Thrift's compact protocol, as far as Parquet's footer and page headers use it."""

import io
from typing import Any

I32, I64, LIST, STRUCT = 5, 6, 9, 12
_TRUE, _FALSE, _BYTE, _I16, _DOUBLE, _BINARY = 1, 2, 3, 4, 7, 8
_DEEPEST = 16

Struct = dict[tuple[int, int], Any]  # By field number and type.


def read_struct(data: io.BytesIO, depth: int = 0) -> Struct:
    """Raises IndexError if the data ends too soon, and ValueError if it is malformed."""
    fields: Struct = {}
    number = 0
    while tag := data.read(1)[0]:
        step, kind = divmod(tag, 16)
        number = number + step if step else _signed(data)
        if not 0 < number < 1 << 15 or (number, kind) in fields:
            raise ValueError("its metadata is damaged")
        fields[number, kind] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(data, kind, depth)
    return fields


def _value(data: io.BytesIO, kind: int, depth: int) -> Any:
    if kind in (_I16, I32, I64):
        return _signed(data)
    if kind in (_TRUE, _FALSE, _BYTE):
        return data.read(1)[0]
    if kind in (_DOUBLE, _BINARY):
        return data.read(8 if kind == _DOUBLE else min(_unsigned(data), 1 << 31))
    if kind == STRUCT and depth < _DEEPEST:
        return read_struct(data, depth + 1)
    if kind == LIST and depth < _DEEPEST:
        size, kind = divmod(data.read(1)[0], 16)
        if kind != _DOUBLE:  # Parquet has no such list, and reading one would not notice the end.
            return [_value(data, kind, depth + 1) for _ in range(_unsigned(data) if size == 15 else size)]
    raise ValueError("its metadata is damaged")


def _unsigned(data: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = data.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("its metadata is damaged")


def _signed(data: io.BytesIO) -> int:
    zigzag = _unsigned(data)
    return (zigzag >> 1) ^ -(zigzag & 1)

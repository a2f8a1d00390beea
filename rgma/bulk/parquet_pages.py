"""The pages of a Parquet column, from their headers alone.

A reader allocates what each page's header asks for, whatever the file's footer says, and pyarrow
does not show these headers. Field numbers are those of parquet.thrift, in Thrift's compact protocol.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

DICTIONARY_ENCODINGS = (2, 8)
DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY = 6, 7

_DICTIONARY_PAGE = 2
# For each type of page: the field that describes it, and within that the field of its encoding.
_DETAILS = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 12
_HEADER_SIZES = (256, 1 << 14, 1 << 20)  # Statistics can make a header long.
_DEEPEST = 8


@dataclass(frozen=True, slots=True)
class Page:
    is_dictionary: bool
    size: int  # Once decompressed.
    values: int
    encoding: int


def pages(source: pa.NativeFile, chunk: Any) -> Iterator[Page]:
    """Every page of a column chunk that a reader would open. Raises ValueError if one is malformed."""
    position = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < position:
        position = chunk.dictionary_page_offset
    left = chunk.num_values
    while left > 0:
        header, position = _header(source, position)
        kind, size, stored = (_count(header, field) for field in (1, 2, 3))
        position += stored
        if kind in _DETAILS:
            field, encoding = _DETAILS[kind]
            details = header.get((field, _STRUCT), {})
            page = Page(
                kind == _DICTIONARY_PAGE, max(size, stored), _count(details, 1), _count(details, encoding)
            )
            left -= 0 if page.is_dictionary else page.values
            yield page


def _count(fields: dict[tuple[int, int], Any], field: int) -> int:
    if not 0 <= (value := fields.get((field, _I32), -1)) < 1 << 31:
        raise ValueError("a page's header is damaged")
    return int(value)


def _header(source: pa.NativeFile, position: int) -> tuple[dict[tuple[int, int], Any], int]:
    if 0 <= position < source.size():
        for size in _HEADER_SIZES:
            data = io.BytesIO(source.read_at(size, position))
            try:
                return _struct(data, 0), position + data.tell()
            except IndexError:
                continue
    raise ValueError("a page is missing or cut short")


def _struct(data: io.BytesIO, depth: int) -> dict[tuple[int, int], Any]:
    """Integers and nested structs, by field number and type."""
    fields: dict[tuple[int, int], Any] = {}
    number = 0
    while tag := data.read(1)[0]:
        step, kind = divmod(tag, 16)
        number = number + step if step else _signed(data)
        if not 0 < number < 1 << 15 or (number, kind) in fields:
            raise ValueError("a page's header is damaged")
        if kind in (_I16, _I32, _I64):
            fields[number, kind] = _signed(data)
        elif kind == _STRUCT and depth < _DEEPEST:
            fields[number, kind] = _struct(data, depth + 1)
        elif kind in (_BYTE, _DOUBLE, _BINARY):
            data.read(min(_unsigned(data), 1 << 31) if kind == _BINARY else 8 if kind == _DOUBLE else 1)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page's header is damaged")
    return fields


def _unsigned(data: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = data.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a page's header is damaged")


def _signed(data: io.BytesIO) -> int:
    zigzag = _unsigned(data)
    return (zigzag >> 1) ^ -(zigzag & 1)

"""The pages of a Parquet file, from its footer and their headers alone.

A reader allocates what each page's header asks for, whatever the footer says, and pyarrow does not
show these headers. It does show the footer's column chunks, but aborts the process if one is damaged.
Field numbers are those of parquet.thrift.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from rgma.bulk.thrift import I32, I64, LIST, STRUCT, Struct, read_struct

DICTIONARY_ENCODINGS = (2, 8)
DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY = 6, 7

_DICTIONARY_PAGE = 2
# For each type of page: the field that describes it, and within that the field of its encoding.
_DETAILS = {0: (5, 2), _DICTIONARY_PAGE: (7, 2), 3: (8, 4)}
_HEADER_SIZES = (256, 1 << 14, 1 << 20)  # Statistics can make a header long.


@dataclass(frozen=True, slots=True)
class Page:
    is_dictionary: bool
    size: int  # Once decompressed.
    values: int
    encoding: int


def footer_size(source: pa.NativeFile) -> int:
    end = source.read_at(8, source.size() - 8) if source.size() >= 12 else b""
    if end[4:] != b"PAR1" or (size := int.from_bytes(end[:4], "little")) > source.size() - 12:
        raise ValueError("it is cut short, encrypted or in another format")
    return size


def row_groups(source: pa.NativeFile) -> Iterator[list[list[Page]]]:
    """For each row group, the pages that a reader would open for each column."""
    size = footer_size(source)
    try:
        footer = read_struct(io.BytesIO(source.read_at(size, source.size() - 8 - size)))
        for group in footer[4, LIST]:
            yield [list(_pages(source, chunk[3, STRUCT])) for chunk in group[1, LIST]]
    except (LookupError, TypeError):
        raise ValueError("its metadata is damaged") from None


def _pages(source: pa.NativeFile, chunk: Struct) -> Iterator[Page]:
    left, position = chunk[5, I64], chunk[9, I64]
    if 0 < (dictionary := chunk.get((11, I64), 0)) < position:
        position = dictionary
    while left > 0:
        header, position = _header(source, position)
        kind, size, stored = (_count(header, field) for field in (1, 2, 3))
        position += stored
        if kind in _DETAILS:
            field, encoding = _DETAILS[kind]
            details = header[field, STRUCT]
            page = Page(
                kind == _DICTIONARY_PAGE, max(size, stored), _count(details, 1), _count(details, encoding)
            )
            left -= 0 if page.is_dictionary else page.values
            yield page


def _count(fields: Struct, field: int) -> int:
    if not 0 <= (value := fields[field, I32]) < 1 << 31:
        raise ValueError("a page's header is damaged")
    return int(value)


def _header(source: pa.NativeFile, position: int) -> tuple[Struct, int]:
    if 0 <= position < source.size():
        for size in _HEADER_SIZES:
            data = io.BytesIO(source.read_at(size, position))
            try:
                return read_struct(data), position + data.tell()
            except IndexError:
                continue
    raise ValueError("a page is missing or cut short")

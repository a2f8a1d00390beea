"""Reads the node's JSON as it arrives, and keeps each number in the node's own digits."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from rgma.client import protocol

Columns = list[dict[str, str]]
Rows = list[list[Any]]

_ROWS_START = b'],"rows":['
_BATCH_BYTES = 1 << 18


class Number(str):
    """A JSON number, to tell it from text within a list or struct."""


def parse(text: bytes, number: type[str] = Number) -> Any:
    return json.loads(text, parse_int=number, parse_float=number)


def is_nested(column: dict[str, str]) -> bool:
    return column["type"].endswith("]") or column["type"].startswith(("STRUCT", "MAP", "UNION", "TUPLE"))


def read(chunks: Iterable[bytes]) -> tuple[Columns, Iterator[Rows]]:
    """A result's columns, and its rows in one or more batches."""
    chunks, head = iter(chunks), b""
    while _ROWS_START not in head:  # Text cannot hold this, since its quotes are escaped.
        if not (chunk := next(chunks, b"")):
            raise protocol.broken_reply({})
        head += chunk
    head, _, rest = head.partition(_ROWS_START)
    columns = json.loads(head + b"]}")["columns"]
    return columns, _batches(chain([rest], chunks), Number if any(map(is_nested, columns)) else str)


def _batches(chunks: Iterator[bytes], number: type[str]) -> Iterator[Rows]:
    pending, size = bytearray(), _BATCH_BYTES
    for chunk in chunks:
        pending += chunk
        while (cut := pending.find(b"],[", size)) >= 0:
            try:
                rows = parse(b"[" + pending[:cut] + b"]]", number)
            except ValueError:  # That was within a value, and not between two rows.
                size = 2 * cut
            else:
                del pending[: cut + 2]
                size = _BATCH_BYTES
                yield rows
        size = max(size, len(pending) - 2)
    yield parse(b'{"rows":[' + pending, number)["rows"]

"""Rows of the node's JSON as an aligned table for a terminal."""

import json
import unicodedata
from collections.abc import Sequence
from typing import Any

from rgma.cli.running import printable

_WIDEST_PADDING = 80  # One long value should not stretch every line.


class Number(str):
    """A JSON number, in the node's own digits."""


def parse(text: bytes) -> Any:
    return json.loads(text, parse_int=Number, parse_float=Number)


class Table:
    """Lays rows out under a header. For a stream, columns widen as wider values come."""

    def __init__(self, columns: Sequence[dict[str, str]]) -> None:
        self._names = [printable(column["name"]) for column in columns]
        self._widths = [_width(name) for name in self._names]
        self._is_numeric = [False] * len(columns)

    def header(self) -> list[str]:
        return [self._line(self._names), "-+-".join("-" * width for width in self._widths)]

    def lines(self, rows: Sequence[Sequence[Any]]) -> list[str]:
        cells = [[_cell(value) for value in row] for row in rows]
        for index, width in enumerate(self._widths):
            widest = max((_width(row[index]) for row in cells), default=0)
            self._widths[index] = max(width, min(widest, _WIDEST_PADDING))
            self._is_numeric[index] |= any(isinstance(row[index], Number) for row in rows)
        return [self._line(row) for row in cells]

    def _line(self, cells: Sequence[str]) -> str:
        padded = []
        for index, cell in enumerate(cells):
            padding = " " * (self._widths[index] - _width(cell))
            if self._is_numeric[index]:
                padded.append(padding + cell)
            else:
                padded.append(cell if index == len(cells) - 1 else cell + padding)
        return " | ".join(padded)


def _cell(value: Any) -> str:
    if value == "NULL":
        return "'NULL'"
    return printable(value if isinstance(value, str) else _literal(value))


def _literal(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case Number():
            return value
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    return "'" + str(value).replace("'", "''") + "'"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)

"""Many runs of one plain INSERT, as one bulk write. No I/O."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from operator import itemgetter
from types import NoneType
from typing import Any

import pyarrow as pa

from rgma.bulk.to_binary import arrow_stream
from rgma.client.protocol import Request, bulk
from rgma.client.wire import json_value
from rgma.model.errors import PermanentError, quoted
from rgma.model.formats import Format

_WORD = r'(?:\w+|"[\w$-]+")'
_COLUMN = r'\w+|"(?:[^"]|"")+"'
_PLAIN_INSERT = re.compile(
    rf"\s*INSERT\s+INTO\s+(?P<table>{_WORD}(?:\.{_WORD})?)"
    rf"(?:\s*\(\s*(?P<columns>(?:{_COLUMN})(?:\s*,\s*(?:{_COLUMN}))*)\s*\)\s*|\s+)"
    r"VALUES\s*\((?P<values>\s*\?(?:\s*,\s*\?)*)\s*\)[\s;]*",
    re.IGNORECASE,
)
# Left to guess, Arrow would cut a datetime among dates, or the nanoseconds of a pandas.Timestamp.
_EXACT: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bytes}): pa.binary(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({date}): pa.date32(),
    frozenset({datetime}): pa.timestamp("us"),
}


@dataclass(frozen=True)
class PlainInsert:
    """One whose values are all `?`."""

    table: str  # As the statement has it.
    columns: list[str] | None
    width: int

    @staticmethod
    def match(sql: str) -> "PlainInsert | None":
        if not (found := _PLAIN_INSERT.fullmatch(sql)):
            return None
        names = [_unquoted(name) for name in re.findall(_COLUMN, found["columns"] or "")]
        return PlainInsert(found["table"], names or None, found["values"].count("?"))

    def request(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Request:
        """`columns` are distinct, and there are `width` of them."""
        self._check(rows)
        table = self.table.replace('"', "")
        arrays = [_array(list(map(itemgetter(index), rows))) for index in range(self.width)]
        if all(array is not None for array in arrays):
            return bulk(table, arrow_stream(pa.record_batch(arrays, list(columns))), Format.ARROW)
        lines = (json.dumps(dict(zip(columns, map(json_value, row), strict=True))) for row in rows)
        return bulk(table, "\n".join(lines).encode(), Format.JSONL)

    def _check(self, rows: Sequence[Any]) -> None:
        if set(map(type, rows)) <= {tuple, list} and set(map(len, rows)) == {self.width}:
            return
        for number, row in enumerate(rows):
            if isinstance(row, str | bytes) or not isinstance(row, Sequence) or len(row) != self.width:
                message = f"The statement takes a sequence of {self.width} parameters, not {quoted(row)}."
                raise PermanentError("invalid_statement", message, number)


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def _array(values: list[Any]) -> pa.Array | None:
    """None unless Arrow holds them as they are."""
    if (arrow := _EXACT.get(frozenset(map(type, values)) - {NoneType})) is not None:
        with suppress(ValueError, OverflowError):
            return pa.array(values, arrow)
    return None

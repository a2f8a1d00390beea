"""Reading JSON Lines, and other JSON once it has been cut into lines.

msgspec reads a block at a time. When it fails, or may have missed something, the standard library
reads the block line by line: that names the line, sees a repeated key, and takes a bare NaN.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from itertools import chain, groupby, islice, repeat, starmap
from typing import Any

import msgspec
import pyarrow as pa

from rgma.bulk.budget import CELL_BYTES
from rgma.bulk.coerce import coerce_values
from rgma.bulk.json_layout import object_lines
from rgma.bulk.lines import Block, malformed, on_line, rereading
from rgma.bulk.spellings import Spellings, Surveyed
from rgma.model.errors import PermanentError, RgmaError, quoted
from rgma.model.table import TIMESTAMP, Column, Table
from rgma.model.types import FLOATS, NUMBERS

Row = dict[str, Any]

_FAST = msgspec.json.Decoder(dict)
_EXACT = msgspec.json.Decoder(dict, float_hook=Decimal)
_AS_WRITTEN = msgspec.json.Encoder(decimal_format="number")
_EXACT_KINDS = NUMBERS - FLOATS


def read_jsonl(source: pa.NativeFile, table: Table, limit: int) -> Iterator[pa.RecordBatch]:
    spellings = Spellings(partial(_survey, source, table, limit))
    most_rows = max(1, limit // (CELL_BYTES * (len(table.columns) + 1)))
    for objects in objects_in(source, limit):
        for start in range(0, len(objects.rows), most_rows):
            yield from _batches(objects, start, min(start + most_rows, len(objects.rows)), table, spellings)


def objects_in(source: pa.NativeFile, limit: int) -> Iterator["Objects"]:
    return starmap(Objects, object_lines(source, limit))


def as_texts(values: Sequence[Any]) -> list[str | None]:
    """Any value but a string becomes its JSON."""
    return [
        value
        if value is None or type(value) is str
        else json.dumps(value)
        if type(value) is float
        else _AS_WRITTEN.encode(value).decode()
        for value in values
    ]


def _survey(source: pa.NativeFile, table: Table, limit: int) -> Iterator[Surveyed]:
    with rereading(source):
        for objects in objects_in(source, limit):
            for key, values in objects.columns(objects.rows).items():
                if column := table.by_name.get(key.lower()):
                    texts = [value if type(value) is str and value.isascii() else None for value in values]
                    yield Surveyed(column, pa.array(texts, pa.string()), objects.line_of)


class Objects:
    """The rows of one block."""

    def __init__(self, block: Block, line_numbers: Callable[[], Iterator[int]]) -> None:
        self._block, self._line_numbers = block, line_numbers
        self.rows = self._parse(_FAST)

    @cached_property
    def exact_rows(self) -> list[Row]:
        """The same, with no number rounded to a float."""
        return self._parse(_EXACT)

    @staticmethod
    def columns(rows: list[Row]) -> dict[str, list[Any]]:
        return {key: _values(rows, [key]) for key in dict.fromkeys(chain.from_iterable(rows))}

    def line_of(self, row: int) -> int:
        return next(islice(self._lines(), row, None))[0]

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        numbered = zip(self._line_numbers(), self._block.text.splitlines(), strict=False)
        return ((number, line) for number, line in numbered if line.strip())

    def _parse(self, decoder: msgspec.json.Decoder[Row]) -> list[Row]:
        text = self._block.text
        with suppress(ValueError, ArithmeticError, RecursionError, msgspec.DecodeError):
            rows = decoder.decode_lines(text)
            keys = text.count(b'":') - (text.count(b'\\":') if b"\\" in text else 0)
            if len(rows) == text.count(b"\n") and keys == sum(map(len, rows)):
                return rows
        return [_parse_line(line, number, row) for row, (number, line) in enumerate(self._lines())]


def _unique(pairs: list[tuple[str, Any]]) -> Row:
    row: Row = {}
    for key, value in pairs:
        if key in row:
            raise ValueError(f"the key {quoted(key)} is given twice")
        row[key] = value
    return row


_CAREFUL = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_unique)


def _parse_line(line: bytes, number: int, row: int) -> Row:
    try:
        value = _CAREFUL.decode(line.decode())
    except UnicodeDecodeError:
        cause = "is not UTF-8"
    except json.JSONDecodeError as error:
        cause = f"is not one whole JSON object: {error.msg.removesuffix(' at')} at character {error.colno}"
    except (RecursionError, ArithmeticError):
        cause = "is nested too deeply, or has a number far out of range"
    except ValueError as error:
        cause = f"cannot be read: {error}"
    else:
        if isinstance(value, dict):
            return value
        cause = 'is not a JSON object. Write each row as {"column": value, ...} on a line of its own'
    raise malformed(number, cause, row)


def _batches(
    objects: Objects, start: int, stop: int, table: Table, spellings: Spellings
) -> Iterator[pa.RecordBatch]:
    """One batch, unless only some rows give the time: the others must leave it out to be stamped now."""
    rows = objects.rows[start:stop]
    keys = dict.fromkeys([*rows[0], *sorted(set().union(*rows).difference(rows[0]))])
    stamps = {key for key in keys if key.lower() in (TIMESTAMP.name.lower(), table.stamp.name.lower())}
    runs = [len(list(run)) for _, run in groupby(map(stamps.isdisjoint, rows))] if stamps else []
    if len(runs) > 1:
        for length in runs:
            yield from _batches(objects, start, start := start + length, table, spellings)
        return
    try:
        arrays = {}
        for column, names in _columns(list(keys), rows, table).items():
            values, kind = _values(rows, names), column.type.kind
            if kind in _EXACT_KINDS and float in set(map(type, values)):
                values = _values(objects.exact_rows[start:stop], names)
            try:
                arrays[column.slot] = coerce_values(values, column)
            except RgmaError:
                texts = as_texts(_values(objects.exact_rows[start:stop], names))
                arrays[column.slot] = _from_texts(texts, column, spellings)
    except RgmaError as error:
        if error.row is None and error.code == "invalid_data":
            raise  # It names another line.
        row = error.row or 0
        raise on_line(objects.line_of(start + row), error, row) from None
    if arrays:
        yield pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
    else:
        yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct([])))


def _from_texts(texts: list[str | None], column: Column, spellings: Spellings) -> pa.Array:
    """As CSV's cells are read."""
    try:
        array = pa.array(texts, pa.string())
    except UnicodeEncodeError:
        return coerce_values(texts, column)  # It names the row.
    return spellings.coerce(array, column)


def _columns(keys: list[str], rows: list[Row], table: Table) -> dict[Column, list[str]]:
    """The keys that name each column. Rows may spell one in different ways."""
    spellings: dict[str, list[str]] = {}
    for key in keys:
        try:
            column = table.stamp if key.lower() == TIMESTAMP.name.lower() else table.column(key)
        except RgmaError as error:
            first = next(number for number, row in enumerate(rows) if key in row)
            raise PermanentError(error.code, error.message, first) from None
        spellings.setdefault(column.slot, []).append(key)
    columns = table.writable(names[0] for names in spellings.values())
    return dict(zip(columns, spellings.values(), strict=True))


def _values(rows: list[Row], spellings: list[str]) -> list[Any]:
    if len(spellings) == 1:
        return list(map(dict.get, rows, repeat(spellings[0])))
    values, names = [], set(spellings)
    for number, row in enumerate(rows):
        given = sorted(names.intersection(row))
        if len(given) > 1:
            raise PermanentError("invalid_data", f"{given[0]} and {given[1]} name the same column.", number)
        values.append(row[given[0]] if given else None)
    return values

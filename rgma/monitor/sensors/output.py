"""What a site's sensor prints: CSV with a header, a JSON object or array, or JSON Lines."""

import codecs
import csv
import json
import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rgma.bulk.decode import decode
from rgma.bulk.types import stored_rows
from rgma.model.errors import PermanentError
from rgma.model.formats import Format
from rgma.model.service import Row
from rgma.model.table import Table

_JSON = re.compile(rb"\s*[\[{]")
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|[-+]?inf(inity)?", re.IGNORECASE)
_LONGEST_EXACT = 15  # Digits that a DOUBLE always holds.


def rows_of(output: bytes, table: Table) -> list[Row]:
    """The host is the node's to give, so a column of that name is refused like any unknown one."""
    text, format = _normalised(output)
    if not text.strip():
        return []
    printed = replace(table, columns=tuple(column for column in table.columns if column.slot != table.host))
    return [
        {printed.readable[slot].name: value for slot, value in row.items()}
        for batch in decode(pa.BufferReader(text), format, printed)
        for row in stored_rows(batch)
    ]


def columns_of(output: bytes) -> dict[str, str]:
    """The names and types that a sensor with no definition gets."""
    text, format = _normalised(output)
    try:
        lines = [line for line in text.decode().splitlines(keepends=True) if line.strip()]
        if format is Format.JSONL:
            rows = [dict(json.loads(line)) for line in lines]
        else:
            delimiter = max(",;\t", key=lines[0].count) if lines else ","
            rows = list(csv.DictReader(lines, delimiter=delimiter, skipinitialspace=True))
    except (ValueError, TypeError, csv.Error) as error:
        raise PermanentError("invalid_data", f"it printed neither CSV nor JSON objects: {error}") from None
    if not rows:
        raise PermanentError("invalid_data", "it has yet to print a row, from which to make its table")
    names = dict.fromkeys(name for row in rows for name in row if name and name.strip())
    return {name.strip(): _type_of([row.get(name) for row in rows], format) for name in names}


def _normalised(output: bytes) -> tuple[bytes, Format]:
    output = output.removeprefix(codecs.BOM_UTF8)
    if not _JSON.match(output):
        return output, Format.CSV
    try:
        whole = json.loads(output)
    except ValueError:
        return output, Format.JSONL
    return "\n".join(map(json.dumps, whole if isinstance(whole, list) else [whole])).encode(), Format.JSONL


def _type_of(values: list[Any], format: Format) -> str:
    """A number that is whole now may not be next time."""
    given = [value for value in values if value not in (None, "")]
    if given and all(isinstance(value, bool) for value in given):
        return "BOOLEAN"
    texts = [str(value).strip() for value in given if format is Format.CSV or not isinstance(value, str)]
    if not texts or len(texts) < len(given) or not all(map(_NUMBER.fullmatch, texts)):
        return "TEXT"
    return "BIGINT" if any(text.isdecimal() and len(text) > _LONGEST_EXACT for text in texts) else "DOUBLE"

"""What a site's sensor prints: CSV with a header, a JSON object or array, or JSON Lines."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from rgma.bulk.decode import MAX_BATCH_BYTES, data_errors, decode
from rgma.bulk.from_csv import Sheet
from rgma.bulk.types import stored_rows
from rgma.files.survey import Survey
from rgma.model.errors import PermanentError
from rgma.model.formats import Format
from rgma.model.service import Row
from rgma.model.table import Table
from rgma.model.types import ColumnType

_JSON = re.compile(rb"\s*[\[{]")


def rows_of(output: bytes, table: Table) -> list[Row]:
    """The host is the node's to give, so a column of that name is refused like any unknown one."""
    if (format := _format_of(output)) is None:
        return []
    source = pa.BufferReader(output)
    printed = replace(table, columns=tuple(column for column in table.columns if column.slot != table.host))
    with data_errors(format):
        batches = (
            Sheet(source, MAX_BATCH_BYTES, printed, by_a_program=True).batches(printed)
            if format is Format.CSV
            else decode(source, format, printed)
        )
        return [
            {printed.readable[slot].name: value for slot, value in row.items()}
            for batch in batches
            for row in stored_rows(batch)
        ]


def columns_of(output: bytes) -> Mapping[str, ColumnType]:
    """The names and types that a sensor with no definition gets."""
    survey = Survey(of_a_sensor=True)
    if format := _format_of(output):
        survey.add(pa.BufferReader(output), format)
    if not (columns := survey.definition().columns):
        raise PermanentError("invalid_data", "it has yet to print a row, from which to make its table")
    return columns


def _format_of(output: bytes) -> Format | None:
    if not (text := output.removeprefix(codecs.BOM_UTF8)).strip():
        return None
    return Format.JSON if _JSON.match(text) else Format.CSV

"""Arrow, pandas and polars frames on their way into batches. No I/O."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from rgma.bulk.cells import texts
from rgma.bulk.coerce import coerce_array
from rgma.client.batch import BATCH_BYTES
from rgma.client.rows import INSERTED_AT, Checker, now
from rgma.client.values import python_rows
from rgma.client.wire import json_value
from rgma.model.errors import PermanentError
from rgma.model.predicate import columns_of

# A slice of a view would carry the text of the whole column.
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def tables_in(frame: Any) -> Iterator[pa.Table]:
    """The frame as one table or, if it is a reader, as one for each of its batches."""
    pandas = sys.modules.get("pandas")
    try:
        if isinstance(frame, pa.RecordBatchReader):
            yield from map(pa.table, frame)
        elif pandas and isinstance(frame, pandas.DataFrame):
            named = [name for name in frame.index.names if name is not None and name not in frame.columns]
            yield pa.Table.from_pandas(frame.reset_index(named) if named else frame, preserve_index=False)
        else:
            yield pa.table(frame)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))
        raise PermanentError("invalid_data", f"The frame cannot be read as Arrow: {cause}.") from None


def prepared(table: pa.Table, checker: Checker | None) -> pa.Table:
    """The table stamped and, if its description is known, checked and in the columns' own types."""
    if table.num_rows == 0:
        return table
    table = table.append_column(INSERTED_AT, pa.repeat(pa.scalar(now(), pa.timestamp("us")), table.num_rows))
    if checker:
        return _checked(table, checker)
    for column in table.columns:
        for value in column.drop_null()[:1].to_pylist():
            json_value(value)  # Refuses a type that no column can hold.
    return table.cast(pa.schema(f.with_type(_WITHOUT_VIEWS.get(f.type, f.type)) for f in table.schema))


def bodies(table: pa.Table) -> Iterator[tuple[bytes, int]]:
    """The table as IPC streams of about a batch's size, each with its number of rows."""
    step = max(1, table.num_rows * BATCH_BYTES // max(1, table.nbytes))
    for start in range(0, table.num_rows, step):
        part = table.slice(start, step)
        yield _body(part), part.num_rows


def whole_body(frame: Any) -> bytes | None:
    """The frame as one IPC stream. None if it has no rows."""
    tables = [table for table in tables_in(frame) if len(table)]
    return _body(pa.concat_tables(tables)) if tables else None


def checked_body(body: bytes, checker: Checker) -> bytes:
    """The same rows, for a body that was made without the table's description."""
    return _body(_checked(pa.ipc.open_stream(body).read_all(), checker))


def rows_in(body: bytes) -> list[dict[str, Any]]:
    reader = pa.ipc.open_stream(body)
    names = reader.schema.names
    return [dict(zip(names, row, strict=True)) for batch in reader for row in _rows(batch)]


def _rows(batch: pa.RecordBatch) -> list[tuple[Any, ...]]:
    with suppress(PermanentError):
        return python_rows(batch)
    # As text, a time beyond Python's years spoils only its own row.
    for index, field in enumerate(batch.schema):
        if pa.types.is_temporal(field.type):
            batch = batch.set_column(index, field.name, texts(batch[index], field))
    return python_rows(batch)


def _body(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def _checked(table: pa.Table, checker: Checker) -> pa.Table:
    """`table` ends with the moment of its insertion, which is its timestamp unless it has another."""
    names = table.column_names[:-1]
    if not checker.is_stamp_among(names):
        names.append(checker.table.stamp.name)
    columns = checker.table.writable(names)
    table = pa.table({column.name: coerce_array(table[i], column) for i, column in enumerate(columns)})
    _check_predicate(table, checker)
    return table


def _check_predicate(table: pa.Table, checker: Checker) -> None:
    """Test each distinct set of the values that the predicate reads, at the first row that has it."""
    columns = [column for column in columns_of(checker.predicate) if column.name in table.column_names]
    if not columns:
        checker.check_predicate({})
        return
    slots = [column.slot for column in columns]
    values = table.select([column.name for column in columns]).rename_columns(slots)
    firsts = (
        values.append_column("row", pa.arange(0, len(values))).group_by(slots).aggregate([("row", "min")])
    )
    for batch in firsts.select(["row_min", *slots]).sort_by("row_min").to_batches():
        for row, *found in python_rows(batch):
            checker.check_predicate({c.slot: c.coerce(v) for c, v in zip(columns, found, strict=True)}, row)

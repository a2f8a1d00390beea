"""A result's Arrow as Python values and as pandas: exact, or else an error that names the column."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from rgma.bulk.plain import Reader, as_text, reader
from rgma.bulk.types import NANOSECONDS, per_schema, sql_type
from rgma.model.errors import PermanentError
from rgma.model.values import MICROSECOND_RANGE

if TYPE_CHECKING:
    import pandas as pd

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)

_DAY = 86_400 * 10**9  # In nanoseconds.
_UNLIKE_THEIR_ARROW = frozenset({"HUGEINT", "UHUGEINT", "BIGNUM", "BIT"})


def python_rows(batch: pa.RecordBatch) -> list[tuple[Any, ...]]:
    columns = [read(column) for read, column in zip(_readers(batch.schema), batch.columns, strict=True)]
    return list(zip(*columns, strict=True))


def data_frame(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    exact = {}
    for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if pa.types.is_integer(field.type) and column.null_count:  # By default, these become floats.
            nullable = pd.api.types.pandas_dtype(str(field.type).replace("u", "U").replace("i", "I"))
            exact[index] = column.to_pandas(types_mapper={field.type: nullable}.get)
        elif pa.types.is_nested(field.type) or sql_type(field) in _UNLIKE_THEIR_ARROW:
            read = _readers(table.schema)[index]
            exact[index] = pd.Series([v for chunk in column.chunks for v in read(chunk)], dtype=object)
        elif _is_time(field.type):
            for chunk in column.chunks:
                _check_times(field.name, chunk)
    columns = [pa.repeat(False, len(table)) if i in exact else c for i, c in enumerate(table.columns)]
    frame = pa.table(columns, table.column_names).to_pandas()
    for index, series in exact.items():
        frame.isetitem(index, series)
    return frame


def exact_arrow(rows: Rows) -> Rows:
    """The same rows. UHUGEINT travels as a signed decimal, so its upper half would pass for negative."""
    for field, column in zip(rows.schema, rows.columns, strict=True):
        if "UHUGEINT" in sql_type(field):
            for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
                reader(field, partial(_unsigned, field.name))(chunk)
    return rows


@per_schema
def _readers(schema: pa.Schema) -> list[Reader]:
    return [reader(field, partial(_scalars, field.name), list) for field in schema]


def _scalars(column: str, field: pa.Field) -> Reader:
    if sql_type(field) in ("UHUGEINT", "BIGNUM", "BIT"):
        return reader(field)
    if sql_type(field) == "HUGEINT":  # Such as a sum of integers.
        return lambda array: [None if value is None else int(value) for value in array.to_pylist()]
    return partial(_times, column) if _is_time(field.type) else lambda array: array.to_pylist()


def _is_time(arrow: pa.DataType) -> bool:
    return isinstance(arrow, pa.TimestampType | pa.Time64Type) or arrow == pa.date32()


def _times(column: str, array: pa.Array) -> list[Any]:
    _check_times(column, array)
    if array.type == pa.timestamp("ns"):  # `datetime` stops at microseconds.
        instants = array.to_numpy(zero_copy_only=False)
        return [None if null else t for t, null in zip(instants, array.is_null().to_pylist(), strict=True)]
    is_plain = array.type in (pa.timestamp("us"), pa.date32())  # NumPy makes these many times faster.
    values: list[Any] = array.to_numpy(zero_copy_only=False).tolist() if is_plain else array.to_pylist()
    return values


def _check_times(column: str, array: pa.Array) -> None:
    if array.null_count == len(array):
        return
    arrow, array = array.type, array.drop_null() if array.null_count else array
    is_date = arrow == pa.date32()
    ticks = array.view(pa.int32() if is_date else pa.int64()).to_numpy()
    for row in int(ticks.argmin()), int(ticks.argmax()):
        tick = int(ticks[row])
        microseconds = tick * (_DAY if is_date else NANOSECONDS[arrow.unit]) // 1000
        held = range(_DAY // 1000) if pa.types.is_time(arrow) else MICROSECOND_RANGE
        if microseconds not in held or abs(tick) == 2**63 - 1:  # As DuckDB marks infinity.
            [value] = reader(pa.field(column, arrow))(array.slice(row, 1))
            raise _unfit(column, as_text(value), "Python's dates and times")


def _unsigned(column: str, field: pa.Field) -> Reader:
    def read(array: pa.Array) -> list[Any]:
        values = reader(field)(array)
        if sql_type(field) == "UHUGEINT" and (largest := max(filter(None, values), default=0)) >= 2**127:
            raise _unfit(column, largest, "Arrow's decimal128")
        return values

    return read


def _unfit(column: str, value: object, holder: str) -> PermanentError:
    return PermanentError(
        "invalid_value", f"Column {column} has {value}, which {holder} cannot hold. Cast it to VARCHAR."
    )

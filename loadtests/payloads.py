"""Rows as they are sent: Arrow streams and SQL text."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

_SQL_TYPES = {
    pa.string(): "TEXT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE PRECISION",
    pa.timestamp("us"): "TIMESTAMP",
}
_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


def arrow_pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[memoryview]:
    """One Arrow IPC stream, never all in memory."""
    for number, batch in enumerate(batches):
        if number == 0:
            yield memoryview(batch.schema.serialize())
        yield memoryview(batch.serialize())
    yield memoryview(_END_OF_STREAM)


def arrow_stream(batch: pa.RecordBatch) -> bytes:
    return b"".join(arrow_pieces([batch]))


def sql_columns(schema: pa.Schema, keyed: bool) -> str:
    return ", ".join(
        f"{field.name} {_SQL_TYPES[field.type]}{' PRIMARY KEY' if keyed and field.name == 'host' else ''}"
        for field in schema
    )


def sql_tuples(rows: pa.Table | pa.RecordBatch) -> list[str]:
    """Each row as VALUES lists it. Generated text holds no quotes, so nothing needs escaping."""
    cells = pc.binary_join_element_wise(*map(_literals, rows.columns), ", ")
    return [f"({row})" for row in cells.to_pylist()]


def _literals(column: pa.Array) -> pa.Array:
    quote = "" if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) else "'"
    return pc.binary_join_element_wise(quote, column.cast(pa.string()), quote, "").fill_null("NULL")

"""Rows as an Arrow stream or a Parquet file, handed over as they are written."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from rgma.bulk.cells import TEXT, texts
from rgma.bulk.types import distinct_names

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20


class _Sink:
    """As much of a file as pyarrow's writers need."""

    closed = False

    def __init__(self) -> None:
        self._written: list[bytes | pa.Buffer] = []
        self.write = self._written.append

    def drain(self) -> bytes:
        data = b"".join(self._written)
        self._written.clear()
        return data


class ArrowEncoder:
    def __init__(self, schema: pa.Schema) -> None:
        self._sink = _Sink()
        self._writer = pa.ipc.new_stream(pa.PythonFile(self._sink, "w"), schema)

    def write(self, batch: pa.RecordBatch, metadata: Mapping[str, str | bytes] | None = None) -> bytes:
        self._writer.write_batch(batch, metadata)
        return self._sink.drain()

    def finish(self) -> bytes:
        self._writer.close()
        return self._sink.drain()


def arrow_stream(batch: pa.RecordBatch) -> bytes:
    """A whole stream of one batch, copied once."""
    sink = _Sink()
    with pa.ipc.new_stream(pa.PythonFile(sink, "w"), batch.schema) as writer:
        writer.write_batch(batch)
    return sink.drain()


class ParquetEncoder:
    """Gathers batches into row groups. A column of a type that Parquet lacks goes as text."""

    def __init__(self, schema: pa.Schema) -> None:
        self._fields = list(schema)
        self._schema = pa.schema(
            field.with_name(name) if _is_storable(field.type) else pa.field(name, TEXT)
            for field, name in zip(schema, distinct_names(schema), strict=True)
        )
        self._sink = _Sink()
        self._writer = pq.ParquetWriter(pa.PythonFile(self._sink, "w"), self._schema, compression="zstd")
        self._group: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def write(self, batch: pa.RecordBatch) -> bytes:
        arrays = [
            array if field.type == stored else texts(array, field)
            for array, field, stored in zip(batch.columns, self._fields, self._schema.types, strict=True)
        ]
        self._group.append(pa.RecordBatch.from_arrays(arrays, schema=self._schema))
        self._rows += batch.num_rows
        self._bytes += batch.get_total_buffer_size()
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self._flush()
        return self._sink.drain()

    def finish(self) -> bytes:
        self._flush()
        self._writer.close()
        return self._sink.drain()

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_batches(self._group))
        self._group = []
        self._rows = self._bytes = 0


def _is_storable(arrow: pa.DataType) -> bool:
    if (
        isinstance(arrow, pa.OpaqueType | pa.UnionType)
        or pa.types.is_interval(arrow)
        or arrow == pa.struct([])
    ):
        return False
    return all(_is_storable(arrow.field(i).type) for i in range(arrow.num_fields))

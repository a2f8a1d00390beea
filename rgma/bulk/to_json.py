"""Rows as JSON arrays or objects: through Python values when they are few, else by Arrow's kernels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from rgma.bulk.buffers import contents, offsets
from rgma.bulk.cells import TEXT, Escapes, Part, enclosed, is_numeric, join, texts
from rgma.bulk.plain import reader, to_json
from rgma.bulk.types import STRINGS, describe, distinct_names, per_schema

_FEW_ROWS = 400
_ESCAPES = Escapes({c: to_json(c).decode()[1:-1] for c in ["\\", '"', *map(chr, range(32))]})
_to_lines = msgspec.json.Encoder().encode_lines


class JsonRows:
    """Writes batches of one schema. It has no state, so threads may share it."""

    def __init__(self, schema: pa.Schema) -> None:
        self.columns = to_json(describe(schema))
        self._fields = list(schema)
        self._names = distinct_names(schema)
        self._readers = list(map(reader, schema))

    def arrays(self, batch: pa.RecordBatch) -> memoryview:
        """The rows with commas between them."""
        if batch.num_rows <= _FEW_ROWS:
            return memoryview(to_json(self._values(batch)))[1:-1]
        return contents(self._arrays(batch))[:-1]

    def cut(self, batch: pa.RecordBatch, bounds: Sequence[int]) -> list[memoryview]:
        """The same, for the rows between each two bounds."""
        if batch.num_rows <= _FEW_ROWS:
            values = self._values(batch)
            return [memoryview(to_json(values[start:stop]))[1:-1] for start, stop in pairwise(bounds)]
        rows = self._arrays(batch)
        text, places = contents(rows), offsets(rows).take(bounds).tolist()
        return [text[start : max(start, stop - 1)] for start, stop in pairwise(places)]

    def objects(self, batch: pa.RecordBatch) -> bytes | memoryview:
        """The rows by column name, one to a line."""
        if batch.num_rows <= _FEW_ROWS:
            return _to_lines([dict(zip(self._names, row, strict=True)) for row in self._values(batch)])
        return contents(
            self._joined(batch, "{", [to_json(name).decode() + ":" for name in self._names], "}\n")
        )

    def _values(self, batch: pa.RecordBatch) -> list[tuple[Any, ...]]:
        return list(zip(*[read(batch.column(i)) for i, read in enumerate(self._readers)], strict=True))

    def _arrays(self, batch: pa.RecordBatch) -> pa.Array:
        return self._joined(batch, "[", [""] * len(self._fields), "],")

    def _joined(self, batch: pa.RecordBatch, opening: str, labels: list[str], closing: str) -> pa.Array:
        parts: list[Part] = []
        for array, field, label in zip(batch.columns, self._fields, labels, strict=True):
            parts += ["," if parts else opening, label, *_cell(array, field)]
        return join([*parts, closing])


json_rows = per_schema(JsonRows)


def _cell(array: pa.Array, field: pa.Field) -> list[Part]:
    arrow = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if arrow in STRINGS:
        return enclosed('"', _ESCAPES.apply(texts(array, field)), '"', "null")
    if pa.types.is_temporal(arrow):
        return enclosed('"', texts(array, field), '"', "null")
    if array.type == arrow and (is_numeric(arrow) or pa.types.is_boolean(arrow)):
        written = texts(array, field)
        if pa.types.is_floating(arrow) and (finite := pc.is_finite(array)).false_count:
            written = pc.if_else(finite, written, join(['"', written, '"']))
        return enclosed("", written, "", "null")
    return [pa.array(list(map(to_json, reader(field)(array))), pa.large_binary()).view(TEXT)]

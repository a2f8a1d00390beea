"""Stored rows in memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rgma.model.hidden import POSITION, TOMBSTONE
from rgma.store.slots import Types


@dataclass(frozen=True, slots=True)
class Chunk:
    """An immutable batch of rows, with its columns named by slot.

    A slot that is not in `batch` has one value for all rows: that in `constants`, else NULL. So
    hidden columns cost nothing per row, and adding a column rewrites nothing. The one exception is
    the position, whose constant is that of the first row, and counts up.
    """

    batch: pa.RecordBatch
    constants: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def nbytes(self) -> int:
        return int(self.batch.get_total_buffer_size())

    def varies(self, slot: str) -> bool:
        return bool(self.batch.schema.get_field_index(slot) >= 0)

    def has(self, slot: str) -> bool:
        """Whether any row may have a value in this slot."""
        return slot in self.constants or self.varies(slot)

    def column(self, slot: str, type: pa.DataType) -> pa.Array:
        if (index := self.batch.schema.get_field_index(slot)) >= 0:
            array = self.batch.column(index)
            return array if array.type == type else array.cast(type)
        if slot == POSITION.slot:
            return pa.array(self.positions())
        if slot in self.constants:
            return pa.repeat(pa.scalar(self.constants[slot], type), len(self))
        return pa.nulls(len(self), type)

    def positions(self) -> np.ndarray:
        if self.varies(POSITION.slot):
            return np.asarray(self.batch.column(POSITION.slot))
        first = self.constants[POSITION.slot]
        return np.arange(first, first + len(self))

    def project(self, types: Types) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([self.column(*item) for item in types.items()], list(types))

    def only(self, slots: Iterable[str]) -> "Chunk":
        """Without the other varying columns, which would be copied for nothing."""
        return Chunk(self.batch.select([slot for slot in slots if self.varies(slot)]), self.constants)

    def slice(self, start: int, length: int | None = None) -> "Chunk":
        constants = self.constants
        if POSITION.slot in constants:
            constants = {**constants, POSITION.slot: constants[POSITION.slot] + start}
        return Chunk(self.batch.slice(start, length), constants)

    def take(self, rows: np.ndarray) -> "Chunk":
        batch = self.batch.take(rows) if self.batch.num_columns else no_columns(len(rows))
        constants = dict(self.constants)
        if (first := constants.pop(POSITION.slot, None)) is not None:
            batch = batch.append_column(POSITION.slot, pa.array(np.add(rows, first, dtype=np.int64)))
        return Chunk(batch, constants)

    def without_tombstones(self) -> "Chunk":
        if not self.has(TOMBSTONE.slot):
            return self
        return self.take(np.flatnonzero(self.column(TOMBSTONE.slot, pa.bool_()).is_null()))


def no_columns(rows: int) -> pa.RecordBatch:
    return pa.record_batch({"": pa.nulls(rows)}).select([])


EMPTY = Chunk(no_columns(0), {POSITION.slot: 0})


def concat(chunks: Sequence[Chunk], types: Types) -> Chunk:
    """One chunk of all the rows, with the slots in `types`. What they all share stays constant."""
    chunks = [chunk for chunk in chunks if len(chunk)]
    if len(chunks) <= 1:
        return chunks[0] if chunks else EMPTY
    varying = {name for chunk in chunks for name in chunk.batch.schema.names}
    constants, columns = {}, {}
    for slot, type in types.items():
        values = [chunk.constants.get(slot) for chunk in chunks]
        if slot in varying or not _is_constant(slot, values, chunks):
            columns[slot] = pa.concat_arrays([chunk.column(slot, type) for chunk in chunks])
        elif values[0] is not None:
            constants[slot] = values[0]
    return Chunk(pa.record_batch(columns) if columns else no_columns(sum(map(len, chunks))), constants)


def _is_constant(slot: str, values: list[Any], chunks: Sequence[Chunk]) -> bool:
    if slot == POSITION.slot:
        return all(values[i] + len(chunks[i]) == values[i + 1] for i in range(len(chunks) - 1))
    return values.count(values[0]) == len(values)

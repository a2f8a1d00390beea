"""A log is a sequence of parts in position order: segments, and recent rows that are in the journal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rgma.model.table import Table
from rgma.store.chunk import Chunk, concat, no_columns
from rgma.store.hidden import POSITION, Types, stored_types
from rgma.store.positions import PositionSet
from rgma.store.segment import Extent, Role, Segment
from rgma.store.versions import key_order, stamps
from rgma.store.writer import ROW_GROUP, write_segment


@dataclass(frozen=True, slots=True)
class Tail:
    """Rows in memory, in position order."""

    chunk: Chunk
    extent: Extent
    commits: int = 1  # Journal records that a restart would read for them.

    def __len__(self) -> int:
        return len(self.chunk)

    @property
    def nbytes(self) -> int:
        return self.chunk.nbytes

    def has(self, slot: str) -> bool:
        return self.chunk.has(slot)

    def chunks(self, slots: Iterable[str], *, encoded: bool = False) -> Iterator[Chunk]:
        yield self.chunk.only(slots)


Part = Segment | Tail


def extent_of(parts: Sequence[Part]) -> Extent:
    first, last = parts[0].extent, parts[-1].extent
    return Extent(first.first, last.end, first.first_arrival, last.last_arrival)


def rewrite(
    folder: Path, table: Table, role: Role, parts: Sequence[Part], erased: PositionSet | None = None
) -> Segment | None:
    """The parts as one compressed segment, or None if no row is left.

    A keyed table's rows are sorted by key and time; an unkeyed table's stay in the order of the log.
    """
    rows = _load(parts, stored_types(table))
    order = None
    if table.key:
        order = key_order([rows.batch.column(slot) for slot in table.key], stamps(rows, table))
    if erased is not None:
        kept = ~erased.contains(rows.positions())
        order = np.flatnonzero(kept) if order is None else order[kept[order]]
    count = len(rows if order is None else order)
    if not count:
        return None
    groups = (
        rows.slice(start, ROW_GROUP) if order is None else rows.take(order[start : start + ROW_GROUP])
        for start in range(0, count, ROW_GROUP)
    )
    nbytes = sum(part.nbytes for part in parts) * count // len(rows)
    return write_segment(folder, table, role, map(_with_own_dictionaries, groups), extent_of(parts), nbytes)


def _load(parts: Sequence[Part], types: Types) -> Chunk:
    """All the rows, read a column at a time so that no more than one is held twice."""
    batch, constants = no_columns(sum(map(len, parts))), {}
    for slot, type in types.items():
        if any(part.has(slot) for part in parts):
            type = pa.dictionary(pa.int32(), type) if pa.types.is_string(type) else type
            chunks = [chunk for part in parts for chunk in part.chunks([slot], encoded=True)]
            column = concat(chunks, {slot: type})
            if column.varies(slot):
                batch = batch.append_column(slot, column.column(slot, type))
            else:
                constants[slot] = column.constants[slot]
    if not batch.num_columns:  # Parquet needs one.
        batch = batch.append_column(POSITION.slot, Chunk(batch, constants).column(POSITION.slot, pa.int64()))
        del constants[POSITION.slot]
    return Chunk(batch, constants)


def _with_own_dictionaries(chunk: Chunk) -> Chunk:
    """Each row group stores its whole dictionary, so keep only the entries that it uses."""
    columns = chunk.batch.columns
    for index, column in enumerate(columns):
        if pa.types.is_dictionary(column.type):
            used = column.indices.dictionary_encode()
            columns[index] = pa.DictionaryArray.from_arrays(
                used.indices, column.dictionary.take(used.dictionary), safe=False
            )
    return Chunk(pa.RecordBatch.from_arrays(columns, schema=chunk.batch.schema), chunk.constants)

"""Keeping small inputs from taking large amounts of memory.

Dictionaries, runs, views and NULLs let a few bytes stand for many. So a batch is measured while it
is still packed, and is unpacked a slice at a time.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rgma.bulk.buffers import Integers, offsets, views
from rgma.bulk.coerce import check_type, coerce_array, coerce_encoded
from rgma.bulk.types import BINARIES, STRINGS, VIEWS
from rgma.model.errors import PermanentError
from rgma.model.table import Column, Table

CELL_BYTES = 8  # What a value is taken to cost, besides its text.
_SLICE_BYTES = 32 << 20
_MOST_EXPANSION = 1000
_SHORT_TEXT = 32


class Budget:
    """What one source may unpack to: `limit` at a time, and in all a multiple of its own size."""

    def __init__(self, source_bytes: int, limit: int) -> None:
        self.limit = limit
        self.slice_bytes = min(limit, _SLICE_BYTES)
        self._left = limit + _MOST_EXPANSION * source_bytes

    def hold(self, size: int, what: str) -> None:
        """Check something that must be in memory whole."""
        if size > self.limit:
            raise PermanentError(
                "too_large",
                f"{what} would unpack to {size:,} bytes, and the limit is {self.limit:,}. "
                "Write it in smaller parts.",
            )

    def expect(self, size: int) -> None:
        if size > self._left:
            raise PermanentError(
                "too_large",
                f"The data would unpack to over {_MOST_EXPANSION:,} times its size. "
                f"Send it in parts that unpack to {self.limit:,} bytes at most.",
            )

    def spend(self, size: int) -> None:
        self.expect(size)
        self._left -= size


def columns_for(schema: pa.Schema, table: Table) -> tuple[Column, ...]:
    if not len(schema):
        raise PermanentError("invalid_data", "The data has no columns.")
    columns = table.writable(schema.names)
    for arrow, column in zip(schema.types, columns, strict=True):
        check_type(arrow, column)
    return columns


def unpack(
    batch: pa.RecordBatch, columns: Sequence[Column], budget: Budget, *, encoded: bool = False
) -> Iterator[pa.RecordBatch]:
    """An untrusted batch as coerced slices."""
    batch.validate()  # That the buffers are as long as they claim, which makes them safe to measure.
    row_bytes = CELL_BYTES * len(columns)
    budget.expect(batch.num_rows * row_bytes)
    step = max(1, budget.slice_bytes // row_bytes)
    for start in range(0, batch.num_rows, step):
        part = batch if batch.num_rows <= step else batch.slice(start, step)
        budget.spend(size := _size(part))
        for piece in _halves(part, size, budget):
            arrays = list(map(coerce_encoded if encoded else coerce_array, piece.columns, columns))
            yield pa.RecordBatch.from_arrays(arrays, [column.slot for column in columns])


def _halves(batch: pa.RecordBatch, size: int, budget: Budget) -> Iterator[pa.RecordBatch]:
    if size <= budget.slice_bytes or batch.num_rows == 1:
        budget.hold(size, "One row")
        yield batch
    else:
        middle = batch.num_rows // 2
        for half in batch[:middle], batch[middle:]:
            yield from _halves(half, _size(half), budget)


def plain_size(batch: pa.RecordBatch) -> int:
    """About the bytes of a valid batch, once its dictionaries are unpacked."""
    if not any(map(pa.types.is_dictionary, batch.schema.types)):
        return int(batch.nbytes)
    return sum(_plain_size(array) for array in batch.columns)


def _plain_size(array: pa.Array) -> int:
    if not isinstance(array, pa.DictionaryArray):
        return int(array.nbytes)
    sizes = lengths(array.dictionary)
    if len(sizes) and sizes.max() <= _SHORT_TEXT:  # It cannot be far out, so spare the look at each row.
        return len(array) * (4 + int(sizes.mean()))
    return 4 * len(array) + _text_bytes(array)


def _size(batch: pa.RecordBatch) -> int:
    return sum(CELL_BYTES * len(array) + max(0, _text_bytes(array)) for array in batch.columns)


def _text_bytes(array: pa.Array) -> int:
    """The bytes of all the values once unpacked. Bad indices count for anything: validation follows."""
    arrow = array.type
    if isinstance(arrow, pa.BaseExtensionType):
        return _text_bytes(array.storage)
    if isinstance(arrow, pa.DictionaryType):
        sizes = lengths(array.dictionary)
        if not sizes.any():
            return 0
        indices = array.indices.drop_null().to_numpy().astype(np.int64)
        return int(sizes.take(indices, mode="clip").sum())
    if isinstance(arrow, pa.RunEndEncodedType):
        ends = array.run_ends.to_numpy().astype(np.int64).clip(array.offset, array.offset + len(array))
        return int(np.diff(ends, prepend=array.offset) @ lengths(array.values[: len(ends)]))
    if arrow in VIEWS or pa.types.is_fixed_size_binary(arrow):
        return int(lengths(array).sum())
    if arrow in STRINGS or arrow in BINARIES:
        bounds = offsets(array)
        return int(bounds[-1]) - int(bounds[0])
    return 0


def lengths(array: pa.Array) -> Integers:
    """The bytes of each value, if they are text or bytes."""
    if len(array) and array.type in VIEWS:
        return views(array)[:, 0].astype(np.int64)
    if array.type in STRINGS or array.type in BINARIES:
        return np.diff(offsets(array)).astype(np.int64)
    if pa.types.is_null(array.type):
        return np.zeros(min(len(array), 1), np.int64)  # It may claim any length.
    return np.full(len(array), array.type.byte_width if pa.types.is_fixed_size_binary(array.type) else 0)

"""Reads a log in position order, for those who follow it."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from rgma.model.hidden import POSITION
from rgma.store.chunk import Chunk
from rgma.store.parts import Part, Tail
from rgma.store.segment import Segment
from rgma.store.slots import Types

WINDOW_BYTES = 64 << 20
_KEEP_SECONDS = 10


class WindowCache:
    """Keeps the stretches of segments that were lately written or read.

    A merged segment is sorted by key, so finding a stretch of positions in it means reading all of
    it. A follower holds only a cursor, and comes back here for each few rows.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._windows: OrderedDict[tuple[str, int], tuple[pa.RecordBatch, float]] = OrderedDict()
        self._lock = threading.Lock()
        self._loading = threading.Lock()  # One at a time bounds memory, and spares a second reader the work.

    def read(self, part: Part, position: int, types: Types) -> tuple[Chunk, int]:
        """Some rows of the part from `position` on, and the position after them."""
        position = max(position, part.extent.first)
        if isinstance(part, Tail):
            return part.chunk.slice(position - part.extent.first), part.extent.end
        first, end = _window(part, position)
        key = (part.entry.file, first - part.extent.first)
        if (batch := self._get(key)) is None:
            with self._loading:
                if (batch := self._get(key)) is None:
                    batch = self._put(key, _load(part, first, end, types))
        if POSITION.slot in part.entry.constants:
            chunk = Chunk(batch, {**part.entry.constants, POSITION.slot: first})
            return chunk.slice(position - first), end
        chunk = Chunk(batch, part.entry.constants)
        return chunk.slice(int(np.searchsorted(chunk.positions(), position)) if len(chunk) else 0), end

    def stretch(
        self, parts: Sequence[Part], types: Types, position: int, end: int, room: int
    ) -> tuple[list[Chunk], int]:
        """About `room` bytes of the rows from `position` to `end`, and the position after them."""
        chunks: list[Chunk] = []
        for part in parts:
            row_bytes = part.nbytes // len(part) + 1
            while position < min(part.extent.end, end):
                if room <= 0:
                    return chunks, position
                chunk, position = self.read(part, position, types)
                most_rows = room // row_bytes + 1
                if position > end or len(chunk) > most_rows:
                    positions = chunk.slice(0, most_rows + 1).positions()
                    rows = min(most_rows, int(positions.searchsorted(end)))
                    position = min(end, int(positions[rows]) if rows < len(positions) else position)
                    chunk = chunk.slice(0, rows)
                room -= len(chunk) * row_bytes
                chunks.append(chunk)
        return chunks, end

    def chunks(self, segment: Segment, types: Types) -> Iterable[Chunk]:
        """All rows of a segment, in any order."""
        batch = self._get((segment.entry.file, 0))
        if batch is None or len(batch) < len(segment):
            return segment.chunks(types)
        return [Chunk(batch, segment.entry.constants)]

    def remember(self, segment: Segment, batch: pa.RecordBatch) -> None:
        """Keep the rows that a segment was just written from."""
        if segment.nbytes <= WINDOW_BYTES:
            self._put((segment.entry.file, 0), batch)

    def forget_unused(self, seconds: float = _KEEP_SECONDS) -> None:
        with self._lock:
            oldest = time.monotonic() - seconds
            self._windows = OrderedDict(item for item in self._windows.items() if item[1][1] > oldest)

    def _get(self, key: tuple[str, int]) -> pa.RecordBatch | None:
        with self._lock:
            if found := self._windows.pop(key, None):
                self._windows[key] = found[0], time.monotonic()
            return found[0] if found else None

    def _put(self, key: tuple[str, int], batch: pa.RecordBatch) -> pa.RecordBatch:
        with self._lock:
            self._windows[key] = batch, time.monotonic()
            size = sum(kept.get_total_buffer_size() for kept, _ in self._windows.values())
            while size > self._capacity and len(self._windows) > 1:
                size -= self._windows.popitem(last=False)[1][0].get_total_buffer_size()
        return batch


def _window(segment: Segment, position: int) -> tuple[int, int]:
    extent = segment.extent
    windows = max(1, -(-segment.nbytes // WINDOW_BYTES))
    length = -(-(extent.end - extent.first) // windows)
    first = position - (position - extent.first) % length
    return first, min(first + length, extent.end)


def _load(segment: Segment, first: int, end: int, types: Types) -> pa.RecordBatch:
    """The rows from `first` to `end` in position order, with the columns that the file has."""
    pieces: list[pa.RecordBatch] = []
    for chunk in segment.chunks(types):
        positions = chunk.positions()
        inside = np.flatnonzero((first <= positions) & (positions < end))
        if len(inside) or not pieces:
            pieces.append(chunk.batch if len(inside) == len(chunk) else chunk.batch.take(inside))
    batch = pa.concat_batches(pieces)
    del pieces
    return batch.sort_by(POSITION.slot) if POSITION.slot in segment.entry.columns else batch

"""Answers a simple query from the latest view in memory."""

import asyncio

import numpy as np
import pyarrow as pa

from rgma.language.mask import mask
from rgma.mediator.simple import Projection, pinned_key
from rgma.model.predicate import ALWAYS, Predicate
from rgma.model.table import Table
from rgma.store.chunk import Chunk
from rgma.store.hidden import TOMBSTONE
from rgma.store.store import Store
from rgma.store.versions import unexpired

_ROWS_ON_THE_LOOP = 16_384


async def read_latest(
    store: Store, table: Table, projection: Projection, predicate: Predicate
) -> pa.RecordBatch | None:
    """None if the view has spilled to disk."""
    view = store[table].latest
    assert view
    if pinned := pinned_key(predicate, table):
        key, asks_more = pinned
        rows = view.find_now(key)
        if rows is None and (rows := await view.find(key)) is None:
            return None
        predicate = predicate if asks_more else ALWAYS
    else:
        state = await view.current()
        if state.spilled:
            return None
        rows = state.rows
    if predicate is ALWAYS and table.latest is None and not rows.has(TOMBSTONE.slot):
        return project(rows, projection)
    if len(rows) <= _ROWS_ON_THE_LOOP:
        return _select(rows, table, projection, predicate, store.clock.now())
    return await asyncio.to_thread(_select, rows, table, projection, predicate, store.clock.now())


def _select(
    rows: Chunk, table: Table, projection: Projection, predicate: Predicate, now: int
) -> pa.RecordBatch:
    if predicate is not ALWAYS:
        rows = rows.take(np.flatnonzero(mask(predicate, rows.column, len(rows))))
    return project(unexpired(rows.without_tombstones(), table, now), projection)


def project(rows: Chunk, projection: Projection) -> pa.RecordBatch:
    schema = projection.schema
    return pa.RecordBatch.from_arrays(list(map(rows.column, projection.slots, schema.types)), schema=schema)

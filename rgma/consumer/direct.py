"""Answers a simple query from the latest view in memory, or from a sensor."""

import asyncio
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rgma.language.literals import Parameter
from rgma.language.mask import mask
from rgma.mediator.simple import Projection, SimpleSelect, pinned_key
from rgma.model.errors import RgmaError
from rgma.model.hidden import TOMBSTONE
from rgma.model.predicate import ALWAYS, And, Compare, Predicate, matches
from rgma.producer.sensors import Sensors, array_of
from rgma.store.chunk import Chunk
from rgma.store.latest import State
from rgma.store.store import Store
from rgma.store.versions import unexpired

_ROWS_ON_THE_LOOP = 16_384
_MOST_PROJECTIONS = 16


class DirectRead:
    def __init__(self, store: Store, select: SimpleSelect, allowed: Predicate) -> None:
        view = store[select.table].latest
        assert select.projection and view
        self._select = select
        self._projection = select.projection
        self._allowed = allowed
        self._view = view
        self._clock = store.clock

    def look_up(self, parameters: Sequence[Parameter]) -> pa.RecordBatch | None:
        """The answer to a plain look-up of one key, if it is to hand. Never waits."""
        if self._view.log.has_stores:
            return None
        if (key := self._select.key(parameters)) is None or (found := self._view.find_now(key)) is None:
            return None
        rows, number = found
        if rows is self._view.state.rows and self._is_all_live(rows):
            batch, places = self._projected(self._view.state)
            return batch.slice(number if places is None else places[number], 1)
        return self._selected(rows.slice(number, 1), ALWAYS)

    async def read(self, parameters: Sequence[Parameter]) -> pa.RecordBatch | None:
        """None if it takes DuckDB: the condition is not simple, or the view has spilled or has stores."""
        if self._view.log.has_stores or (predicate := self._select.predicate(parameters)) is None:
            return None
        if key := pinned_key(predicate, self._select.table):
            found = self._view.find_now(key) or await self._view.find(key)
            return (
                None
                if self._view.log.has_stores
                else found and self._selected(found[0].slice(found[1], 1), predicate)
            )
        state = await self._view.current()
        if state.spilled or self._view.log.has_stores:
            return None
        if predicate is ALWAYS and self._is_all_live(state.rows):
            return self._projected(state)[0]
        if len(state.rows) <= _ROWS_ON_THE_LOOP:
            return self._selected(state.rows, predicate)
        return await asyncio.to_thread(self._selected, state.rows, predicate)

    def _is_all_live(self, rows: Chunk) -> bool:
        return self._select.table.latest is None and not rows.has(TOMBSTONE.slot)

    def _projected(self, state: State) -> tuple[pa.RecordBatch, np.ndarray | None]:
        """The allowed rows and, unless that is all, each row's place among them, or else past them.

        They are kept with the state, and so freed with it.
        """
        if (kept := state.derived.get(self)) is None:
            if len(state.derived) >= _MOST_PROJECTIONS:
                state.derived.clear()
            rows, places = state.rows, None
            if self._allowed != ALWAYS:
                numbers = np.flatnonzero(mask(self._allowed, rows.column, len(rows)))
                places = np.full(len(rows) + 1, len(numbers))
                places[numbers], rows = np.arange(len(numbers)), rows.take(numbers)
            kept = state.derived[self] = project(rows, self._projection), places
        return kept

    def _selected(self, rows: Chunk, predicate: Predicate) -> pa.RecordBatch:
        if self._allowed != ALWAYS:
            predicate = And((predicate, self._allowed))
        if predicate is not ALWAYS:
            rows = rows.take(np.flatnonzero(mask(predicate, rows.column, len(rows))))
        return project(
            unexpired(rows.without_tombstones(), self._select.table, self._clock.now()), self._projection
        )


async def read_sensor(
    sensors: Sensors, select: SimpleSelect, allowed: Predicate, parameters: Sequence[Parameter]
) -> pa.RecordBatch | None:
    """None if it takes DuckDB, or if the sensor fails: the usual way then tells of the gap."""
    table, projection = select.table, select.projection
    assert projection and table.host
    host = select.key(parameters)
    wanted = Compare(table.by_slot[table.host], "=", host[0]) if host else select.predicate(parameters)
    if wanted is None:
        return None
    wanted = wanted if allowed == ALWAYS else And((wanted, allowed))
    try:
        rows = [row for row in await sensors.rows(table, wanted) if matches(wanted, row)]
    except RgmaError:
        return None
    arrays = [array_of(rows, column) for column in projection.columns]
    return pa.RecordBatch.from_arrays(arrays, schema=projection.schema)


def project(rows: Chunk, projection: Projection) -> pa.RecordBatch:
    schema = projection.schema
    return pa.RecordBatch.from_arrays(list(map(rows.column, projection.slots, schema.types)), schema=schema)

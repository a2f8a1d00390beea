"""This node's rows of the measured tables, which its services make when they are asked for."""

import asyncio
from collections.abc import Sequence

import pyarrow as pa

from rgma.bulk.types import arrow_type
from rgma.model.clock import Clock
from rgma.model.overlap import pinned_values, restricted_to
from rgma.model.predicate import Predicate, matches
from rgma.model.service import Measure, Row
from rgma.model.table import ORIGINAL_SERVER, Column, Table
from rgma.store.chunk import Chunk
from rgma.store.versions import as_stamp


class Sensors:
    def __init__(self, host: str, clock: Clock) -> None:
        self.measures: dict[str, Measure] = {}  # By the table's folded name.
        # Other nodes can ask as soon as this one has joined, which is before its services have started.
        self.ready = asyncio.Event()
        self._host = host
        self._clock = clock

    async def rows(self, table: Table, wanted: Predicate) -> list[Row]:
        """By slot. They include all that are wanted. Raises if the sensor fails."""
        assert table.host
        await self.ready.wait()
        measure = self.measures.get(table.name.folded)
        if not (measure and matches(restricted_to(wanted, [table.host]), {table.host: self._host})):
            return []
        pins = {
            table.by_slot[s].name: some for s, some in pinned_values(wanted).items() if s in table.by_slot
        }
        return self.as_stored(table, await measure(pins))

    async def chunk(self, table: Table, wanted: Predicate) -> Chunk:
        rows, columns = await self.rows(table, wanted), {*table.columns, table.stamp, ORIGINAL_SERVER}
        return Chunk(pa.record_batch({column.slot: array_of(rows, column) for column in columns}), {})

    def as_stored(self, table: Table, rows: Sequence[Row]) -> list[Row]:
        """A service's rows by slot, with this node's name and time where they give none."""
        own: Row = {table.stamp.slot: as_stamp(self._clock.now(), table), ORIGINAL_SERVER.slot: self._host}
        own |= {table.host: self._host} if table.host else {}
        slots = {column.name: column.slot for column in (*table.columns, table.stamp)}
        return [
            own | {slots[name]: value for name, value in row.items() if value is not None and name in slots}
            for row in rows
        ]


def array_of(rows: Sequence[Row], column: Column) -> pa.Array:
    return pa.array([row.get(column.slot) for row in rows], arrow_type(column.type))

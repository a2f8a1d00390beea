"""DELETE: retires keys from the latest view, or erases rows."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rgma.catalog.catalog import Catalog
from rgma.engine.call import Call
from rgma.engine.publishing import Publishing
from rgma.engine.reads import Reads
from rgma.language.literals import identifier
from rgma.language.statements import Delete
from rgma.mediator.plan import Mode, Plan
from rgma.mediator.planner import plan_row_by_row
from rgma.model.table import METADATA, Column, Table
from rgma.store.hidden import ORIGIN_POSITION, POSITION, TOMBSTONE
from rgma.store.journal import Reply
from rgma.store.positions import PositionSet
from rgma.store.staging import stage
from rgma.store.store import Store


@dataclass(frozen=True)
class Deleting:
    catalog: Catalog
    store: Store
    reads: Reads
    publishing: Publishing

    async def delete(self, call: Call, delete: Delete) -> Reply:
        table = self.catalog.schema.stored_table(delete.name)
        return await (self._retire if table.key and not delete.from_history else self._erase)(
            call, delete, table
        )

    async def _plan(self, delete: Delete, columns: Iterable[Column], mode: Mode) -> Plan:
        sql = f"SELECT {', '.join(identifier(column.name) for column in columns)} FROM {delete.query.sql}"
        plan, _ = await asyncio.to_thread(
            plan_row_by_row, sql, self.catalog.schema, mode, (*METADATA, POSITION)
        )
        return plan

    async def _retire(self, call: Call, delete: Delete, table: Table) -> Reply:
        columns = list(dict.fromkeys([*(table.by_slot[slot] for slot in table.key), table.stamp]))
        plan = await self._plan(delete, [*columns, POSITION], Mode.LATEST)
        async with self.reads.running(call, plan) as (rows, _):
            tombstones = _tombstones(rows.batches, columns)
            payloads = await rows.call(stage, self.store[table].log, table, tombstones, self.store.cache)
        reply = {"deleted": sum(map(len, payloads))}
        await self.publishing.append(call, table, payloads, reply)
        return reply

    async def _erase(self, call: Call, delete: Delete, table: Table) -> Reply:
        plan = await self._plan(delete, [POSITION], Mode.STORED)
        async with self.reads.running(call, plan) as (rows, _):
            doomed = await rows.call(_positions, rows.batches)
        reply = {"deleted": len(doomed)}
        receipt = self.store.recording(call.receipt(reply))
        await (
            self.store[table].erase(doomed, receipt)
            if reply["deleted"]
            else self.store.journal.commit(receipt)
        )
        return reply


def _tombstones(versions: Iterable[pa.RecordBatch], columns: list[Column]) -> Iterator[pa.RecordBatch]:
    slots = [*(column.slot for column in columns), ORIGIN_POSITION.slot, TOMBSTONE.slot]
    for batch in versions:
        yield pa.RecordBatch.from_arrays([*batch.columns, pa.repeat(True, len(batch))], slots)


def _positions(batches: Iterable[pa.RecordBatch]) -> PositionSet:
    positions = PositionSet()
    for batch in batches:
        positions.add(np.asarray(batch.column(0)))
    return positions

"""Replays the rows that only archives still have, in the order of their source's log."""

from dataclasses import dataclass, replace

import pyarrow as pa

from rgma.consumer.channel import Piece, Router
from rgma.consumer.federation import Federation
from rgma.consumer.gathering import Gathering
from rgma.consumer.terms import Terms
from rgma.language.literals import identifier, qualified
from rgma.mediator.plan import Mode
from rgma.model.hidden import ORIGIN_LOG, ORIGIN_POSITION, log_number
from rgma.model.table import Table
from rgma.store.chunk import Chunk
from rgma.store.store import Store

_POSITIONS_AT_A_TIME = 65_536


@dataclass(frozen=True)
class Recall:
    federation: Federation
    store: Store
    table: Table
    terms: Terms
    source: str  # The name of the node whose rows these are.

    async def read(self, router: Router, log: str, position: int, end: int) -> tuple[list[Piece], int]:
        """The next stretch below `end`, and the position after it."""
        table = self.store[self.table].log.table
        slots = list(dict.fromkeys([table.stamp.slot, *(column.slot for column in router.selection.columns)]))
        items = ", ".join(f"{identifier(table.readable[slot].name)} AS {slot}" for slot in slots)
        place = ORIGIN_POSITION.name
        stretch = f"{ORIGIN_LOG.name} = $1 AND {place} >= $2 AND {place} < $3"
        rows = f"FROM history({qualified(table.name)}) WHERE {stretch}"
        reached = min(end, position + _POSITIONS_AT_A_TIME)
        batches = await self._query(f"SELECT {items} {rows} ORDER BY {place}", log, position, reached)
        if chunks := [Chunk(batch, {}) for batch in batches if len(batch)]:
            return [piece for _, piece in router.route(chunks, float("inf"))], reached
        [first] = await self._query(f"SELECT min({place}) {rows}", log, reached, end)
        return [], first.column(0)[0].as_py() or end

    async def _query(self, sql: str, log: str, first: int, end: int) -> list[pa.RecordBatch]:
        terms = replace(
            self.terms, parameters=[log_number(log), first, end], producers=[self.source], partial=False
        )
        outcome = await Gathering(self.federation, terms, self.store.clock.now()).run(sql, Mode.HISTORY)
        assert outcome.snapshots is not None
        async with self.federation.queries.execution(patient=True) as execution:
            rows = await execution.call(execution.start, outcome.plan, terms.parameters, outcome.snapshots)
            return await execution.call(list, rows.batches)

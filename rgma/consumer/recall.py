"""Reads stretches of one node's log from wherever they still are, which may be only in archives."""

from dataclasses import dataclass, replace

import pyarrow as pa

from rgma.consumer.channel import Piece, Router
from rgma.consumer.federation import Federation
from rgma.consumer.gathering import Gathering
from rgma.consumer.terms import Terms
from rgma.language.literals import identifier, qualified
from rgma.mediator.placement import Stretch
from rgma.mediator.plan import Mode
from rgma.model.gaps import Gaps
from rgma.model.hidden import ORIGIN_POSITION
from rgma.model.spans import ENDLESS
from rgma.model.table import Table
from rgma.store.chunk import Chunk
from rgma.store.store import Store

_POSITIONS_AT_A_TIME = 65_536


class OutOfReachError(Exception):
    """A worker cannot ask an archive for the rows below this position, so its follower must."""

    def __init__(self, end: int) -> None:
        self.end = end


@dataclass(frozen=True)
class Recall:
    federation: Federation
    store: Store
    table: Table
    terms: Terms
    source: str  # The node that the rows were published to.

    async def read(self, router: Router, position: int, end: int) -> tuple[list[Piece], int]:
        """For a subscriber: the next rows below `end`, in order, and the position after them."""
        if self.federation.membership.me.is_worker:
            raise OutOfReachError(end)
        table = self.store[self.table].log.table
        slots = list(dict.fromkeys([table.stamp.slot, *(column.slot for column in router.selection.columns)]))
        items = ", ".join(f"{identifier(table.readable[slot].name)} AS {slot}" for slot in slots)
        place, rows = ORIGIN_POSITION.name, f"FROM history({qualified(table.name)})"
        reached = min(end, position + _POSITIONS_AT_A_TIME)
        batches = await self.query(f"SELECT {items} {rows} ORDER BY {place}", position, reached)
        if chunks := [Chunk(batch, {}) for batch in batches if len(batch)]:
            return [piece for _, piece in router.route(chunks, float("inf"))], reached
        [first] = await self.query(f"SELECT min({place}) {rows}", reached, end)
        return [], first.column(0)[0].as_py() or end

    async def query(self, sql: str, first: int, end: int) -> list[pa.RecordBatch]:
        """Run a query of the table's history on these positions alone."""
        outcome = await Gathering(self.federation, self._terms(first, end), self.store.clock.now()).run(
            sql, Mode.HISTORY
        )
        assert outcome.snapshots is not None
        async with self.federation.queries.execution(patient=True) as execution:
            rows = await execution.call(execution.start, outcome.plan, (), outcome.snapshots)
            return await execution.call(list, rows.batches)

    async def reach_without_source(self, sql: str, reason: str) -> tuple[int, Gaps]:
        """How far archives can answer such a query while the source is away, and what that leaves out."""
        gathering = Gathering(self.federation, self._terms(0, ENDLESS), self.store.clock.now(), dry=True)
        gathering.facts.absent[self.source] = reason
        [placement] = (await gathering.run(sql, Mode.HISTORY)).placements
        return placement.archived_end, placement.gaps

    def _terms(self, first: int, end: int) -> Terms:
        stretch = Stretch(self.source, first, end)
        return replace(self.terms, parameters=(), producers=None, stretch=stretch, partial=False, fresh=False)

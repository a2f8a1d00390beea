"""A snapshot of each source that a plan reads, and the SQL that scans it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rgma.language.literals import identifier, typed_literal
from rgma.mediator.plan import Mode, Plan, Source
from rgma.model.caller import Principal
from rgma.model.table import LRT, ORIGINAL_SERVER, TIMESTAMP, Column, Table
from rgma.producer.on_demand import Measure, measured
from rgma.store.chunk import Chunk
from rgma.store.hidden import ARRIVAL, TOMBSTONE
from rgma.store.parts import Part, Tail
from rgma.store.scan import Scans, has_tombstones
from rgma.store.segment import Extent, Segment
from rgma.store.store import Store
from rgma.store.versions import as_stamp


@dataclass(frozen=True)
class Snapshot:
    """Holding one keeps its files on disk."""

    source: Source
    parts: Sequence[Part]
    unique: int = 0  # How many of the parts belong to the latest view.

    def scan(self, scans: Scans, now: int, since: int | None) -> str:
        """The source's rows, with the names that the query knows them by."""
        table, mode, parts = self.source.table, self.source.mode, self.parts
        filters: dict[Column, str] = {}
        if mode is Mode.HISTORY and table.history is not None:
            cutoff = now - table.history
            parts = [part for part in parts if part.extent.last_arrival >= cutoff]
            if parts and parts[0].extent.first_arrival < cutoff:
                filters[ARRIVAL] = f">= {typed_literal(cutoff, ARRIVAL.type)}"
        if since is not None:
            parts = [
                part for part in parts if not isinstance(part, Segment) or part.entry.newest_stamp >= since
            ]
            filters[table.stamp] = f">= {typed_literal(as_stamp(since, table), table.stamp.type)}"
        if mode is Mode.LATEST and table.latest is not None:
            filters[table.stamp] = f"> {typed_literal(as_stamp(now - table.latest, table), table.stamp.type)}"
        if has_tombstones(parts):
            filters[TOMBSTONE] = "IS NULL"
        columns = list(dict.fromkeys([*stored_columns(self.source), *filters]))
        rows = (
            scans.newest(parts, self.unique, table, columns)
            if mode is Mode.LATEST
            else scans.rows(parts, columns)
        )
        named = (f"{_value(c, table)} AS {identifier(c.name)}" for c in (*table.columns, *self.source.hidden))
        where = " AND ".join(f"{column.slot} {test}" for column, test in filters.items())
        return f"SELECT {', '.join(named)} FROM ({rows}){where and f' WHERE {where}'}"


def stored_columns(source: Source) -> list[Column]:
    """What a source's columns are made from."""
    hidden = (source.table.stamp if column in (TIMESTAMP, LRT) else column for column in source.hidden)
    return list(dict.fromkeys([*source.table.columns, *hidden]))


def _value(column: Column, table: Table) -> str:
    if column is LRT:
        return (
            f"{table.stamp.slot} + to_microseconds({table.latest})"
            if table.latest
            else typed_literal(None, LRT.type)
        )
    return table.stamp.slot if column is TIMESTAMP else column.slot


class Sources:
    def __init__(self, store: Store, on_demand: Mapping[str, Measure], node: str) -> None:
        self._store = store
        self._on_demand = on_demand
        self._node = node

    async def snapshots(self, plan: Plan, principal: Principal) -> list[Snapshot]:
        """All of the plan's sources as they were at one moment."""
        for source in plan.sources:
            if source.mode in (Mode.LATEST, Mode.STORED) and (view := self._store[source.table].latest):
                await view.current()
        return [self._snapshot(source, principal, alone=len(plan.sources) == 1) for source in plan.sources]

    def _snapshot(self, source: Source, principal: Principal, *, alone: bool) -> Snapshot:
        if source.mode is Mode.ON_DEMAND:
            batch = measured(source.table, self._on_demand[source.table.id], principal)
            constants = {TIMESTAMP.slot: self._store.clock.now(), ORIGINAL_SERVER.slot: self._node}
            return of_chunks(source, [Chunk(batch, constants)])
        stored = self._store[source.table]
        if source.mode is Mode.HISTORY or stored.latest is None:
            return Snapshot(source, stored.log.parts.copy())
        state = stored.latest.state
        if source.mode is Mode.STORED:
            return Snapshot(source, [*state.parts, *stored.log.parts])
        # Rows may have come since the view caught up. That only matters beside another source.
        return Snapshot(
            source, [*state.parts, *([] if alone else stored.log.parts_from(state.end))], len(state.parts)
        )


def of_chunks(source: Source, chunks: Sequence[Chunk]) -> Snapshot:
    return Snapshot(source, [Tail(chunk, Extent()) for chunk in chunks])

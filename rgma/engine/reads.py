"""One-time queries."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from rgma.catalog.catalog import Catalog
from rgma.consumer.direct import DirectRead
from rgma.consumer.queries import Queries, Rows
from rgma.consumer.sources import Snapshot, Sources
from rgma.engine.activity import Activity, QueryRecord
from rgma.engine.call import Call
from rgma.language.literals import Parameter
from rgma.language.parser import parse
from rgma.language.statements import Explain, Select
from rgma.mediator.mediator import Mediator, Route
from rgma.mediator.plan import Plan
from rgma.model.errors import RgmaError
from rgma.store.segment import Segment
from rgma.store.store import Store

_MOST_SHAPES = 1024
_LONGEST_SHAPE = 16_384


@dataclass(frozen=True, slots=True)
class Query:
    """A query that runs while it is entered."""

    running: AbstractAsyncContextManager[tuple[Rows, QueryRecord]]


class Reads:
    def __init__(
        self, catalog: Catalog, store: Store, sources: Sources, queries: Queries, activity: Activity
    ) -> None:
        self._catalog = catalog
        self._store = store
        self._sources = sources
        self._queries = queries
        self._activity = activity
        self._mediator = Mediator(catalog.schema)
        self._shapes: dict[str, DirectRead | None] = {}

    def _current_mediator(self) -> Mediator:
        if self._mediator.schema is not self._catalog.schema:
            self._mediator, self._shapes = Mediator(self._catalog.schema), {}
        return self._mediator

    async def route(self, select: Select) -> Route:
        mediator = self._current_mediator()
        return mediator.known(select.sql) or await asyncio.to_thread(mediator.route, select.sql)

    async def by_shape(self, call: Call, shape: str, literals: Sequence[Parameter]) -> pa.RecordBatch | None:
        """Answer from the latest view without parsing, if a query of this shape has been planned."""
        self._current_mediator()
        shapes = self._shapes
        if shape not in shapes:
            if len(shapes) >= _MOST_SHAPES:
                shapes.clear()
            direct = None
            with suppress(RgmaError):  # The statement itself will give the better message.
                if isinstance(select := parse(shape), Select) and (
                    simple := (await self.route(select)).direct
                ):
                    direct = DirectRead(self._store, simple)
            shapes[shape] = direct
        if (direct := shapes[shape]) is None:
            return None
        rows = direct.look_up(literals)
        if rows is not None or (rows := await direct.read(literals)) is not None:
            self._activity.note(call.principal, call.sql, len(rows))
        return rows

    async def select(self, call: Call, select: Select) -> pa.RecordBatch | Query:
        route = await self.route(select)
        is_direct = route.direct and len(select.sql) <= _LONGEST_SHAPE
        rows = await self.by_shape(call, select.sql, call.parameters) if is_direct else None
        return Query(self.running(call, route.plan)) if rows is None else rows

    @asynccontextmanager
    async def running(self, call: Call, plan: Plan) -> AsyncIterator[tuple[Rows, QueryRecord]]:
        record = self._activity.begin(call.principal, call.sql)
        try:
            async with self._queries.execution(call.timeout) as execution:
                snapshots = await self._sources.snapshots(plan, call.principal)
                rows = await execution.call(execution.start, plan, call.parameters, snapshots)
                yield rows, record
        except BaseException as error:
            self._activity.finish(record, error)
            raise
        self._activity.finish(record, rows.count)

    async def explain(self, call: Call, explain: Explain) -> pa.RecordBatch:
        route = await self.route(explain.query)
        async with self._queries.execution(call.timeout) as execution:
            snapshots = await self._sources.snapshots(route.plan, call.principal)
            sql = await execution.call(execution.sql, route.plan, call.parameters, snapshots)
            operators = await execution.call(execution.session.explain, sql, explain.analyze)
        steps = [(f"{s.source.mode} {s.source.table.name}", _size(s)) for s in snapshots]
        is_direct = route.direct and route.direct.predicate(call.parameters) and not _files(snapshots[0])
        if is_direct and not explain.analyze:
            steps.append(("answer", "straight from the latest view"))
        else:
            steps.append(("DuckDB", operators))
        return pa.record_batch(
            {"step": [step for step, _ in steps], "detail": [detail for _, detail in steps]}
        )


def _files(snapshot: Snapshot) -> list[Segment]:
    return [part for part in snapshot.parts if isinstance(part, Segment)]


def _size(snapshot: Snapshot) -> str:
    files = _files(snapshot)
    on_disk = sum(map(len, files))
    return f"{on_disk:,} rows in {len(files)} segments, {sum(map(len, snapshot.parts)) - on_disk:,} in memory"

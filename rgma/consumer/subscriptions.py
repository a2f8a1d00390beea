"""Starts continuous queries, and keeps the list of those that are running."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

import pyarrow as pa

from rgma.bulk.streams import StreamEncoder, stream_encoder
from rgma.catalog.schema import Schema
from rgma.consumer.channel import Piece, Selection, split
from rgma.consumer.feed import Feed, Member, check_retained
from rgma.consumer.queries import Queries, shutting_down
from rgma.consumer.sources import of_chunks, stored_columns
from rgma.consumer.subscription import Subscription, cut_batches
from rgma.language.literals import Parameter
from rgma.mediator.plan import Mode, Plan, Source
from rgma.mediator.planner import plan_row_by_row
from rgma.mediator.simple import Projection, simple_select
from rgma.model.caller import Principal
from rgma.model.cursor import Cursor, Replay
from rgma.model.errors import PermanentError, TemporaryError
from rgma.model.formats import Format
from rgma.model.predicate import ALWAYS
from rgma.store.chunk import Chunk
from rgma.store.log import Log
from rgma.store.segment import Segment
from rgma.store.store import Store


class Subscriptions:
    def __init__(self, store: Store, queries: Queries, most: int) -> None:
        self.running: set[Subscription] = set()
        self._store = store
        self._queries = queries
        self._most = most
        self._feeds: dict[Log, Feed] = {}
        self._ids = count(1)

    def close(self) -> None:
        self._most = 0
        for subscription in self.running:
            subscription.end(shutting_down())

    @asynccontextmanager
    async def open(
        self,
        principal: Principal,
        sql: str,
        parameters: Sequence[Parameter],
        schema: Schema,
        format: Format,
        cursor: Cursor | None,
    ) -> AsyncIterator[Subscription]:
        plan, source = await asyncio.to_thread(plan_row_by_row, sql, schema, Mode.STREAM)
        table = source.table
        simple = await asyncio.to_thread(simple_select, sql, table, of_history=source.mode is Mode.HISTORY)
        predicate = simple and simple.predicate(parameters)
        refine = None
        if simple and simple.projection and predicate:
            encoder = stream_encoder(format, simple.projection.schema)
            column, value, rest = split(predicate, table.key)
            selection = Selection(simple.projection, rest, column, format, encoder.cut)
        else:
            async with self._queries.execution() as execution:
                rows = await execution.call(
                    execution.start, plan, parameters, [of_chunks(plan.sources[0], [])]
                )
            encoder = stream_encoder(format, rows.schema)
            refine = partial(self._refine, plan, parameters, encoder)
            column, value, rest = split(simple.implied_predicate(parameters) if simple else ALWAYS, table.key)
            columns = tuple(stored_columns(plan.sources[0]))
            selection = Selection(
                Projection(tuple(c.slot for c in columns), columns), rest, column, None, cut_batches
            )
        log = self._store[table].log
        cursor = _checked(cursor, log) if cursor else await self._first_cursor(log, source, parameters)
        if len(self.running) >= self._most:
            raise TemporaryError(
                "busy", f"The node has the {self._most:,} subscriptions that limits.subscriptions allows."
            )
        feed, member = self._feed(log), Member(selection, value, cursor.position)
        now = self._store.clock.now()
        subscription = Subscription(
            next(self._ids), principal, sql, now, feed, member, cursor.replay, encoder, refine
        )
        self.running.add(subscription)
        feed.members.add(member)
        try:
            yield subscription
        finally:
            self.running.remove(subscription)
            member.leave()
            feed.members.remove(member)
            if not feed.members:
                log.watchers.discard(self._feeds.pop(log).on_change)

    def _feed(self, log: Log) -> Feed:
        if log not in self._feeds:
            self._feeds[log] = Feed(log, self._store.cache)
            log.watchers.add(self._feeds[log].on_change)
        return self._feeds[log]

    async def _first_cursor(self, log: Log, source: Source, parameters: Sequence[Parameter]) -> Cursor:
        if source.mode is not Mode.HISTORY:
            return Cursor(log.id, log.end)
        since = None
        if source.interval:
            async with self._queries.execution() as execution:
                since = await execution.call(execution.since, source.interval, parameters)
        cutoff = self._store.clock.now() - log.table.history if log.table.history else 0
        wanted = (
            part.extent.first
            for part in log.parts
            if part.extent.last_arrival >= cutoff
            and not (since is not None and isinstance(part, Segment) and part.entry.newest_stamp < since)
        )
        return Cursor(log.id, next(wanted, log.end), None if since is None else Replay(log.end, since))

    async def _refine(
        self,
        plan: Plan,
        parameters: Sequence[Parameter],
        encoder: StreamEncoder,
        batches: Sequence[pa.RecordBatch],
    ) -> list[Piece]:
        async with self._queries.execution(patient=True) as execution:

            def run() -> list[Piece]:
                snapshot = of_chunks(plan.sources[0], [Chunk(batch, {}) for batch in batches])
                rows = execution.start(plan, parameters, [snapshot])
                return [
                    piece
                    for batch in rows.batches
                    if len(batch)
                    for piece in encoder.cut(batch, [0, len(batch)])
                ]

            return await execution.call(run)


def _checked(cursor: Cursor, log: Log) -> Cursor:
    if cursor.log != log.id or max(cursor.position, cursor.replay.end if cursor.replay else 0) > log.end:
        raise PermanentError(
            "cursor_expired",
            f"The cursor is not from this {log.table.name}: it is another table's, or the table or its data "
            "folder has been replaced. Subscribe again without a cursor.",
        )
    check_retained(log, cursor.position)
    return cursor

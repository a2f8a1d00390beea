"""Continuous queries."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa

from rgma.bulk.streams import StreamEncoder
from rgma.bulk.types import arrow_type
from rgma.consumer.channel import Piece, Router
from rgma.consumer.feed import Feed, Member
from rgma.model.caller import Principal
from rgma.model.cursor import Cursor, Replay
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.predicate import And, Compare, Predicate
from rgma.model.table import Table
from rgma.store.versions import as_stamp

HEARTBEAT_SECONDS = 5

# Applies the part of a query that only DuckDB can: from Arrow batches to encoded pieces.
Refine = Callable[[Sequence[pa.RecordBatch]], Awaitable[list[Piece]]]


def cut_batches(batch: pa.RecordBatch, bounds: Sequence[int]) -> list[Piece]:
    return [batch.slice(start, end - start) for start, end in pairwise(bounds)]


@dataclass(eq=False)
class Subscription:
    id: int
    principal: Principal
    sql: str
    started: int
    feed: Feed
    member: Member
    replay: Replay | None
    encoder: StreamEncoder
    refine: Refine | None
    ended_by: RgmaError | None = None
    _checked: Table | None = None

    @property
    def cursor(self) -> str:
        return str(Cursor(self.feed.log.id, self.member.position, self.replay))

    def end(self, reason: RgmaError) -> None:
        self.ended_by = reason
        self.member.wake()

    async def frames(self) -> AsyncGenerator[bytes]:
        """The messages to send, without end unless the last is an error."""
        loop, member = asyncio.get_running_loop(), self.member
        yield self.encoder.start(self.cursor)
        was_sent_away = False
        try:
            while True:
                heartbeat = loop.time() + HEARTBEAT_SECONDS
                pieces: list[Piece] = []
                while not pieces and loop.time() < heartbeat:
                    self._check()
                    if not member.pieces:
                        was_sent_away = await self._fill(heartbeat, may_join=not was_sent_away)
                        self._check()
                    pieces, cursor = member.take(), self.cursor
                    if pieces and self.refine:
                        pieces = await self.refine(pieces)
                yield self.encoder.frame(pieces, cursor)
        except RgmaError as error:
            yield self.encoder.fail(error)

    async def _fill(self, until: float, *, may_join: bool) -> bool:
        """Take one step towards the next rows. Says whether the feed sent this subscriber away."""
        feed, member = self.feed, self.member
        if self.replay and member.position < self.replay.end:
            table = feed.log.table
            recent = Compare(table.stamp, ">=", as_stamp(self.replay.since, table))
            await self._read_alone(And((member.selection.predicate, recent)), self.replay.end)
        elif member.cohort or (may_join and feed.try_join(member)):
            loop = asyncio.get_running_loop()
            member.waiter = loop.create_future()
            timer = loop.call_at(until + 0.001, member.wake)
            try:
                await member.waiter
            finally:
                timer.cancel()
            return member.cohort is None
        else:
            await self._read_alone(member.selection.predicate, feed.log.end)
        return False

    async def _read_alone(self, predicate: Predicate, end: int) -> None:
        member = self.member
        router = Router(replace(member.selection, predicate=predicate), [member.value])
        [routed], position = await self.feed.read([router], member.position, end, alone=True)
        member.put([piece for _, piece in routed], position)

    def _check(self) -> None:
        log = self.feed.log
        log.check_alive()
        if self.ended_by:
            raise self.ended_by
        if log.table is self._checked:
            return
        self._checked = log.table
        for column in self.member.selection.columns:
            if log.types.get(column.slot) != arrow_type(column.type):
                raise PermanentError(
                    "conflict",
                    f"Column {column.name} of {log.table.name} was dropped or changed its type. "
                    "Subscribe again from your last cursor.",
                )

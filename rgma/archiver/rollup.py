"""Roll-ups: each source reduces its new rows, and the roll-up's node appends the states."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from rgma.archiver.intake import Intake
from rgma.bulk.types import arrow_type
from rgma.catalog.access import UNLIMITED
from rgma.catalog.directory import Cover, Node, State, log_id
from rgma.catalog.keyvalue import Revision
from rgma.catalog.replication import BRIEF_PATIENCE, stale
from rgma.catalog.schema import Rollup, View
from rgma.consumer.federation import Federation
from rgma.consumer.scoping import between
from rgma.consumer.snapshot import Snapshot
from rgma.consumer.spool import Spool
from rgma.consumer.terms import Terms
from rgma.mediator.guards import rights_within
from rgma.mediator.plan import Mode
from rgma.mediator.simple import stored_by_name
from rgma.model import spans
from rgma.model.errors import PermanentError, RgmaError, TemporaryError
from rgma.model.gaps import Gaps
from rgma.model.hidden import OWN
from rgma.model.table import Table
from rgma.peer.network import Caller, Operation
from rgma.store.chunk import Chunk
from rgma.store.parts import Part
from rgma.store.staging import stage
from rgma.store.store import Store

_ROWS_AT_A_TIME = 16_000_000
# Each round adds a state for every group that has new rows, so rounds are rare unless someone is watching.
_WATCHED_SECONDS, _UNWATCHED_SECONDS = 0.5, 60

logger = logging.getLogger(__name__)


class Reduce(msgspec.Struct, frozen=True):
    schema: Revision
    states: str
    position: int  # The roll-up has the rows below this on its disk.


# The parts are batches of states. The reply may have one more, and says which rows they stand for.
REDUCE = Operation[Reduce, memoryview, tuple[memoryview | None, Cover]](
    "reduce", Reduce, memoryview, tuple[memoryview | None, Cover]
)


@dataclass(frozen=True)
class Reducing:
    """The source's side."""

    federation: Federation
    store: Store

    async def reduce(self, request: Reduce, caller: Caller[memoryview]) -> tuple[memoryview | None, Cover]:
        membership = self.federation.membership
        await membership.replication.agree_on(request.schema, caller.node)
        rollups = {found[1].states: found for found in membership.catalog.schema.rollups()}
        if request.states not in rollups:  # It was dropped, and its node has yet to stop it.
            raise stale("The roll-up")
        view, rollup = rollups[request.states]
        log = self.store.find(rollup.source).log
        log.followers[rollup.states] = request.position
        first, end, now = max(request.position, log.start), log.end, self.store.clock.now()
        parts, reached, rows = log.parts_from(first), end, 0
        for number, part in enumerate(parts):
            if rows >= _ROWS_AT_A_TIME:
                parts, reached = parts[:number], part.extent.first
                break
            rows += len(part)
        cover = Cover(spans.united([(first, reached)]), end, now)
        if not parts:
            return None, cover
        rights = rights_within(membership.catalog.schema, view, log.table)
        plan = (await self.federation.routes.route(rollup.partial, rights, Mode.HISTORY)).plan
        snapshot = Snapshot(
            plan.sources[0], parts, 0, [between(first, reached)] if parts[0].extent.first < first else []
        )
        async with self.federation.queries.execution(patient=True) as execution:
            states = await execution.call(execution.start, plan, (), [snapshot])
            last = await states.send(lambda data: caller.send(memoryview(data)))
        return memoryview(last) if last else None, cover


class Roller:
    """The roll-up's side."""

    def __init__(
        self, federation: Federation, store: Store, intake: Intake, view: View, rollup: Rollup
    ) -> None:
        self._federation = federation
        self._membership = federation.membership
        self._store = store
        self._intake = intake
        self._name, self._rollup = view.name, rollup
        self._locks: dict[str, asyncio.Lock] = {}
        intake.log.condense = self._merged
        self._tasks = {asyncio.create_task(self._keep_rolling())}

    async def stop(self) -> None:
        self._intake.log.condense = None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def before_reading(self, terms: Terms) -> None:
        await self._membership.replication.try_to_catch_up()
        terms.gaps.add(await self._round())

    async def _merged(self, parts: Sequence[Part]) -> Chunk:
        """Or a roll-up that is read often would grow as fast as its table."""
        plan = (await self._federation.routes.route(self._rollup.merging, UNLIMITED, Mode.HISTORY)).plan
        async with self._federation.queries.execution(patient=True) as execution:
            states = await execution.call(execution.start, plan, (), [Snapshot(plan.sources[0], parts)])
            batches = _by_slot(states.batches, self._intake.log.table)
            return Chunk(await execution.call(pa.concat_batches, batches), {})

    async def _keep_rolling(self) -> None:
        due = 0.0
        while True:
            if self._intake.log.watchers or time.monotonic() >= due:
                history = self._membership.catalog.schema.by_id[self._rollup.source].history
                due = time.monotonic() + min(
                    _UNWATCHED_SECONDS, history / 2e6 if history else _UNWATCHED_SECONDS
                )
                try:
                    await self._round()
                except RgmaError as error:
                    if error.code == "stale":
                        due = 0
                    else:
                        logger.warning("Roll-up %s is stuck: %s", self._name, error)
                        await asyncio.sleep(10)
            await asyncio.sleep(_WATCHED_SECONDS)

    async def _round(self) -> Gaps:
        """Take in all that the sources have now. A caller that gives up does not cut a commit short."""
        sources = self._membership.catalog.directory.sources(self._rollup.source)
        nodes = [node for node in sources if node.state is not State.FORGOTTEN]
        tasks = [asyncio.create_task(self._catch_up(node)) for node in nodes]
        self._tasks.update(tasks)
        for task in tasks:
            task.add_done_callback(self._tasks.discard)
        gaps = Gaps()
        for node, error in zip(
            nodes, await asyncio.shield(asyncio.gather(*tasks, return_exceptions=True)), strict=True
        ):
            if isinstance(error, TemporaryError) and error.code == "unavailable":
                if heard := self._intake.cover(log_id(node.id, self._rollup.source)).heard:
                    gaps.note(node.name, heard)
                else:
                    gaps.missing[node.name] = error.message.rstrip(".")
            elif isinstance(error, PermanentError):
                raise PermanentError(
                    error.code, f"Roll-up {self._name} cannot take the rows of {node.name}. {error}"
                )
            elif isinstance(error, asyncio.CancelledError):  # It was stopped, but its reader needs a reply.
                raise stale("The roll-up")
            elif error:
                raise error
        return gaps

    async def _catch_up(self, node: Node) -> None:
        log = log_id(node.id, self._rollup.source)
        async with self._locks.setdefault(log, asyncio.Lock()):
            taken = await self._take(node, log)
            end = taken.source_end
            while taken.spans and spans.end_of(taken.spans) < end:
                taken = await self._take(node, log)

    async def _take(self, node: Node, log: str) -> Cover:
        membership, intake, spool = self._membership, self._intake, Spool(self._federation.spools)
        held = intake.cover(log).spans
        request = Reduce(membership.catalog.schema_revision, self._rollup.states, spans.end_of(held))
        patience = membership.patience_for(node.id, BRIEF_PATIENCE)
        try:
            last, cover = await membership.network.call(
                node.id, REDUCE, request, spool.add, patience=patience
            )
        except TemporaryError as error:
            if error.code == "stale":
                await membership.replication.try_to_catch_up(node.id)
                if membership.catalog.schema_revision != request.schema:
                    return await self._take(node, log)
            raise
        if last:
            await spool.add(last)
        payloads = []
        if spool.rows:
            table = intake.log.table
            payloads = await asyncio.to_thread(
                stage, intake.log, table, _by_slot(spool, table), self._store.cache
            )
        await intake.commit(
            payloads, {}, {log: msgspec.structs.replace(cover, spans=spans.united([*held, *cover.spans]))}
        )
        return cover


def _by_slot(states: Iterable[pa.RecordBatch], table: Table) -> Iterator[pa.RecordBatch]:
    columns = stored_by_name(table) | {column.name.lower(): column for column in OWN.values()}
    for batch in states:
        named = zip((columns[name.lower()] for name in batch.schema.names), batch.columns, strict=True)
        yield pa.record_batch({column.slot: array.cast(arrow_type(column.type)) for column, array in named})

"""The source's side of a roll-up: it reduces a stretch of its log to states."""

from dataclasses import dataclass

import msgspec

from rgma.catalog.directory import Cover
from rgma.catalog.keyvalue import Revision
from rgma.catalog.replication import stale
from rgma.consumer.federation import Federation
from rgma.consumer.scoping import between
from rgma.consumer.snapshot import Snapshot
from rgma.mediator.guards import rights_within
from rgma.mediator.plan import Mode
from rgma.peer.network import Caller, Operation
from rgma.store.store import Store

_ROWS_AT_A_TIME = 16_000_000


class Reduce(msgspec.Struct, frozen=True):
    schema: Revision
    states: str
    position: int  # The roll-up has the rows below this on its disk.


# The parts are batches of states. The reply may have one more, and has the one span that they stand for.
REDUCE = Operation[Reduce, memoryview, tuple[memoryview | None, Cover]](
    "reduce", Reduce, memoryview, tuple[memoryview | None, Cover]
)


@dataclass(frozen=True)
class Reducing:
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
        log.note_follower(rollup.states, request.position)
        first, end, now = max(request.position, log.start), log.end, self.store.clock.now()
        parts, reached, rows = log.parts_from(first), end, 0
        for number, part in enumerate(parts):
            if rows >= _ROWS_AT_A_TIME:
                parts, reached = parts[:number], part.extent.first
                break
            rows += len(part)
        cover = Cover(((first, max(first, reached)),), end, now)
        if not parts:
            return None, cover
        rights = rights_within(membership.catalog.schema, view, log.table)
        plan = (await self.federation.routes.route(rollup.partial, rights, Mode.HISTORY)).plan
        filters = [between(first, reached)] if parts[0].extent.first < first else []
        async with self.federation.queries.execution(patient=True) as execution:
            states = await execution.call(
                execution.start, plan, (), [Snapshot(plan.sources[0], parts, 0, filters)]
            )
            last = await states.send(lambda data: caller.send(memoryview(data)))
        return memoryview(last) if last else None, cover

"""Brings together what one query needs from all the nodes.

Each attempt places the query's sources by what is known, and asks the nodes. What it learns, such
as that a node is away or that the catalog has changed, may call for another. A reply is used again
if its request is unchanged.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import msgspec

from rgma.catalog.leases import SURVEY
from rgma.catalog.membership import Membership
from rgma.consumer.forwarding import FORWARD, Forwarded
from rgma.consumer.fragments import FRAGMENT, Batch, Fragment, Piece
from rgma.consumer.queries import Queries
from rgma.consumer.routes import Routes, spread
from rgma.consumer.shapes import kinds_of, reduced_shapes
from rgma.consumer.snapshot import Gathered, Scannable, Shape, Snapshot, with_versions
from rgma.consumer.sources import Sources
from rgma.consumer.spool import Spool, Spools
from rgma.consumer.terms import Terms
from rgma.mediator.mediator import Route
from rgma.mediator.placement import OWN_ROWS, Facts, Placement, Placer, Scope
from rgma.mediator.plan import Mode, Plan, Source
from rgma.model.errors import PermanentError, TemporaryError
from rgma.model.gaps import Gaps
from rgma.model.predicate import Predicate
from rgma.peer.link import PATIENCE

T = TypeVar("T")

_MOST_ATTEMPTS = 32


@dataclass(frozen=True)
class Federation:
    """What gathering needs of a node."""

    membership: Membership
    routes: Routes
    sources: Sources
    queries: Queries
    spools: Spools


@dataclass(slots=True)
class Reply:
    spools: list[Spool]
    gaps: Gaps
    seconds: float


@dataclass(slots=True)
class Outcome:
    """How a query is to be answered: from this node's own rows, from `snapshots`, or by `answer`."""

    route: Route
    plan: Plan
    placements: list[Placement] = field(default_factory=list)
    snapshots: list[Scannable] | None = None
    answer: Spool | None = None
    forwarded_to: str | None = None
    pieces: dict[str, list[tuple[int, Piece]]] = field(default_factory=dict)  # With their sources' numbers.
    replies: dict[str, Reply] = field(default_factory=dict)
    is_own: bool = False

    @property
    def plan_to_run(self) -> Plan:
        return self.route.plan if self.is_own else self.plan


class _AgainError(Exception):
    """The attempt has learnt something that changes the plan."""


class Gathering:
    def __init__(self, federation: Federation, terms: Terms, now: int, *, dry: bool = False) -> None:
        """A `dry` one only places the query."""
        self._federation = federation
        self._membership = federation.membership
        self._catalog = federation.membership.catalog
        self._me = federation.membership.me.id
        self._terms, self._now, self._is_dry = terms, now, dry
        self.facts = Facts()
        self._replies: dict[tuple[str, bytes], Reply] = {}
        self._confirming: asyncio.Task[bool] | None = None
        self._is_confirmed = federation.membership.replication.is_keeper

    async def run(self, sql: str, mode: Mode | None = None, stream: Snapshot | None = None) -> Outcome:
        """Sets the terms' gaps. `stream` stands for the source that a subscription follows."""
        try:
            for _ in range(_MOST_ATTEMPTS):
                if outcome := await self._attempt_if_current(sql, mode, stream):
                    break
            else:
                raise TemporaryError("unavailable", "The nodes kept changing during the query. Try again.")
        finally:
            if self._confirming:
                self._confirming.cancel()
        gaps = Gaps()
        for placement in outcome.placements:
            gaps.add(placement.gaps)
        for reply in outcome.replies.values():
            gaps.add(reply.gaps)
        if self._confirming and not self._is_confirmed and (keeper := self._catalog.directory.keeper):
            gaps.note(keeper.name, self._membership.confirmed)
        gaps.settle(partial=self._terms.partial or self._is_dry, fresh=self._terms.fresh)
        self._terms.gaps = gaps
        return outcome

    async def _attempt_if_current(
        self, sql: str, mode: Mode | None, stream: Snapshot | None
    ) -> Outcome | None:
        """The catalog's keeper is asked meanwhile whether this node's copy is behind."""
        revision, is_first_word = self._catalog.revision, not (self._confirming and self._confirming.done())
        try:
            outcome = await self._attempt(await self._federation.routes.route(sql, mode), stream)
        except _AgainError:
            return None
        except PermanentError:
            if await self._confirm() and is_first_word and self._catalog.revision != revision:
                return None
            raise
        if (
            outcome.plan.sources
            and await self._confirm()
            and is_first_word
            and self._catalog.revision != revision
        ):
            return None
        return outcome

    def _start_confirming(self) -> None:
        async def confirm() -> bool:
            try:
                async with asyncio.timeout(self._terms.wait_for_others()):
                    return await self._membership.replication.try_to_catch_up()
            except TimeoutError:
                return False

        if not (self._is_confirmed or self._confirming):
            self._confirming = asyncio.create_task(confirm())

    async def _confirm(self) -> bool:
        """Whether the keeper was asked, and answered."""
        self._start_confirming()
        if self._confirming:
            self._is_confirmed = await self._confirming
        return self._confirming is not None and self._is_confirmed

    async def _attempt(self, route: Route, stream: Snapshot | None) -> Outcome:
        if not route.plan.sources:
            return Outcome(route, route.plan, is_own=True)
        self._start_confirming()
        plan, terms = await spread(route), self._terms
        catalog = self._catalog
        if route.schema is not catalog.schema:
            raise _AgainError
        placer = Placer(route.schema, catalog.directory, self.facts, self._me, self._now, terms.producers)
        placer.check_producers()
        reads = [(source, source.share.wanted(terms.parameters)) for source in plan.sources if source.share]
        may_forward = route.mode is None and not terms.is_passed_on
        archiver = placer.archiver_for(reads) if may_forward and route.schema.archives else None
        if archiver not in (None, self._me) and not self._is_dry:
            assert archiver
            return await self._forward(Outcome(route, plan, forwarded_to=archiver), has_all=False)
        outcome = Outcome(route, plan, await self._place(placer, reads))
        nodes = {node for placement in outcome.placements for node, _ in placement.asks}
        is_plain = stream is None and all(
            scope is OWN_ROWS for p in outcome.placements for _, scope in p.asks
        )
        if archiver not in (None, self._me):
            outcome.forwarded_to = archiver
        elif is_plain and nodes <= {self._me} and not terms.producers:
            outcome.is_own = True
            return outcome
        elif is_plain and len(nodes) == 1 and route.mode is None:
            outcome.forwarded_to = nodes.pop()
            return await self._forward(outcome, has_all=True)
        elif may_forward and (parent := self._parent_to_ask(nodes)):
            outcome.forwarded_to = parent
            return await self._forward(outcome, has_all=False)
        if not (terms.partial or self._is_dry) and any(p.gaps.missing for p in outcome.placements):
            return outcome
        return await self._gather(outcome, stream)

    def _parent_to_ask(self, nodes: set[str]) -> str | None:
        """Behind a firewall, each node's rows would come through the parent, so let it combine them."""
        me, directory = self._membership.me, self._catalog.directory
        if not me.outbound_only or me.parent in self.facts.absent:
            return None
        beyond = [node for node in nodes if all(above.id != me.id for above in directory.lineage(node))]
        return me.parent if len(beyond) > 1 else None

    async def _place(self, placer: Placer, reads: Sequence[tuple[Source, Predicate]]) -> list[Placement]:
        facts = self.facts
        placements = [
            Placement() if source.mode is Mode.STREAM else placer.place(source, wanted)
            for source, wanted in reads
        ]
        if not facts.wanted:
            return placements
        tables = [source.table for source, _ in reads]
        ids = [id for table in tables for id in (table.id, *placer.schema.archives_of(table))]
        wanted, facts.wanted = facts.wanted, set()

        async def survey(node: str, patience: float) -> None:
            facts.reports[node] = await self._membership.network.call(node, SURVEY, ids, patience=patience)

        await self._ask_all(wanted - facts.absent.keys(), survey)
        if away := wanted & facts.absent.keys():
            try:
                async with asyncio.timeout(self._terms.wait_for_others()):
                    last = await self._membership.last_reports(away)
            except TimeoutError:
                last = {}
            facts.reports |= {node: last.get(node) for node in away}
        if placer.schema is not self._catalog.schema:
            raise _AgainError
        return await self._place(placer, reads)

    async def _ask_all(
        self, nodes: set[str], ask: Callable[[str, float], Awaitable[None]], *, limited: bool = True
    ) -> bool:
        """Says whether all answered. A node that does not is absent from then on."""
        seconds = self._terms.wait_for_others()
        patience = PATIENCE if seconds is None else seconds

        async def ask_one(node: str) -> bool:
            try:
                async with asyncio.timeout(seconds if limited and node != self._me else None):
                    await ask(node, self._membership.patience_for(node, patience))
                return True
            except TimeoutError:
                reason = "it did not answer within the query's timeout"
            except TemporaryError as error:
                if error.code == "stale":
                    self.facts.reports.clear()
                    self._replies.clear()
                    await self._membership.replication.try_to_catch_up(node)
                    raise _AgainError from None
                if error.code != "unavailable":
                    raise
                reason = error.message.rstrip(".")
            self.facts.absent[node] = reason
            self.facts.reports.pop(node, None)
            return False

        if len(nodes) == 1:
            return await ask_one(*nodes)
        tasks = [asyncio.create_task(ask_one(node)) for node in nodes]
        try:
            return all(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()

    async def _forward(self, outcome: Outcome, *, has_all: bool) -> Outcome:
        """Have one node run the whole query: over its own rows if it has all, or else by gathering."""
        node, terms = outcome.forwarded_to, self._terms
        assert node
        if self._is_dry:
            return outcome

        async def forward(node: str, patience: float) -> None:
            started, spool = time.perf_counter(), Spool(self._federation.spools)
            request = Forwarded.of(terms, outcome.route.sql, self._catalog.schema_revision, has_all)
            last, gaps = await self._membership.network.call(
                node, FORWARD, request, spool.add, patience=patience
            )
            if last:
                await spool.add(last)
            outcome.answer, outcome.replies[node] = spool, Reply([spool], gaps, time.perf_counter() - started)

        if not await self._ask_all({node}, forward, limited=has_all):
            raise _AgainError
        if not has_all:
            outcome.placements = []
        return outcome

    async def _gather(self, outcome: Outcome, stream: Snapshot | None) -> Outcome:
        outcome.plan, shapes = await self._reduced_where_exact(outcome)
        sources, placements = outcome.plan.sources, outcome.placements
        here: list[tuple[int, Source, Scope]] = []
        for number, (source, placement) in enumerate(zip(sources, placements, strict=True)):
            assert source.share
            sql, mode = source.share.reduced or source.share.rows, source.mode
            if not placement.is_exact and source.share.versions:
                sql, mode = source.share.versions, Mode.VERSIONS
            for node, scope in placement.asks:
                if node == self._me and not (source.share.reduced or scope.measure is not None):
                    here.append((number, source if placement.is_exact else with_versions(source), scope))
                else:
                    outcome.pieces.setdefault(node, []).append((number, Piece(sql, mode, scope)))
        if self._is_dry:
            return outcome
        snapshots: list[Snapshot] = []

        async def ask(node: str, patience: float) -> None:
            if node == self._me and here:
                terms = replace(self._terms, gaps=placements[here[0][0]].gaps)
                snapshots[:] = await self._federation.sources.snapshots(
                    [read[1:] for read in here], terms, self._now
                )
            if pieces := [piece for _, piece in outcome.pieces.get(node, ())]:
                outcome.replies[node] = await self._fragment(node, pieces, patience)

        if not await self._ask_all({*outcome.pieces, *([self._me] if here else [])}, ask):
            raise _AgainError
        outcome.snapshots = [
            replace(stream, source=source)
            if stream and source.mode is Mode.STREAM
            else Gathered(
                source,
                [snapshot for read, snapshot in zip(here, snapshots, strict=True) if read[0] == number],
                _spools_of(number, outcome),
                not placements[number].is_exact,
                shapes[number],
            )
            for number, source in enumerate(sources)
        ]
        return outcome

    async def _reduced_where_exact(self, outcome: Outcome) -> tuple[Plan, list[Shape]]:
        route, parameters = outcome.route, self._terms.parameters
        inexact = frozenset(
            number
            for number, (source, placement) in enumerate(
                zip(outcome.plan.sources, outcome.placements, strict=True)
            )
            if source.share and source.share.reduced and not placement.is_exact
        )
        for unreduced in (inexact, frozenset(range(len(outcome.placements)))):
            plan = await spread(route, unreduced)
            if (key := (plan, kinds_of(parameters))) not in route.derived:
                mediator = self._federation.routes.mediator
                async with self._federation.queries.execution(self._now) as execution:
                    route.derived[key] = await execution.call(
                        reduced_shapes, execution, mediator, route, plan, parameters
                    )
            if (shapes := route.derived[key]) is not None:
                break
        if route.schema is not self._catalog.schema:
            raise _AgainError
        return plan, shapes

    async def _fragment(self, node: str, pieces: list[Piece], patience: float) -> Reply:
        fragment = Fragment(self._catalog.schema_revision, pieces, self._terms.asker(), self._now)
        key = node, msgspec.msgpack.encode(fragment)
        if key not in self._replies:
            started, spools = time.perf_counter(), [Spool(self._federation.spools) for _ in pieces]

            async def keep(batch: Batch) -> None:
                await spools[batch[0]].add(batch[1])

            answer = await self._membership.network.call(node, FRAGMENT, fragment, keep, patience=patience)
            for batch in answer.batches:
                await keep(batch)
            self._replies[key] = Reply(spools, answer.gaps, time.perf_counter() - started)
        return self._replies[key]


def _spools_of(source: int, outcome: Outcome) -> list[Spool]:
    return [
        spool
        for node, pieces in outcome.pieces.items()
        for (number, _), spool in zip(pieces, outcome.replies[node].spools, strict=True)
        if number == source
    ]

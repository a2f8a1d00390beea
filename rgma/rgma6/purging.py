"""Erases the rows that no tuple store keeps any more."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rgma.engine.engine import Engine
from rgma.language.mask import mask
from rgma.model.clock import SECOND
from rgma.model.hidden import ARRIVAL, POSITION, STORE
from rgma.model.predicate import NEVER, And, Compare, OneOf, Or, Predicate, columns_of
from rgma.model.table import LRT
from rgma.rgma6.stores import Standing, Stores, claimed
from rgma.store.parts import Part
from rgma.store.positions import PositionSet


class Purging:
    def __init__(self, engine: Engine, stores: Stores) -> None:
        self._engine, self._stores = engine, stores
        self._one_at_a_time = asyncio.Lock()

    async def purge(self, table: str, *, expired_too: bool) -> None:
        """Dropped stores' rows go at once. Expired ones wait for subscribers that have yet to read them."""
        async with self._one_at_a_time:
            engine, stores = self._engine, self._stores
            shelves = stores.shelves(table)
            if (stored := engine.store.tables.get(table)) is None:
                if table in engine.catalog.dropped:
                    for store, _ in shelves:
                        await stores.forget(store, table)
                return
            log, now = stored.log, engine.store.clock.now()
            alike: dict[tuple[int, bool] | None, set[str]] = defaultdict(set)
            for store, shelf in shelves:
                if (is_dropped := shelf.standing is Standing.DROPPED) or expired_too:
                    alike[None if is_dropped else (shelf.history, store.is_latest)].add(store.id)
            if not alike:
                return
            ended = [
                (store, shelf) for store, shelf in shelves if _has_ended(shelf.standing, bool(shelf.claim))
            ]
            ended = [
                (store, shelf) for store, shelf in ended if any(store.id in ids for ids in alike.values())
            ]
            unread = Compare(POSITION, ">=", engine.first_unread(log))
            await engine.membership.replication.try_to_catch_up()  # Another node may have made a claim.
            kept: list[Predicate] = [
                Compare(POSITION, ">=", min(log.followers.values(), default=log.end)),
                *(
                    And((OneOf(STORE, frozenset(ids)), Or((_retained(*periods, now), unread))))
                    for periods, ids in alike.items()
                    if periods
                ),
                *(
                    And((claimed(claim, log.table), _retained(claim.history, claim.is_latest, now)))
                    for _, claim in stores.claims(table)
                ),
            ]
            parts = [*((await stored.latest.current()).parts if stored.latest else ()), *log.parts]
            considered = frozenset[str]().union(*alike.values())
            doomed, with_rows = await asyncio.to_thread(_sort_out, parts, considered, Or(tuple(kept)))
            if doomed:
                await stored.erase(doomed, [])
            for store, shelf in ended:
                if store.id not in with_rows and store.shelves.get(table) is shelf:
                    await stores.forget(store, table)


def _has_ended(standing: Standing, has_claim: bool) -> bool:
    """Whether it will get no more rows."""
    return standing is Standing.DROPPED or not (standing is Standing.OPEN or has_claim)


def _retained(history: int, is_latest: bool, now: int) -> Predicate:
    recent = Compare(ARRIVAL, ">=", max(0, now - history * SECOND))
    return Or((recent, Compare(LRT, ">", now) if is_latest else NEVER))


def _sort_out(parts: Sequence[Part], stores: frozenset[str], kept: Predicate) -> tuple[PositionSet, set[str]]:
    """The rows of these stores that are not kept, and the stores that still have others."""
    doomed, with_rows = PositionSet(), set[str]()
    slots = {STORE.slot, POSITION.slot, *(column.slot for column in columns_of(kept))}
    for chunk in (chunk for part in parts if part.has(STORE.slot) for chunk in part.chunks(slots)):
        is_theirs = mask(OneOf(STORE, stores), chunk.column, len(chunk))
        if is_theirs.any():
            is_kept = mask(kept, chunk.column, len(chunk))
            doomed.add(chunk.positions()[np.flatnonzero(is_theirs & ~is_kept)])
            with_rows.update(
                chunk.column(STORE.slot, pa.string()).filter(is_theirs & is_kept).unique().to_pylist()
            )
    return doomed, with_rows

"""Erases the rows that no tuple store keeps any more."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rgma.engine.engine import Engine
from rgma.language.mask import mask
from rgma.model.clock import SECOND
from rgma.model.hidden import ARRIVAL, POSITION, STORE
from rgma.model.predicate import And, Compare, OneOf, Or, Predicate, columns_of
from rgma.model.table import LRT
from rgma.rgma6.stores import Standing, Stores, claimed
from rgma.store.chunk import Chunk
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
            # Whose rows are kept, for how many seconds, and whether also while they are latest.
            keepers: list[tuple[Predicate, int, bool]] = [
                *((OneOf(STORE, frozenset(ids)), *periods) for periods, ids in alike.items() if periods),
                *((claimed(c, log.table), c.history, c.is_latest) for _, c in stores.claims(table)),
            ]
            view = await stored.latest.current() if stored.latest else None
            unexpired = And(
                (Or(tuple(rows for rows, _, is_latest in keepers if is_latest)), Compare(LRT, ">", now))
            )
            undropped = frozenset[str]().union(*(ids for periods, ids in alike.items() if periods))
            kept: list[Predicate] = [
                Compare(POSITION, ">=", min(log.followers.values(), default=log.end)),
                And((OneOf(STORE, undropped), unread)),
                And((Compare(POSITION, ">=", view.end if view else 0), unexpired)),
                *(
                    And((rows, Compare(ARRIVAL, ">=", max(0, now - seconds * SECOND))))
                    for rows, seconds, _ in keepers
                ),
            ]
            latest, considered = view.parts if view else (), frozenset[str]().union(*alike.values())
            doomed, with_rows = await asyncio.to_thread(
                _sort_out, latest, [*log.parts], considered, Or(tuple(kept)), unexpired
            )
            if doomed:
                await stored.erase(doomed, [])
            for store, shelf in ended:
                if store.id not in with_rows and store.shelves.get(table) is shelf:
                    await stores.forget(store, table)


def _has_ended(standing: Standing, has_claim: bool) -> bool:
    """Whether it will get no more rows."""
    return standing is Standing.DROPPED or not (standing is Standing.OPEN or has_claim)


def _sort_out(
    latest: Sequence[Part],
    history: Sequence[Part],
    stores: frozenset[str],
    kept: Predicate,
    unexpired: Predicate,
) -> tuple[PositionSet, set[str]]:
    """The rows of these stores that are not kept, and the stores that still have others.

    Only a latest row is kept for being unexpired. One that it replaced would come back once it has gone.
    """
    lasting, doomed, with_rows = PositionSet(), PositionSet(), set[str]()
    for chunk in _chunks(latest, unexpired):
        lasting.add(chunk.positions()[mask(unexpired, chunk.column, len(chunk))])
    for chunk in _chunks([*latest, *history], kept):
        is_theirs = mask(OneOf(STORE, stores), chunk.column, len(chunk))
        if is_theirs.any():
            is_kept = mask(kept, chunk.column, len(chunk)) | lasting.contains(chunk.positions())
            doomed.add(chunk.positions()[np.flatnonzero(is_theirs & ~is_kept)])
            with_rows.update(
                chunk.column(STORE.slot, pa.string()).filter(is_theirs & is_kept).unique().to_pylist()
            )
    return doomed, with_rows


def _chunks(parts: Sequence[Part], tested: Predicate) -> Iterator[Chunk]:
    slots = {STORE.slot, POSITION.slot, *(column.slot for column in columns_of(tested))}
    return (chunk for part in parts if part.has(STORE.slot) for chunk in part.chunks(slots))

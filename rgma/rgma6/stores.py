"""Tuple stores.

A primary's rows go to their table's one log, marked with its store. A secondary copies nothing: it
claims the rows that reach any node from its declaration on, and a node keeps and shows a claimed row
whatever becomes of its primary. So no row is ever there twice.
"""

import secrets
from collections.abc import Iterator
from enum import StrEnum

import msgspec

from rgma.catalog.access import Access
from rgma.catalog.directory import Claim, State
from rgma.engine.engine import Engine
from rgma.model.caller import Action, Principal
from rgma.model.clock import SECOND
from rgma.model.errors import PermanentError
from rgma.model.hidden import ARRIVAL, STORE
from rgma.model.predicate import ALWAYS, And, Compare, IsNull, OneOf, Or, Predicate, from_json
from rgma.model.table import Table
from rgma.store import journal

_NOTES = "rgma6/stores/"
MOST_NAMED = 1000  # For each owner.


class Standing(StrEnum):
    OPEN = "open"
    CLOSED = "closed"  # Its producer has gone, and its rows are read until they expire.
    PUT_AWAY = "put away"  # Until its named store's next producer declares the table.
    DROPPED = "dropped"


class Shelf(msgspec.Struct):
    """What a store has of one table."""

    standing: Standing
    producer: int
    where: str
    history: int  # Seconds.
    declared: int
    claim: Claim | None = None  # A secondary's.
    claimant: Principal | None = None  # The claim holds only while they may select from the table.
    last_insert: int = 0  # As of when the store was saved.

    def is_listed(self, now: int) -> bool:
        return self.standing is Standing.OPEN or now < self.last_insert + self.history * SECOND

    @property
    def is_served(self) -> bool:
        return self.standing in (Standing.OPEN, Standing.CLOSED)


class TupleStore(msgspec.Struct):
    id: str
    owner: str
    name: str | None
    is_history: bool
    is_latest: bool
    shelves: dict[str, Shelf] = {}  # By table.


class Stores:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        notes = engine.store.journal.notes(_NOTES)
        self._all = {s.id: s for s in (msgspec.json.decode(note, type=TupleStore) for note in notes)}
        self._in_use: set[str] = set()
        self._unpublished = self.tables()
        self._published_under = engine.catalog.schema
        for store in self._all.values():  # A restart loses producers, but no acknowledged row.
            self._leave(store, destroy=False)

    def tables(self) -> set[str]:
        return {table for store in self._all.values() for table in store.shelves}

    def shelves(self, table: str) -> list[tuple[TupleStore, Shelf]]:
        return [(store, store.shelves[table]) for store in self._all.values() if table in store.shelves]

    def named(self, owner: str) -> dict[str, TupleStore]:
        return {store.name: store for store in self._all.values() if store.name and store.owner == owner}

    def is_in_use(self, store: TupleStore) -> bool:
        return store.id in self._in_use

    async def open(self, owner: str, name: str | None, *, is_history: bool, is_latest: bool) -> TupleStore:
        named = self.named(owner) if name else {}
        if name not in named and len(named) >= MOST_NAMED:
            raise PermanentError("too_large", f"You have {MOST_NAMED:,} named tuple stores. Drop one first.")
        store = named.get(name or "") or TupleStore(secrets.token_hex(8), owner, name, is_history, is_latest)
        self._check_unused(store)
        store.is_history, store.is_latest = is_history, is_latest
        self._all[store.id] = store
        if name:
            await self._save(store)
            self._check_unused(store)
        self._in_use.add(store.id)
        return store

    def _check_unused(self, store: TupleStore) -> None:
        if self.is_in_use(store):
            raise PermanentError("conflict", f"Tuple store {store.name} has a producer. Close that first.")

    async def declare(self, store: TupleStore, table: Table, shelf: Shelf) -> None:
        """A named secondary goes on from where its last producer began, and so misses nothing."""
        before = store.shelves.get(table.id)
        if before and before.claim and shelf.claim:
            shelf.claim = msgspec.structs.replace(shelf.claim, since=before.claim.since)
        store.shelves[table.id] = shelf
        await self._save(store)
        if shelf.claim or (before and before.claim):
            self._unpublished.add(table.id)
            await self._publish(table.id)

    async def release(self, store: TupleStore, *, destroy: bool) -> None:
        self._in_use.discard(store.id)
        self._leave(store, destroy=destroy)
        await self._changed(store)

    def _leave(self, store: TupleStore, *, destroy: bool) -> None:
        for shelf in store.shelves.values():
            if shelf.standing is Standing.OPEN:
                gone = Standing.PUT_AWAY if store.name else Standing.DROPPED
                shelf.standing = gone if destroy or shelf.claim else Standing.CLOSED

    async def drop(self, store: TupleStore) -> None:
        self._check_unused(store)
        store.name = None
        for shelf in store.shelves.values():
            shelf.standing = Standing.DROPPED
        await self._changed(store)

    async def forget(self, store: TupleStore, table: str) -> None:
        """For a shelf that has no rows left."""
        if store.shelves.pop(table, None):
            await self._save(store)

    async def _changed(self, store: TupleStore) -> None:
        self._unpublished.update(table for table, shelf in store.shelves.items() if shelf.claim)
        await self._save(store)

    async def _save(self, store: TupleStore) -> None:
        is_kept = bool(store.shelves or store.name or self.is_in_use(store))
        if not is_kept:
            self._all.pop(store.id, None)
        note = msgspec.json.encode(store) if is_kept else None
        await self._engine.store.journal.commit([journal.set_note(_NOTES + store.id, note)])

    async def publish_claims(self) -> None:
        if (schema := self._engine.catalog.schema) is not self._published_under:
            self._published_under = schema
            self._unpublished |= self.tables()
        for table in list(self._unpublished):
            await self._publish(table)

    async def _publish(self, table: str) -> None:
        def own_claims() -> tuple[Claim, ...]:
            self._unpublished.discard(table)
            schema, stored = self._engine.catalog.schema, self._engine.store.tables.get(table)
            return tuple(
                msgspec.structs.replace(shelf.claim, is_served=shelf.is_served)
                for _, shelf in self.shelves(table)
                if stored and shelf.claim and shelf.claimant and shelf.standing is not Standing.DROPPED
                if Access(schema, shelf.claimant).may(stored.log.table, Action.SELECT)
            )

        try:
            await self._engine.holdings.set_claims(table, own_claims)
        except BaseException:
            self._unpublished.add(table)
            raise

    def claims(self, table: str) -> Iterator[tuple[str, Claim]]:
        """Those of every node, each with the node's id."""
        directory = self._engine.catalog.directory
        for node, holding in directory.holdings.get(table, {}).items():
            if holding.claims and directory.nodes[node].state in (State.UP, State.AWAY):
                yield from ((node, claim) for claim in holding.claims)

    def shown(self, table: Table, as_latest: bool) -> Predicate:
        """Which of this node's rows a latest or history query sees."""

        def answers(kept: TupleStore | Claim) -> bool:
            return kept.is_latest if as_latest else kept.is_history

        hidden = frozenset(
            s.id for s, shelf in self.shelves(table.id) if not (shelf.is_served and answers(s))
        )
        if not hidden:
            return ALWAYS
        claims = (claim for _, claim in self.claims(table.id) if claim.is_served and answers(claim))
        return Or((outside(hidden), *(claimed(claim, table) for claim in claims)))


def outside(stores: frozenset[str]) -> Predicate:
    return Or((IsNull(STORE), OneOf(STORE, stores, negated=True)))


def claimed(claim: Claim, table: Table) -> Predicate:
    return And((from_json(claim.condition, table, by_slot=True), Compare(ARRIVAL, ">=", claim.since)))

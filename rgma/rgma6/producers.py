"""Primary and secondary producers."""

import asyncio
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from rgma.catalog.access import Access
from rgma.catalog.directory import Claim
from rgma.engine.call import Call
from rgma.engine.engine import Engine
from rgma.model.caller import Action, Principal
from rgma.model.clock import SECOND
from rgma.model.errors import PermanentError, RgmaError, TemporaryError, quoted
from rgma.model.predicate import NEVER, And, Predicate, to_json
from rgma.model.table import Name, Table
from rgma.rgma6 import dialect, inserts, replies
from rgma.rgma6.purging import Purging
from rgma.rgma6.request import Request, invalid
from rgma.rgma6.resources import Resource, UnknownResourceError
from rgma.rgma6.stores import Shelf, Standing, Stores, TupleStore

_LEASE_SECONDS = 86_400  # The resource's end closes it sooner, and an insert declares it again.


@dataclass(frozen=True)
class Declaration:
    table: Table
    where: str
    predicate: Predicate
    history: int  # Both in seconds.
    latest: int
    time: int


class Producer(Resource):
    def __init__(self, id: int, owner: Principal, engine: Engine) -> None:
        super().__init__(id, owner)
        self.declared: dict[str, Declaration] = {}  # By table.
        self._engine = engine
        self._one_at_a_time = asyncio.Lock()
        self._has_ended = False

    @abstractmethod
    async def _start(self, declaration: Declaration) -> None: ...

    @abstractmethod
    async def _stop(self, *, destroy: bool) -> None: ...

    def _periods(self, request: Request) -> tuple[int, int]:
        return request.optional_integer("hrpSec", 0) or 0, 0

    def _check_live(self) -> None:
        """A table that was dropped ends it at once: the client then declares whatever has that name now."""
        if self._has_ended or not self._engine.catalog.dropped.isdisjoint(self.declared):
            raise UnknownResourceError

    async def end(self, *, destroy: bool) -> None:
        async with self._one_at_a_time:
            self._has_ended = True
            await self._stop(destroy=destroy)

    async def declare_table(self, request: Request) -> bytes:
        name, periods = dialect.prefixed_name(request.text("tableName")), self._periods(request)
        where = (request.optional("predicate") or "").strip()
        await self._engine.membership.replication.try_to_catch_up()
        async with self._one_at_a_time:
            self._check_live()
            schema = self._engine.catalog.schema
            Access(schema, self.owner).require(table := schema.stored_table(name), Action.DESCRIBE)
            predicate = dialect.producer_predicate(where, table)
            if known := self.declared.get(table.id):
                if (known.history, known.latest) != periods:
                    raise PermanentError(
                        "conflict", f"{table.name} is declared with other retention periods."
                    )
                return replies.OK
            declaration = Declaration(table, where, predicate, *periods, self._engine.store.clock.now())
            await self._start(declaration)
            self.declared[table.id] = declaration
            self.depend_on(schema, table)
        return replies.OK

    def _declaration(self, table: Table) -> Declaration:
        if found := self.declared.get(table.id):
            return found
        raise invalid(f"This producer has not declared {quoted(str(table.name))}. Call declareTable first.")

    def _asked_for(self, request: Request) -> Declaration:
        self._check_live()
        name = dialect.prefixed_name(request.text("tableName"))
        return self._declaration(self._engine.catalog.schema.stored_table(name))

    async def get_history_retention_period(self, request: Request) -> bytes:
        return replies.value(self._asked_for(request).history)


class StoringProducer(Producer):
    def __init__(
        self, id: int, owner: Principal, engine: Engine, stores: Stores, purging: Purging, store: TupleStore
    ) -> None:
        super().__init__(id, owner, engine)
        self._stores, self._purging, self._store = stores, purging, store

    async def _shelve(self, declaration: Declaration, claim: Claim | None = None) -> None:
        shelf = Shelf(Standing.OPEN, self.id, declaration.where, declaration.history, declaration.time)
        if claim:
            shelf.claim, shelf.claimant = claim, self.owner
        await self._stores.declare(self._store, declaration.table, shelf)

    async def _stop(self, *, destroy: bool) -> None:
        await self._stores.release(self._store, destroy=destroy)
        with suppress(TemporaryError):  # Housekeeping tries again.
            await self._stores.publish_claims()
            for table in list(self._store.shelves) if destroy else ():
                await self._purging.purge(table, expired_too=False)


class Secondary(StoringProducer):
    servlet = "SecondaryProducerServlet"

    async def _start(self, declaration: Declaration) -> None:
        readable = Access(self._engine.catalog.schema, self.owner).rows(declaration.table, Action.SELECT)
        condition = to_json(And((declaration.predicate, readable or NEVER)), by_slot=True)
        store = self._store
        claim = Claim(
            store.id, condition, declaration.time, declaration.history, store.is_history, store.is_latest
        )
        await self._shelve(declaration, claim)

    async def show_sign_of_life(self, request: Request) -> bytes:
        self._check_live()
        return replies.OK


class Primary(StoringProducer):
    servlet = "PrimaryProducerServlet"

    def _periods(self, request: Request) -> tuple[int, int]:
        return super()._periods(request)[0], request.integer("lrpSec", 1)

    async def _start(self, declaration: Declaration) -> None:
        # One that may not write still declares, and is refused when it inserts.
        if Access(self._engine.catalog.schema, self.owner).may(declaration.table, Action.INSERT):
            self._register(declaration)
            await self._engine.holdings.widen(declaration.table, declaration.predicate)
        await self._shelve(declaration)

    async def _stop(self, *, destroy: bool) -> None:
        for declaration in self.declared.values():
            self._engine.close_producer(self.owner, self._name_for(declaration))
        has_rows = self._store.name or any(shelf.last_insert for shelf in self._store.shelves.values())
        await super()._stop(destroy=destroy or not has_rows)

    def _name_for(self, declaration: Declaration) -> str:
        """Each of the engine's producers has one table."""
        return f"{self.id}.{declaration.table.id[:8]}"

    def _register(self, declaration: Declaration) -> None:
        name, table = self._name_for(declaration), declaration.table.name
        self._engine.declare_producer(
            self.owner, name, table, declaration.where, _LEASE_SECONDS
        ).store = self._store.id

    async def get_latest_retention_period(self, request: Request) -> bytes:
        return replies.value(self._asked_for(request).latest)

    async def insert(self, request: Request) -> bytes:
        """Stops at the first statement that fails, and keeps those before it."""
        latest, schema = request.optional_integer("lrpSec", 1), self._engine.catalog.schema
        if not (statements := request.all("insert")):
            raise invalid("Give at least one parameter insert.")

        def declared_table(name: Name) -> Table:
            self._declaration(table := schema.stored_table(name))  # Before an error tells of its columns.
            return table

        async with self._one_at_a_time:
            self._check_live()
            runs, unreadable = await inserts.runs(statements, declared_table)
            stored = 0
            for run in runs:
                count, error = await self._insert_leading(request.principal, run, latest)
                stored += count
                if error:
                    return replies.failure(error, stored)
        return replies.failure(unreadable, stored) if unreadable else replies.OK

    async def _insert_leading(
        self, caller: Principal, run: inserts.Run, latest: int | None
    ) -> tuple[int, RgmaError | None]:
        """The engine takes all rows or none, so offer it those before the row that it refused."""
        count, refusal = run.count, None
        while count:
            try:
                await self._insert(caller, run, count, latest)
                break
            except RgmaError as error:
                count, refusal = error.row or 0, error
        return count, refusal

    async def _insert(self, caller: Principal, run: inserts.Run, count: int, latest: int | None) -> None:
        declaration = self._declaration(run.table)
        if shelf := self._store.shelves.get(run.table.id):
            shelf.last_insert = self._engine.store.clock.now()
        call = Call(
            caller, producer=self._name_for(declaration), latest=(latest or declaration.latest) * SECOND
        )
        try:
            await self._engine.run(call, run.first(count))
        except PermanentError as error:
            if error.code != "unknown_producer":
                raise
            self._register(declaration)
            await self._engine.run(call, run.first(count))

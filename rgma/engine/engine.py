"""The engine: every door executes statements and publishes rows through it."""

import asyncio
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from rgma.catalog.catalog import Catalog
from rgma.catalog.registry import Producer, Registry
from rgma.consumer.queries import Queries
from rgma.consumer.sources import Sources
from rgma.consumer.subscription import Subscription
from rgma.consumer.subscriptions import Subscriptions
from rgma.engine import system
from rgma.engine.activity import Activity
from rgma.engine.call import Call
from rgma.engine.defining import Defining
from rgma.engine.deleting import Deleting
from rgma.engine.limits import Limits, megabytes
from rgma.engine.publishing import Publishing, decoding_gate
from rgma.engine.reads import Query, Reads
from rgma.engine.writers import Writers
from rgma.language import statements as s
from rgma.language.conditions import declared_predicate, lift_literals
from rgma.language.inserts import scan_insert
from rgma.language.literals import check_parameter_count
from rgma.language.parser import parse
from rgma.model.caller import Principal, check_producer_id
from rgma.model.clock import SECOND, Clock
from rgma.model.errors import PermanentError
from rgma.model.formats import Format
from rgma.model.predicate import ALWAYS
from rgma.model.table import Name
from rgma.producer.on_demand import Measure, declared_table
from rgma.store.journal import Reply
from rgma.store.store import Store

# Characters that take about a millisecond, which is less than a thread would be worth.
_SCANNED_ON_THE_LOOP = 128 << 10
_PARSED_ON_THE_LOOP = 4 << 10


@dataclass(frozen=True, slots=True)
class Stream:
    """A subscription that is live while it is entered."""

    running: AbstractAsyncContextManager[Subscription]


Outcome: TypeAlias = Reply | pa.RecordBatch | Query | Stream


class Engine:
    def __init__(self, folder: Path, node: str, limits: Limits, clock: Clock) -> None:
        self.limits = limits
        self.catalog = catalog = Catalog(folder / "catalog.sqlite", map(declared_table, system.TABLES))
        self.store = store = Store(
            folder, clock, query_memory_mb=limits.query_memory_mb, latest_memory_mb=limits.latest_memory_mb
        )
        self._registry = registry = Registry(clock)
        self._queries = queries = Queries(store, slots=limits.queries, most_seconds=limits.query_seconds)
        self._subscriptions = Subscriptions(store, queries, limits.subscriptions)
        self._writers = Writers(store.journal)
        self._decoding = decoding_gate()
        activity = Activity(clock)
        on_demand: dict[str, Measure] = system.SystemTables(
            node, catalog, registry, self._subscriptions, activity
        ).measures()
        self._reads = reads = Reads(catalog, store, Sources(store, on_demand, node), queries, activity)
        self._publishing = Publishing(
            catalog, registry, store, queries, reads, node, megabytes(limits.batch_mb), self._decoding
        )
        self._deleting = Deleting(catalog, store, reads, self._publishing)
        self._defining = Defining(catalog, registry, store, queries)

    async def open(self) -> None:
        tables = [table for table in self.catalog.schema.tables.values() if not table.on_demand]
        await self.store.open(tables, self.catalog.dropped_tables())

    def end_subscriptions(self) -> None:
        self._subscriptions.close()

    async def close(self) -> None:
        self.end_subscriptions()
        await self._queries.close()
        await self._writers.close()
        await self.store.close()
        self.catalog.close()

    async def execute(self, call: Call) -> Outcome:
        sql = call.sql
        lifted = not call.parameters and lift_literals(sql)
        if lifted and (rows := await self._reads.by_shape(call, *lifted)) is not None:
            return rows
        statement: s.Statement | None = scan_insert(sql) if len(sql) <= _SCANNED_ON_THE_LOOP else None
        if statement is None:
            statement = parse(sql) if len(sql) <= _PARSED_ON_THE_LOOP else await self._parse_long(sql)
        check_parameter_count(s.parameter_count(statement), len(call.parameters))
        if type(statement) is s.Insert and call.write_id is None and not call.read_only:
            return await self._publishing.insert(call, statement)  # It is safe to cancel, so needs no task.
        if isinstance(statement, s.Write):
            if call.read_only:
                raise PermanentError("method_not_allowed", "GET only reads. Send this statement with POST.")
            return await self._writers.once(call, partial(self._write, call, statement))
        schema = self.catalog.schema
        match statement:
            case s.Select():
                return await self._reads.select(call, statement)
            case s.Subscribe(query):
                arguments = call.principal, query.sql, call.parameters, schema, call.format, call.cursor
                return Stream(self._subscriptions.open(*arguments))
            case s.Explain():
                return await self._reads.explain(call, statement)
            case s.Describe(name):
                return system.describe(schema.relation(name))
            case s.ShowTables(vdb):
                return system.show_tables(schema, vdb)

    async def _parse_long(self, sql: str) -> s.Statement:
        async with self._decoding:
            return await asyncio.to_thread(parse, sql)

    async def _write(self, call: Call, statement: s.Write) -> Reply:
        match statement:
            case s.Insert():
                return await self._publishing.insert(call, statement)
            case s.InsertSelect():
                return await self._publishing.insert_select(call, statement)
            case s.Delete():
                return await self._deleting.delete(call, statement)
            case s.Checkpoint(name):
                one = name and [self.store[self.catalog.schema.stored_table(name)]]
                await self.store.upkeep.checkpoint(one or list(self.store.tables.values()))
                return {"ok": True}
            case _:
                return await self._defining.define(call, statement)

    async def publish(
        self, call: Call, table: Name, body: pa.NativeFile, format: Format, *, count_keys: bool
    ) -> Reply:
        return await self._writers.once(
            call, partial(self._publishing.bulk, call, table, body, format, count_keys=count_keys)
        )

    def declare_producer(
        self, principal: Principal, id: str, name: Name, where: str | None, lease: float
    ) -> Producer:
        check_producer_id(id)
        table = self.catalog.schema.stored_table(name)
        predicate = declared_predicate(where, table) if where else ALWAYS
        now = self.store.clock.now()
        return self._registry.declare(
            Producer(id, principal, table, where or None, predicate, int(lease * SECOND), now)
        )

    def close_producer(self, principal: Principal, id: str) -> None:
        self._registry.close(principal, id)

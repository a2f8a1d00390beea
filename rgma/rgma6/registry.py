"""Who produces a table. Each node knows its own producers, and the catalog says which nodes to ask."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa

from rgma.bulk.ipc import from_ipc
from rgma.bulk.types import arrow_type
from rgma.catalog.access import Access
from rgma.catalog.directory import Claim, State
from rgma.catalog.keyvalue import Revision
from rgma.consumer.provenance import checked_batch
from rgma.engine.engine import Engine
from rgma.model.caller import Action, Principal
from rgma.model.clock import SECOND
from rgma.model.errors import RgmaError
from rgma.model.hidden import STORE
from rgma.model.table import Name, Table
from rgma.peer.link import PATIENCE
from rgma.peer.network import Caller, Operation
from rgma.rgma6 import replies
from rgma.rgma6.on_demand import OnDemand
from rgma.rgma6.producers import Primary, Secondary
from rgma.rgma6.request import Request
from rgma.rgma6.resources import Resources
from rgma.rgma6.stores import Stores
from rgma.store.parts import Part, Tail


class Entry(msgspec.Struct, frozen=True):
    node: str
    servlet: str
    id: int
    owner: str
    where: str
    declared: int
    source: str  # Its store, or else its name as one of the engine's on-demand producers.
    history: int = 0
    is_history: bool = False
    is_latest: bool = False
    claim: Claim | None = None
    is_listed: bool = True  # A closed producer's rows may outlast its place in the registry.


class _Listing(msgspec.Struct, frozen=True):
    entries: list[Entry]
    responders: list[str]  # The on-demand producers of other protocols.
    has_other_rows: bool  # From other protocols.


class _Static(msgspec.Struct, frozen=True):
    schema: Revision
    reader: Principal
    producer: int
    table: str
    select: str
    columns: list[str]


_Rows = tuple[memoryview | None, list[str]]
_LIST = Operation[str, None, _Listing]("rgma6 producers", str, None, _Listing)
_STATIC = Operation[_Static, None, _Rows]("rgma6 static", _Static, None, _Rows)


@dataclass
class Producers:
    entries: list[Entry] = field(default_factory=list)
    responders: list[str] = field(default_factory=list)
    has_other_rows: bool = False
    away: list[str] = field(default_factory=list)  # The names of nodes.


class Registry:
    def __init__(self, engine: Engine, resources: Resources, stores: Stores) -> None:
        self._engine, self._membership = engine, engine.membership
        self._resources, self._stores = resources, stores
        engine.membership.network.serve(_LIST, self._on_list)
        engine.membership.network.serve(_STATIC, self._on_static)

    async def get_all_producers_for_table(self, request: Request) -> bytes:
        is_everywhere = request.flag("canForward")
        await self._membership.replication.try_to_catch_up()
        schema, now = self._engine.catalog.schema, self._engine.store.clock.now()
        found = schema.relation(Name(schema.vdb(request.text("vdbName")).name, request.text("tableName")))
        (access := Access(schema, request.principal)).require(found, Action.DESCRIBE)
        entries = (
            (await self.producers(found, here_only=not is_everywhere)).entries
            if isinstance(found, Table)
            else []
        )
        rows: Iterator[list[replies.Cell]] = (
            [
                self.url_of(entry, request.origin),
                entry.id,
                entry.servlet == Secondary.servlet,
                entry.servlet != OnDemand.servlet,
                entry.servlet == OnDemand.servlet,
                entry.is_history,
                entry.is_latest,
                entry.where,
                min(entry.history, max(0, now - entry.declared) // SECOND),
            ]
            for entry in entries
            if entry.is_listed and (entry.owner == request.principal.name or access.reads_all_of(found))
        )
        return replies.table(rows, 9)

    def url_of(self, entry: Entry, origin: str) -> str:
        """A node that cannot be dialled goes by its name, which is enough to direct a query."""
        if entry.node != self._membership.me.id:
            node = self._engine.catalog.directory.nodes[entry.node]
            origin = (node.url or f"{origin.partition(':')[0]}://{node.name}").rstrip("/")
        return f"{origin}/R-GMA/{entry.servlet}"

    async def producers(self, table: Table, *, here_only: bool = False) -> Producers:
        membership, directory, found = self._membership, self._engine.catalog.directory, Producers()

        async def ask(node: str) -> None:
            try:
                patience = membership.patience_for(node, PATIENCE)
                listing = await membership.network.call(node, _LIST, table.id, patience=patience)
            except RgmaError as error:
                if not self._is_excused(node, error):
                    raise
                return found.away.append(directory.nodes[node].name)
            own = f"{directory.nodes[node].name}/"
            found.entries += [entry for entry in listing.entries if entry.node == node]
            found.responders += [name for name in listing.responders if name.startswith(own)]
            found.has_other_rows |= listing.has_other_rows

        await ask(membership.me.id)
        holders = set() if here_only else directory.holdings.get(table.id, {}).keys() - {membership.me.id}
        await asyncio.gather(
            *(ask(id) for id in holders if directory.nodes[id].state in (State.UP, State.AWAY))
        )
        return found

    async def _on_list(self, table: str, _: Caller[None]) -> _Listing:
        entries, stored = list(self._own_entries(table)), self._engine.store.tables.get(table)
        names = {
            self._name_of(responder.producer.id)
            for responder in self._engine.responders.connected.get(table, ())
        }
        view = stored and stored.latest
        parts = [*(stored.log.parts if stored else ()), *(view.files if view else ())]
        return _Listing(
            entries, sorted(names - {entry.source for entry in entries}), any(map(_has_shared_rows, parts))
        )

    def _name_of(self, producer: str) -> str:
        return f"{self._membership.me.name}/{producer}"

    def _own_entries(self, table: str) -> Iterator[Entry]:
        me, now = self._membership.me.id, self._engine.store.clock.now()
        for store, shelf in self._stores.shelves(table):
            if shelf.is_served:
                servlet = Secondary.servlet if shelf.claim else Primary.servlet
                kept = shelf.history, store.is_history, store.is_latest, shelf.claim, shelf.is_listed(now)
                yield Entry(
                    me, servlet, shelf.producer, store.owner, shelf.where, shelf.declared, store.id, *kept
                )
        for producer in self._resources.live.values():
            if isinstance(producer, OnDemand) and (declared := producer.declared.get(table)):
                responder = producer.responders.get(table)
                name = self._name_of(responder.producer.id) if responder else ""
                yield Entry(
                    me,
                    producer.servlet,
                    producer.id,
                    producer.owner.name,
                    declared.where,
                    declared.time,
                    name,
                )

    async def ask_handler(
        self, entry: Entry, reader: Principal, table: Table, select: str, columns: list[str]
    ) -> tuple[pa.RecordBatch | None, list[str]]:
        request = _Static(self._engine.catalog.schema_revision, reader, entry.id, table.id, select, columns)
        try:
            rows, warnings = await self._membership.network.call(entry.node, _STATIC, request)
            if rows and (node := self._engine.catalog.directory.nodes[entry.node]).is_worker:
                asked = [table.column(name) for name in columns]
                schema = pa.schema((column.slot, arrow_type(column.type)) for column in asked)
                checked_batch(rows, node, table, schema, asked)
        except RgmaError as error:
            if not self._is_excused(entry.node, error):
                raise
            return None, [f"Producer {entry.id} did not answer: {error}"]
        return from_ipc(rows) if rows else None, warnings

    def _is_excused(self, node: str, error: RgmaError) -> bool:
        """A worker's error costs a query only that worker's rows."""
        return error.retry or self._engine.catalog.directory.nodes[node].is_worker

    async def _on_static(self, static: _Static, caller: Caller[None]) -> _Rows:
        await self._membership.replication.agree_on(static.schema, caller.node)
        producer, table = (
            self._resources.live.get(static.producer),
            self._engine.store.find(static.table).log.table,
        )
        if not (isinstance(producer, OnDemand) and table.id in producer.responders):
            return None, []
        return await producer.answer_static(static.reader, static.select, table, static.columns)


def _has_shared_rows(part: Part) -> bool:
    """Or may have, if it would take reading a file to tell."""
    if isinstance(part, Tail):
        return (
            bool(part.chunk.column(STORE.slot, pa.string()).null_count)
            if part.chunk.varies(STORE.slot)
            else not part.has(STORE.slot)
        )
    return STORE.slot not in part.entry.constants

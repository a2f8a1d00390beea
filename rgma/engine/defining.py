"""Carries out CREATE, ALTER and DROP, in the catalog and the store."""

import asyncio
from dataclasses import dataclass, field, replace

from rgma.catalog.catalog import Catalog, dropped_between
from rgma.catalog.changes import changed
from rgma.catalog.registry import Registry
from rgma.catalog.schema import Schema, View
from rgma.consumer.queries import Execution, Queries
from rgma.consumer.sources import Snapshot
from rgma.engine.call import Call
from rgma.language.literals import identifier
from rgma.language.statements import Definition
from rgma.mediator.planner import plan_query
from rgma.model.errors import PermanentError
from rgma.store.journal import Reply
from rgma.store.store import Store


@dataclass(frozen=True)
class Defining:
    catalog: Catalog
    registry: Registry
    store: Store
    queries: Queries
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def define(self, call: Call, statement: Definition) -> Reply:
        async with self._one_at_a_time:
            old = self.catalog.schema
            if (new := changed(old, statement)) is not old:
                await self._change(old, await self._with_views_bound(old, new))
        reply = {"ok": True}
        await self.store.journal.commit(self.store.recording(call.receipt(reply)))
        return reply

    async def _change(self, old: Schema, new: Schema) -> None:
        """The catalog's commit decides. A log is made before it, and deleted after it."""
        before = {table.id: table for table in old.tables.values()}
        touched = [table for table in new.tables.values() if before.get(table.id) is not table]
        for table in touched:
            if table.id in before:
                self.registry.check_alteration(table)
            else:
                await self.store.create(table)
        await self.catalog.change(new)
        for table in touched:
            self.store[table].log.redefine(table)
            self.registry.redefine(table)
        for table in dropped_between(old, new):
            self.registry.drop(table)
            await self.store.drop(table)
        for table in touched:
            if (period := before.get(table.id, table).latest) and period < (table.latest or float("inf")):
                await self.store[table].revive_latest()

    async def _with_views_bound(self, old: Schema, new: Schema) -> Schema:
        """Work out the columns of each view that the change touches, and refuse to break one."""
        touched = {found.name.folded for found in old.relations() if new.find(found.name) is not found}
        stale = {
            name: view
            for name, view in new.views.items()
            if old.views.get(name) is not view or view.reads & touched
        }
        if not stale:
            return new
        views = dict(new.views)
        for name, view in stale.items():
            try:
                async with self.queries.execution() as execution:
                    views[name] = await execution.call(_bound, view, new, execution)
            except PermanentError as error:
                if old.views.get(name) is not view:
                    raise
                raise PermanentError("conflict", f"That would break view {view.name}. {error}") from None
        return replace(new, views=views)


def _bound(view: View, schema: Schema, execution: Execution) -> View:
    plan = plan_query(f"FROM {identifier(view.name.vdb)}.{identifier(view.name.table)}", schema)
    columns = execution.session.columns(
        execution.sql(plan, (), [Snapshot(source, []) for source in plan.sources])
    )
    return replace(view, columns=tuple(columns), reads=plan.reads - {view.name.folded})

"""What each CREATE, ALTER and DROP makes of a schema. The same schema comes back if nothing changes."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import TypeVar

from rgma.catalog import tables
from rgma.catalog.schema import Index, Schema, Vdb, View
from rgma.language import statements as s
from rgma.model.errors import PermanentError, quoted
from rgma.model.table import DEFAULT_VDB, Name, Table

T = TypeVar("T")


def changed(schema: Schema, statement: s.Definition) -> Schema:
    match statement:
        case s.CreateSchema(vdb):
            if vdb.lower() in schema.vdbs:
                return schema
            return replace(schema, vdbs={**schema.vdbs, vdb.lower(): Vdb(tables.check_name(vdb))})
        case s.CreateTable():
            return _create_table(schema, statement)
        case s.AlterTable():
            return _alter_table(schema, statement)
        case s.CreateView():
            return _create_view(schema, statement)
        case s.CreateIndex():
            return _create_index(schema, statement)
        case s.Drop("SCHEMA"):
            return _drop_schema(schema, statement)
        case s.Drop("INDEX", name, if_exists):
            if name.folded not in schema.indexes and not if_exists:
                raise PermanentError("not_found", f"There is no index {quoted(str(name))}.")
            return replace(schema, indexes=_without(schema.indexes, [name.folded]))
        case s.Drop():
            return _drop_relation(schema, statement)


def _conflict(message: str) -> PermanentError:
    return PermanentError("conflict", message)


def _without(entries: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: entry for name, entry in entries.items() if name not in names}


def _users_vdb(schema: Schema, name: str) -> Vdb:
    if (vdb := schema.vdb(name)).built_in:
        raise PermanentError("forbidden", f"Schema {vdb.name} is the system's, and cannot be changed.")
    return vdb


def _placed(schema: Schema, name: Name) -> Name:
    return Name(_users_vdb(schema, name.vdb).name, tables.check_name(name.table))


def _create_table(schema: Schema, create: s.CreateTable) -> Schema:
    table = tables.define(secrets.token_hex(12), _placed(schema, create.name), create)
    existing = schema.find(table.name)
    if existing is None:
        return replace(schema, tables={**schema.tables, table.name.folded: table})
    if isinstance(existing, View):
        raise _conflict(f"There is already a view {existing.name}.")
    if not create.if_not_exists and (found := tables.differences(existing, table)):
        raise _conflict(f"Table {existing.name} exists with another definition: {'; '.join(found[:20])}.")
    return schema


def _alter_table(schema: Schema, alter: s.AlterTable) -> Schema:
    if alter.if_exists and not schema.find(alter.name):
        return schema
    old = schema.stored_table(alter.name)
    new = reduce(tables.alter, alter.changes, old)
    if new.name.folded != old.name.folded and schema.find(new.name):
        raise _conflict(f"There is already a table or view {new.name}.")
    indexes = {
        name: index
        for name, index in schema.indexes.items()
        if index.table_id != new.id or set(index.slots) <= new.by_slot.keys()
    }
    return replace(
        schema, tables={**_without(schema.tables, [old.name.folded]), new.name.folded: new}, indexes=indexes
    )


def _create_view(schema: Schema, create: s.CreateView) -> Schema:
    view = View(_placed(schema, create.name), create.sql, create.columns)
    existing = schema.find(view.name)
    if isinstance(existing, Table):
        raise _conflict(f"There is already a table {existing.name}.")
    if existing and not create.or_replace:
        if create.if_not_exists or (existing.sql, existing.renames) == (view.sql, view.renames):
            return schema
        raise _conflict(f"View {existing.name} exists as {existing.sql:.500}. CREATE OR REPLACE changes it.")
    return replace(schema, views={**schema.views, view.name.folded: view})


def _create_index(schema: Schema, create: s.CreateIndex) -> Schema:
    table = schema.stored_table(create.table)
    index = Index(
        _placed(schema, Name(table.name.vdb, create.name)), table.id, tables.slots_of(table, create.columns)
    )
    if (existing := schema.indexes.get(index.name.folded)) is None:
        return replace(schema, indexes={**schema.indexes, index.name.folded: index})
    if create.if_not_exists or (existing.table_id, existing.slots) == (index.table_id, index.slots):
        return schema
    raise _conflict(f"Index {existing.name} exists on other columns.")


def _drop_relation(schema: Schema, drop: s.Drop) -> Schema:
    if drop.if_exists and not schema.find(drop.name):
        return schema
    found = schema.relation(drop.name)
    _users_vdb(schema, found.name.vdb)
    if drop.kind != (kind := "VIEW" if isinstance(found, View) else "TABLE"):
        raise PermanentError("invalid_statement", f"{found.name} is a {kind.lower()}. Use DROP {kind}.")
    if not drop.cascade and (views := schema.views_on(found.name)):
        raise _conflict(f"View {views[0].name} reads {found.name}. Drop that first, or add CASCADE.")
    return _without_relations(schema, {found.name.folded})


def _drop_schema(schema: Schema, drop: s.Drop) -> Schema:
    name = drop.name.table.lower()
    if drop.if_exists and name not in schema.vdbs:
        return schema
    vdb = _users_vdb(schema, name)
    if name == DEFAULT_VDB:
        raise PermanentError("forbidden", "The default schema cannot be dropped.")
    inside = [found.name for found in schema.relations() if found.name.vdb == vdb.name]
    if inside and not drop.cascade:
        raise _conflict(f"Schema {vdb.name} holds {inside[0]}. Drop that first, or add CASCADE.")
    return replace(
        _without_relations(schema, {found.folded for found in inside}), vdbs=_without(schema.vdbs, [name])
    )


def _without_relations(schema: Schema, names: set[str]) -> Schema:
    kept = _without(schema.tables, names)
    ids = {table.id for table in kept.values()}
    return replace(
        schema,
        tables=kept,
        views={name: view for name, view in _without(schema.views, names).items() if not view.reads & names},
        indexes={name: index for name, index in schema.indexes.items() if index.table_id in ids},
    )

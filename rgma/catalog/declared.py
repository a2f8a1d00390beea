"""The schema that every node starts with: the system's tables, and those of its services.

None of it is in the catalog, which has only what admins have changed of it: rules and retention.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from importlib.resources.abc import Traversable

import xxhash

from rgma.catalog import rules
from rgma.catalog.schema import Schema, Vdb, View
from rgma.catalog.tables import define
from rgma.language import statements as s
from rgma.language.parser import parse_tokens
from rgma.model.errors import PermanentError
from rgma.model.service import Service
from rgma.model.table import DEFAULT_VDB, Name, Table

_BEFORE_A_GRANT = re.compile(r"^(?=GRANT\b)", re.MULTILINE)


def system_table(name: str, *, per_node: bool) -> Table:
    """The definition in sql/VDB/TABLE.sql."""
    parsed = Name.parse(name)
    create = parse_tokens((files("rgma.sql") / parsed.vdb / f"{parsed.table}.sql").read_text("utf-8"))
    assert isinstance(create, s.CreateTable)
    table = define(name, parsed, create)
    return replace(table, on_demand=True, host=table.column("node").slot if per_node else None)


def first_schema(system: Iterable[Table], services: Iterable[Service]) -> Schema:
    tables = {table.name.folded: table for table in system}
    vdbs = {table.name.vdb: Vdb(table.name.vdb, built_in=True) for table in tables.values()}
    schema = Schema({DEFAULT_VDB: Vdb(DEFAULT_VDB), **vdbs}, tables, {}, {}, {}, {})
    for service in services:
        schema = replace(schema, vdbs={**schema.vdbs, service.name.lower(): Vdb(service.name)})
        for file in sorted(service.sql.iterdir(), key=lambda file: file.name):
            if file.name.endswith(".sql"):
                schema = _with_file(schema, service.name, file)
    return schema


def _with_file(schema: Schema, vdb: str, file: Traversable) -> Schema:
    name = Name(vdb, file.name.removesuffix(".sql"))
    create, *grants = map(parse_tokens, _BEFORE_A_GRANT.split(file.read_text("utf-8")))
    made: Table | View
    match create:
        case s.CreateTable():
            id = xxhash.xxh3_128_hexdigest(name.folded.encode())[:24]  # The same at every node.
            made = replace(define(id, name, create), is_services=True)
            schema = replace(schema, tables={**schema.tables, name.folded: made})
        case s.CreateView():
            made = View(name, create.sql, create.columns)
            schema = replace(schema, views={**schema.views, name.folded: made})
        case _:
            raise PermanentError("invalid_statement", f"{file} does not start by creating a table or view.")
    for grant in grants:
        assert isinstance(grant, s.Grant)
        schema = rules.granted(schema, made, grant)
    return schema


def check_services_kept(old: Schema, new: Schema) -> None:
    for found in (found for found in old.relations() if found.is_services):
        now = new.find(found.name)
        if now != (found.kept_like(now) if isinstance(found, Table) and isinstance(now, Table) else found):
            raise PermanentError(
                "forbidden", f"{found.name} is a service's. Only its rules and retention can change."
            )

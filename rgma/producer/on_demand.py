"""Tables whose rows a function in this process makes, each time that they are read."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

import pyarrow as pa

from rgma.bulk.types import arrow_type
from rgma.catalog.tables import define
from rgma.language.parser import parse
from rgma.language.statements import CreateTable
from rgma.model.caller import Principal
from rgma.model.table import Name, Table
from rgma.store.chunk import Chunk

# Gives the rows that a caller may see: stored values by column name.
Rows = Iterable[Mapping[str, Any]]
Measure = Callable[[Principal], Rows | Awaitable[Rows]]


def declared_table(name: str, *, per_node: bool) -> Table:
    """The definition in sql/VDB/TABLE.sql."""
    parsed = Name.parse(name)
    create = parse((files("rgma.sql") / parsed.vdb / f"{parsed.table}.sql").read_text("utf-8"))
    assert isinstance(create, CreateTable)
    return replace(define(name, parsed, create), on_demand=True, per_node=per_node)


async def measured(table: Table, measure: Measure, principal: Principal) -> Chunk:
    made = measure(principal)
    rows = list(await made if isinstance(made, Awaitable) else made)
    columns = {c.slot: pa.array([row[c.name] for row in rows], arrow_type(c.type)) for c in table.columns}
    return Chunk(pa.record_batch(columns), {})

"""Tables whose rows a function in this process makes, each time that they are read."""

from collections.abc import Callable, Iterable, Mapping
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

# Gives the rows that a caller may see: stored values by column name.
Measure = Callable[[Principal], Iterable[Mapping[str, Any]]]


def declared_table(name: str) -> Table:
    """The definition in sql/VDB/TABLE.sql."""
    parsed = Name.parse(name)
    create = parse((files("rgma.sql") / parsed.vdb / f"{parsed.table}.sql").read_text("utf-8"))
    assert isinstance(create, CreateTable)
    return replace(define(name, parsed, create), on_demand=True)


def measured(table: Table, measure: Measure, principal: Principal) -> pa.RecordBatch:
    rows = list(measure(principal))
    return pa.record_batch(
        {
            column.slot: pa.array([row[column.name] for row in rows], arrow_type(column.type))
            for column in table.columns
        }
    )

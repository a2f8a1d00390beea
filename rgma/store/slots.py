"""The Arrow types of stored columns, by slot."""

import pyarrow as pa

from rgma.bulk.types import arrow_type
from rgma.model.hidden import HIDDEN
from rgma.model.table import Column, Table

Types = dict[str, pa.DataType]


def types_of(columns: tuple[Column, ...]) -> Types:
    return {column.slot: arrow_type(column.type) for column in columns}


def stored_types(table: Table) -> Types:
    return types_of((*table.columns, *HIDDEN))

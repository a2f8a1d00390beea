"""The columns that every stored row has besides the user's.

Most are the same for a whole batch, and are then kept once: see `Chunk`.
"""

import pyarrow as pa

from rgma.bulk.types import arrow_type
from rgma.model.table import METADATA, Column, Table
from rgma.model.types import ColumnType, Kind

POSITION = Column("_position", "RgmaPosition", ColumnType(Kind.BIGINT))
ARRIVAL = Column("_arrival", "RgmaArrival", ColumnType(Kind.TIMESTAMP))
PRODUCER = Column("_producer", "RgmaProducer", ColumnType(Kind.VARCHAR))
CALLER = Column("_caller", "RgmaCaller", ColumnType(Kind.VARCHAR))
STORE = Column("_store", "RgmaStore", ColumnType(Kind.VARCHAR))  # NULL is the store that producers share.
TOMBSTONE = Column("_tombstone", "RgmaTombstone", ColumnType(Kind.BOOLEAN))  # TRUE or NULL.

# The version that a row stands for. A tombstone names the one that it retires; NULL is the row itself.
ORIGIN_LOG = Column("_origin_log", "RgmaOriginLog", ColumnType(Kind.VARCHAR))
ORIGIN_POSITION = Column("_origin_position", "RgmaOriginPosition", ColumnType(Kind.BIGINT))

HIDDEN = (*METADATA, POSITION, ARRIVAL, PRODUCER, CALLER, STORE, TOMBSTONE, ORIGIN_LOG, ORIGIN_POSITION)

Types = dict[str, pa.DataType]


def types_of(columns: tuple[Column, ...]) -> Types:
    return {column.slot: arrow_type(column.type) for column in columns}


def stored_types(table: Table) -> Types:
    return types_of((*table.columns, *HIDDEN))

"""The columns that every stored row has besides the user's."""

from rgma.model.table import METADATA, Column
from rgma.model.types import ColumnType, Kind

POSITION = Column("_position", "RgmaPosition", ColumnType(Kind.BIGINT))
ARRIVAL = Column("_arrival", "RgmaArrival", ColumnType(Kind.TIMESTAMP))
PRODUCER = Column("_producer", "RgmaProducer", ColumnType(Kind.VARCHAR))
CALLER = Column("_caller", "RgmaCaller", ColumnType(Kind.VARCHAR))
STORE = Column("_store", "RgmaStore", ColumnType(Kind.VARCHAR))  # NULL is the store that producers share.
TOMBSTONE = Column("_tombstone", "RgmaTombstone", ColumnType(Kind.BOOLEAN))  # TRUE or NULL.

# The version that a row stands for: an archived row's at its source, or the one that a tombstone
# retires. Where the position and arrival are NULL, they are the row's own.
ORIGIN_LOG = Column("_origin_log", "RgmaOriginLog", ColumnType(Kind.BIGINT))
ORIGIN_POSITION = Column("_origin_position", "RgmaOriginPosition", ColumnType(Kind.BIGINT))
ORIGIN_ARRIVAL = Column("_origin_arrival", "RgmaOriginArrival", ColumnType(Kind.TIMESTAMP))
ORIGIN = (ORIGIN_ARRIVAL, ORIGIN_LOG, ORIGIN_POSITION)
VERSION = (*ORIGIN, TOMBSTONE)  # With the timestamp before them, these order the versions of a key.
OWN = {ORIGIN_POSITION: POSITION, ORIGIN_ARRIVAL: ARRIVAL}

# TRUE for an archive's copy of a latest row that had outlived its history. It is no part of history.
OUTLIVED = Column("_outlived", "RgmaOutlived", ColumnType(Kind.BOOLEAN))

HIDDEN = (*METADATA, POSITION, ARRIVAL, PRODUCER, CALLER, STORE, TOMBSTONE, *ORIGIN, OUTLIVED)


def log_number(log: str) -> int:
    """A log's id, as ORIGIN_LOG has it."""
    return int(log, 16)


def log_named(number: int) -> str:
    return f"{number:015x}"


def value_sql(column: Column) -> str:
    return f"coalesce({column.slot}, {OWN[column].slot})" if column in OWN else column.slot

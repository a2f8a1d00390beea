"""Column types, and the names that SQL knows them by."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from rgma.model.errors import PermanentError


class Kind(StrEnum):
    BOOLEAN = "BOOLEAN"
    SMALLINT = "SMALLINT"
    INTEGER = "INTEGER"
    BIGINT = "BIGINT"
    REAL = "REAL"
    DOUBLE = "DOUBLE"
    DECIMAL = "DECIMAL"
    CHAR = "CHAR"
    VARCHAR = "VARCHAR"
    BLOB = "BLOB"
    DATE = "DATE"
    TIME = "TIME"
    TIMESTAMP = "TIMESTAMP"
    TIMESTAMP_NS = "TIMESTAMP_NS"


INTEGER_BITS = {Kind.SMALLINT: 16, Kind.INTEGER: 32, Kind.BIGINT: 64}
FLOATS = frozenset({Kind.REAL, Kind.DOUBLE})
NUMBERS = frozenset({*INTEGER_BITS, *FLOATS, Kind.DECIMAL})
TEXTS = frozenset({Kind.CHAR, Kind.VARCHAR})
TIMESTAMPS = frozenset({Kind.TIMESTAMP, Kind.TIMESTAMP_NS})
TIMES = frozenset({*TIMESTAMPS, Kind.DATE, Kind.TIME})

_ALIASES = {
    Kind.BOOLEAN: ["BOOL", "LOGICAL"],
    Kind.SMALLINT: ["INT2", "INT16", "SHORT", "TINYINT"],
    Kind.INTEGER: ["INT", "INT4", "INT32"],
    Kind.BIGINT: ["INT8", "INT64", "LONG"],
    Kind.REAL: ["FLOAT4"],
    # FLOAT is eight bytes, as in PostgreSQL: four would round what users store.
    Kind.DOUBLE: ["DOUBLE PRECISION", "FLOAT8", "FLOAT"],
    Kind.DECIMAL: ["NUMERIC", "DEC"],
    Kind.CHAR: ["CHARACTER", "BPCHAR"],
    Kind.VARCHAR: ["TEXT", "STRING", "CHARACTER VARYING", "CHAR VARYING", "NVARCHAR"],
    Kind.BLOB: ["BYTEA", "BINARY", "VARBINARY"],
    Kind.TIME: ["TIME WITHOUT TIME ZONE"],
    Kind.TIMESTAMP: ["DATETIME", "TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITHOUT TIME ZONE"],
}
_KINDS = {name: kind for kind in Kind for name in [kind.value, *_ALIASES.get(kind, [])]}
_SIZES = re.compile(r"\(\s*([0-9]{1,9})\s*(?:,\s*([0-9]{1,9})\s*)?\)")


@dataclass(frozen=True, slots=True)
class ColumnType:
    kind: Kind
    size: int | None = None  # The most characters of text, or digits of a DECIMAL.
    scale: int = 0
    precision: int = field(default=0, compare=False)  # Of a time, as declared. It bounds no value.

    def __str__(self) -> str:
        if self.kind is Kind.DECIMAL:
            return f"DECIMAL({self.size},{self.scale})"
        return self.kind.value if self.size is None else f"{self.kind}({self.size})"

    @staticmethod
    def parse(text: str) -> "ColumnType":
        kind = _KINDS.get(" ".join(_SIZES.sub(" ", text, count=1).upper().split()))
        if kind is None:
            raise PermanentError("unsupported", f"{text} is not a column type. Use one of {', '.join(Kind)}.")
        found = _SIZES.search(text)
        if found is None:
            return ColumnType(kind, 18, 3) if kind is Kind.DECIMAL else ColumnType(kind)
        size, scale = int(found[1]), int(found[2] or 0)
        if kind is Kind.DECIMAL and 1 <= size <= 38 and scale <= size:
            return ColumnType(kind, size, scale)
        if found[2] is None:
            if kind in TEXTS and size > 0:
                return ColumnType(kind, size)
            if kind in (Kind.TIMESTAMP, Kind.TIME) and size <= 6:
                return ColumnType(kind, precision=size)
            if kind is Kind.TIMESTAMP and size <= 9:
                return ColumnType(Kind.TIMESTAMP_NS, precision=size)
        raise PermanentError("invalid_statement", f"{text} is not a size that {kind} can have.")

    def holds_all_of(self, other: "ColumnType") -> bool:
        """Whether every value of `other` fits this type unchanged."""
        if self.kind in TEXTS and other.kind in TEXTS:
            return self.size is None or (other.size is not None and other.size <= self.size)
        if self.kind in INTEGER_BITS and other.kind in INTEGER_BITS:
            return INTEGER_BITS[other.kind] <= INTEGER_BITS[self.kind]
        if self.kind is Kind.DECIMAL and other.kind is Kind.DECIMAL:
            return other.scale <= self.scale and other.whole_digits <= self.whole_digits
        if self.kind is Kind.DOUBLE:
            return other.kind in (Kind.SMALLINT, Kind.INTEGER, Kind.REAL, Kind.DOUBLE)
        return self == other

    @property
    def whole_digits(self) -> int:
        return (self.size or 0) - self.scale

    @property
    def in_duckdb(self) -> str:
        return "VARCHAR" if self.kind in TEXTS else str(self)

"""PEP 249's type objects and constructors. Ticks give UTC, as a naive time is here."""

from datetime import UTC, date, datetime, time

Date, Time, Timestamp, Binary = date, time, datetime, bytes


def TimestampFromTicks(ticks: float) -> datetime:
    return datetime.fromtimestamp(ticks, UTC).replace(tzinfo=None)


def DateFromTicks(ticks: float) -> date:
    return TimestampFromTicks(ticks).date()


def TimeFromTicks(ticks: float) -> time:
    return TimestampFromTicks(ticks).time()


class _Family:
    """Equal to the type code, which is the SQL name, of each of its types."""

    def __init__(self, *names: str) -> None:
        self._names = frozenset(names)

    def __eq__(self, code: object) -> bool:
        if not isinstance(code, str):
            return code is self
        return not code.endswith("]") and code.partition("(")[0].partition(" ")[0] in self._names

    def __hash__(self) -> int:
        return hash(self._names)


_SIGNED = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")

STRING = _Family("VARCHAR", "ENUM", "JSON")
BINARY = _Family("BLOB")
NUMBER = _Family(*_SIGNED, *(f"U{name}" for name in _SIGNED), "BIGNUM", "FLOAT", "DOUBLE", "DECIMAL")
DATETIME = _Family("DATE", "TIME", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS")
ROWID = _Family()

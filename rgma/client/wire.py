"""Python values as the node reads them from JSON."""

import math
import numbers
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any

from rgma.model.errors import PermanentError, quoted
from rgma.model.types import TIMES, ColumnType, Kind
from rgma.model.values import as_text, blob_text


def is_null(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NaTType", "NAType")  # pandas has its own.


def json_value(value: Any) -> Any:
    """The value as a JSON scalar that a column of its type reads back unchanged."""
    return _typed(value)[1]


def json_stored(stored: Any, column_type: ColumnType) -> Any:
    """The same, for a value that a column has already coerced."""
    if stored is not None and column_type.kind in TIMES:
        return as_text(stored, column_type)
    return json_value(stored)


def parameter(value: Any) -> Any:
    column_type, scalar = _typed(value)
    return scalar if column_type is None else {"type": str(column_type), "value": scalar}


def _typed(value: Any) -> tuple[Kind | ColumnType | None, Any]:
    """A JSON scalar, and the type to read it as where JSON has none."""
    if type(value) in (bool, int, NoneType):
        return None, value
    if isinstance(value, str):
        return None, str.__str__(value)  # Plain text, also from an enum or NumPy.
    if isinstance(value, bytes | bytearray | memoryview):
        return Kind.BLOB, blob_text(bytes(value))
    if isinstance(value, Decimal) and value.is_finite():
        scale = max(0, -int(value.as_tuple().exponent))
        digits = max(1, max(0, value.adjusted() + 1) + scale)
        return ColumnType(Kind.DECIMAL, digits, scale), format(value, "f") if digits < 100 else str(value)
    if is_null(value):
        return None, None
    if isinstance(value, datetime):
        return Kind.TIMESTAMP_NS if getattr(value, "nanosecond", 0) else Kind.TIMESTAMP, value.isoformat()
    if isinstance(value, date | time):
        return Kind.DATE if isinstance(value, date) else Kind.TIME, value.isoformat()
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        if value.dtype.kind == "M" and isinstance(value.item(), int):  # Finer than `datetime` goes.
            return Kind.TIMESTAMP_NS, str(value)
        if value.dtype.kind != "f":
            return _typed(value.item())
    if isinstance(value, numbers.Integral):
        return None, int(value)
    if isinstance(value, numbers.Real | Decimal):
        if math.isfinite(number := float(value)):
            return None, number
        return Kind.DOUBLE, "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    raise PermanentError(
        "invalid_value", f"{quoted(value)} is a {type(value).__name__}, which SQL cannot take."
    )

"""A predicate over a batch, by Arrow's kernels. `rgma.model.predicate.matches` is the same for one row."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rgma.bulk.types import arrow_type
from rgma.model.predicate import And, Compare, IsNull, OneOf, Or, Predicate
from rgma.model.table import Column
from rgma.model.types import FLOATS

ColumnReader = Callable[[str, pa.DataType], pa.Array]

_KERNELS = {
    "=": "equal",
    "<>": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def mask(predicate: Predicate, read: ColumnReader, rows: int) -> np.ndarray:
    """Whether each row matches."""
    match predicate:
        case And(parts):
            return reduce(np.logical_and, (mask(part, read, rows) for part in parts), np.ones(rows, np.bool_))
        case Or(parts):
            return reduce(np.logical_or, (mask(part, read, rows) for part in parts), np.zeros(rows, np.bool_))
    values = comparable(predicate.column, read)
    match predicate:
        case Compare(_, "like" | "not like" as op, pattern):
            # Arrow's own LIKE takes a backslash for an escape, and SQL's does not.
            regex = "".join({"%": ".*", "_": "."}.get(mark, f"\\x{{{ord(mark):x}}}") for mark in pattern)
            found = pc.match_substring_regex(values, f"(?s)^{regex}$")
            found = found if op == "like" else pc.invert(found)
        case Compare(column, op, constant):
            found = pc.call_function(_KERNELS[op], [values, pa.scalar(constant, values.type)])
            if column.type.kind in FLOATS and op in (">", ">="):
                found = pc.or_(found, pc.is_nan(values))
        case OneOf(column, constants, negated):
            found = pc.is_in(values, value_set(column, list(constants)))
            if negated:
                found = pc.and_not(values.is_valid(), found)
        case IsNull(_, negated):
            found = values.is_valid() if negated else values.is_null()
    return np.asarray(found.fill_null(False) if found.null_count else found)


def comparable(column: Column, read: ColumnReader) -> pa.Array:
    return _one_zero(read(column.slot, arrow_type(column.type)))


def value_set(column: Column, values: list[object]) -> pa.Array:
    return _one_zero(pa.array(values, arrow_type(column.type)))


def _one_zero(values: pa.Array) -> pa.Array:
    """Arrow's sets tell -0.0 from 0.0, and SQL does not."""
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values

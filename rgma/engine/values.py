"""The cells of an INSERT, as values that fit their columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from rgma.bulk.coerce import coerce_array, coerce_texts, coerce_values
from rgma.bulk.types import stored_values
from rgma.language.literals import Parameter, Typed
from rgma.language.statements import Cells, Expression, Insert, Placeholder
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.table import Column, Table
from rgma.model.types import TEXTS, Kind
from rgma.model.values import as_text
from rgma.store.commit import Row

_NEED_QUOTES = frozenset({*TEXTS, Kind.BLOB})


def target_columns(table: Table, names: tuple[str, ...] | None, given: int) -> tuple[Column, ...]:
    columns = table.columns if names is None else table.writable(names)
    if names is None and given < len(columns):
        # As in PostgreSQL. A producer that was written before ADD COLUMN then runs on.
        return table.writable(tuple(column.name for column in columns[:given]))
    if given != len(columns):
        listed = ", ".join(column.name for column in columns)
        raise PermanentError(
            "invalid_statement", f"There are {given} values for the {len(columns)} columns {listed:.500}."
        )
    return columns


def expressions(insert: Insert) -> Iterator[Expression]:
    return (value for values, _ in insert.cells for value in values if isinstance(value, Expression))


def resolved(
    insert: Insert, columns: Sequence[Column], parameters: Sequence[Parameter], results: Iterator[pa.Array]
) -> list[Cells]:
    """The cells with a value in place of each parameter, and of each of the `expressions` in turn."""

    def resolve(value: Any, column: Column, row: int) -> Any:
        if isinstance(value, Placeholder):
            value = parameters[value.number - 1]
            if isinstance(value, Typed):
                return None if value.stored is None else as_text(value.stored, value.type)
        elif isinstance(value, Expression):
            try:
                stored = stored_values(coerce_array(next(results), column))[0]
            except RgmaError as error:
                raise error.shifted(row) from None
            return None if stored is None else as_text(stored, column.type)
        return value

    return [
        ([resolve(value, column, row) for row, value in enumerate(values)], first_unquoted)
        for (values, first_unquoted), column in zip(insert.cells, columns, strict=True)
    ]


def as_rows(cells: Sequence[Cells], columns: Sequence[Column]) -> list[Row]:
    pairs = _checked(cells, columns)
    return [
        {column.slot: column.coerce(values[row], row) for values, column in pairs}
        for row in range(len(pairs[0][0]))
    ]


def as_batch(cells: Sequence[Cells], columns: Sequence[Column], *, all_text: bool) -> pa.RecordBatch:
    coerce = coerce_texts if all_text else coerce_values
    return pa.record_batch(
        {column.slot: coerce(values, column) for values, column in _checked(cells, columns)}
    )


def _checked(cells: Sequence[Cells], columns: Sequence[Column]) -> list[tuple[Sequence[Any], Column]]:
    """Each column with its values. Text needs its quotes, or 0870 could pass for 870."""
    pairs = []
    for (values, unquoted), column in zip(cells, columns, strict=True):
        if unquoted is not None and column.type.kind in _NEED_QUOTES:
            message = (
                f"{values[unquoted]!s:.80} does not fit column {column.name} {column.type}: put it in quotes."
            )
            raise PermanentError("invalid_value", message, unquoted)
        pairs.append((values, column))
    return pairs


def one_row(result: pa.RecordBatch | None, expressions: int) -> list[pa.Array]:
    if result is None or result.shape != (1, expressions):
        raise PermanentError("invalid_statement", "Each expression in VALUES must give one value.")
    return list(result.columns)

"""A statement with its parameters. It is its own handle and ticket, so the node keeps nothing for it."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from rgma.bulk.budget import CELL_BYTES
from rgma.bulk.decode import decode
from rgma.bulk.types import stored_values
from rgma.engine.values import expressions
from rgma.language.literals import Parameter, Typed, parameter_from_json, parameter_to_json
from rgma.language.statements import Insert, Placeholder
from rgma.model.errors import PermanentError
from rgma.model.formats import Format
from rgma.model.table import Name
from rgma.model.types import FLOATS, INTEGER_BITS, TEXTS, Kind
from rgma.server.flight.framing import schema_of
from rgma.server.flight.ingest import table_for
from rgma.server.flight.protobuf import Bytes

Parameters = Sequence[Parameter]

_PLAIN = frozenset({Kind.BOOLEAN, *INTEGER_BITS, *FLOATS, *TEXTS})
_HANDLE = msgspec.msgpack.Decoder(tuple[str, list[Any]])


def handle_of(sql: str, parameters: Parameters = ()) -> bytes:
    values = [parameter_to_json(value) if isinstance(value, Typed) else value for value in parameters]
    return msgspec.msgpack.encode((sql, values))


def in_handle(handle: Bytes) -> tuple[str, Parameters]:
    try:
        sql, values = _HANDLE.decode(handle)
    except (ValueError, RecursionError):
        raise PermanentError("invalid_request", "That is no handle of a statement.") from None
    return sql, [parameter_from_json(value, number) for number, value in enumerate(values, 1)]


def parameter_rows(stream: pa.NativeFile, limit: int) -> list[Parameters]:
    """They are checked as a table's rows would be. With no columns, the statement runs once."""
    if not (schema := schema_of(stream)):
        return [()]
    table, size = table_for(Name("", "parameters"), schema), 0
    rows: list[Parameters] = []
    for batch in decode(stream, Format.ARROW, table, limit):
        if (size := size + max(batch.nbytes, CELL_BYTES * len(batch) * len(schema))) > limit:
            message = "The parameters are over what limits.statement_mb allows. Ingest the rows instead."
            raise PermanentError("too_large", message)
        columns = [
            values if column.type.kind in _PLAIN else [Typed(column.type, value) for value in values]
            for column, values in zip(table.columns, map(stored_values, batch.columns), strict=True)
        ]
        rows += zip(*columns, strict=True)
    return rows


def repeated(insert: Insert, times: int, limit: int) -> Insert | None:
    """One INSERT that takes all the runs' parameters, end to end. None if a value is an expression."""
    if any(expressions(insert)):
        return None
    constants = (
        value for values, _ in insert.cells for value in values if not isinstance(value, Placeholder)
    )
    if times * sum(CELL_BYTES + len(str(value)) for value in constants) > limit:
        message = (
            "With its constants in every row, the INSERT is over limits.batch_mb. Ingest the rows instead."
        )
        raise PermanentError("too_large", message)
    cells = []
    for values, first_unquoted in insert.cells:
        column = [
            Placeholder(run * insert.parameters + value.number) if isinstance(value, Placeholder) else value
            for run in range(times)
            for value in values
        ]
        cells.append((column, first_unquoted))
    return insert._replace(cells=cells, parameters=insert.parameters * times)

"""Values as SQL text, and the parameters that callers send."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rgma.model.errors import PermanentError, quoted
from rgma.model.table import Column
from rgma.model.types import ColumnType
from rgma.model.values import as_text


@dataclass(frozen=True, slots=True)
class Typed:
    """A parameter of a type that JSON lacks."""

    type: ColumnType
    stored: Any


Parameter = bool | int | float | Decimal | str | Typed | None


def parameter_from_json(value: Any, number: int) -> Parameter:
    if isinstance(value, Parameter):
        return value
    if isinstance(value, dict) and value.keys() == {"type", "value"} and isinstance(value["type"], str):
        type = ColumnType.parse(value["type"])
        return Typed(type, Column("", f"${number}", type).coerce(value["value"]))
    raise PermanentError(
        "invalid_request",
        f'Parameter {number} is {quoted(value)}. Send a scalar, or {{"type": …, "value": …}}.',
    )


def check_parameter_count(wanted: int, given: int) -> None:
    if wanted != given:
        raise PermanentError(
            "invalid_statement", f"The statement takes {wanted} parameters, but {given} were sent."
        )


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def text_literal(text: str) -> str:
    literal = "'" + text.replace("'", "''") + "'"
    # SQL text cannot hold a NUL.
    return "concat(" + literal.replace("\0", "', chr(0), '") + ")" if "\0" in text else literal


def typed_literal(stored: Any, type: ColumnType) -> str:
    return f"CAST({'NULL' if stored is None else text_literal(as_text(stored, type))} AS {type.in_duckdb})"


def parameter_literal(value: Parameter) -> str:
    """Numbers are cast, since a bare one in ORDER BY or GROUP BY would mean a column."""
    match value:
        case None:
            return "NULL"
        case Typed(type, stored):
            return typed_literal(stored, type)
        case str():
            return text_literal(value)
        case bool():
            return f"CAST({value} AS BOOLEAN)"
        case int():
            bits = value.bit_length()
            name = (
                "INTEGER" if bits < 32 else "BIGINT" if bits < 64 else "HUGEINT" if bits < 128 else "DOUBLE"
            )
            return f"CAST('{value}' AS {name})"
        case float() | Decimal():
            return f"CAST('{value}' AS DOUBLE)"

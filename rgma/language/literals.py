"""Values as SQL text, and the parameters that callers send."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rgma.model.errors import PermanentError, quoted
from rgma.model.predicate import And, Compare, IsNull, OneOf, Or, Predicate
from rgma.model.table import Column
from rgma.model.table import identifier as identifier
from rgma.model.table import qualified as qualified
from rgma.model.types import ColumnType, Kind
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


def parameter_to_json(value: Parameter) -> Any:
    """For a query, to which a fraction is a DOUBLE however many digits it has."""
    if isinstance(value, Typed):
        text = None if value.stored is None else as_text(value.stored, value.type)
        return {"type": str(value.type), "value": text}
    if isinstance(value, Decimal | float):
        return parameter_to_json(Typed(ColumnType(Kind.DOUBLE), float(value)))
    return value


def check_parameter_count(wanted: int, given: int) -> None:
    if wanted != given:
        raise PermanentError(
            "invalid_statement", f"The statement takes {wanted} parameters, but {given} were sent."
        )


def text_literal(text: str) -> str:
    literal = "'" + text.replace("'", "''") + "'"
    # SQL text cannot hold a NUL.
    return "concat(" + literal.replace("\0", "', chr(0), '") + ")" if "\0" in text else literal


def typed_literal(stored: Any, type: ColumnType) -> str:
    return f"CAST({'NULL' if stored is None else text_literal(as_text(stored, type))} AS {type.in_duckdb})"


def predicate_sql(predicate: Predicate, *, by_name: bool = False) -> str:
    """Columns go by slot, unless `by_name`. DuckDB reads each quoted value as its column's type."""
    if isinstance(predicate, And | Or):
        parts = [predicate_sql(part, by_name=by_name) for part in predicate.parts]
        return (
            f"({' AND '.join(parts) or 'true'})"
            if isinstance(predicate, And)
            else f"({' OR '.join(parts) or 'false'})"
        )
    column = predicate.column
    label = identifier(column.name) if by_name else column.slot
    match predicate:
        case Compare(_, op, value):
            return f"{label} {op} {text_literal(as_text(value, column.type))}"
        case OneOf(_, values, negated):
            listed = ", ".join(text_literal(as_text(value, column.type)) for value in sorted(values))
            return f"{label} {'NOT ' * negated}IN ({listed})"
        case IsNull(_, negated):
            return f"{label} IS {'NOT ' * negated}NULL"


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

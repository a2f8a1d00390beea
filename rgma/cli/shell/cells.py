"""Values of the node's JSON as text to show."""

from collections.abc import Sequence
from types import NoneType
from typing import Any

from rgma.cli.running import printable
from rgma.cli.shell.rows import Number

NULL = "NULL"


def column_cells(values: Sequence[Any]) -> Sequence[str]:
    """Most columns need no change, which is found without a Python call for each value."""
    try:
        whole, has_nulls = "".join(values), False
    except TypeError:
        if not set(map(type, values)) <= {str, Number, NoneType}:
            return list(map(_cell, values))
        whole, has_nulls = "".join(filter(None, values)), True
    if not whole.isprintable() or NULL in whole:
        return list(map(_cell, values))
    return [NULL if value is None else value for value in values] if has_nulls else values


def _cell(value: Any) -> str:
    return printable(value if isinstance(value, str) and value != NULL else _literal(value))


def _literal(value: Any) -> str:
    match value:
        case None:
            return NULL
        case bool():
            return str(value).lower()
        case Number():
            return value
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    return "'" + str(value).replace("'", "''") + "'"

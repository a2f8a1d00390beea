"""Values of the node's JSON as text to show."""

from collections.abc import Sequence
from typing import Any

from rgma.cli.running import printable
from rgma.cli.shell.rows import Number

NULL = "NULL"


def column_cells(values: Sequence[Any]) -> Sequence[str]:
    """Most columns need no change, which is found without a Python call for each value."""
    try:
        whole = "".join(values)
    except TypeError:
        return list(map(_cell, values))
    return values if whole.isprintable() and NULL not in whole else list(map(_cell, values))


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

"""Keeps the UTC offset of a time in a query.

DuckDB reads '02:30+02:00' as 02:30 wherever it needs a TIMESTAMP. Only its binder knows which
literals those are, and which are text to compare with text, so ask it.
"""

import re
from collections.abc import Iterator

import msgspec

from rgma.language.literals import text_literal
from rgma.language.tree import Node, walk
from rgma.model.errors import PermanentError, quoted
from rgma.model.types import TIMESTAMPS, ColumnType, Kind
from rgma.model.values import as_text, coercer
from rgma.store.duck import Session

_WITH_OFFSET = re.compile(r"[0-9]:[0-9.:]++ ?[+-](?!00(?::?00)?\s*')[0-9]{2}(?::?[0-9]{2})?\s*'")
_NAIVE = ("TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP_MS", "TIMESTAMP_S")


def has_offsets(sql: str) -> bool:
    return bool(_WITH_OFFSET.search(sql))


def with_offsets_converted(sql: str, probe: str, session: Session) -> str:
    """`probe` is the same query over empty sources, since DuckDB cannot show a plan that scans Arrow."""
    bound = msgspec.json.decode(session.value(f"SELECT json_serialize_plan({text_literal(probe)})"))
    if bound["error"]:
        session.columns(probe)  # Raises the same error in the usual form.
        raise PermanentError("unsupported", "This query cannot take times with an offset. Write them in UTC.")
    encoded, pieces, done = sql.encode(), [], 0  # DuckDB counts bytes.
    shift = len(encoded) - len(probe.encode())
    for (start, length), utc in sorted(dict(_literals_cast_to_timestamps(bound)).items()):
        pieces += [encoded[done : start + shift].decode(), text_literal(utc)]
        done = start + shift + length
    return "".join([*pieces, encoded[done:].decode()])


def _literals_cast_to_timestamps(bound: Node) -> Iterator[tuple[tuple[int, int], str]]:
    for node in walk(bound):
        if node.get("type") == "OPERATOR_CAST" and (type_name := node["return_type"]["id"]) in _NAIVE:
            literal = node["children"][0]
            text = literal.get("value", {}).get("value")
            if isinstance(text, str) and has_offsets(f"{text}'"):
                yield (literal["query_location"], literal["query_location_length"]), _in_utc(text, type_name)


def _in_utc(text: str, type_name: str) -> str:
    type = ColumnType(Kind(type_name) if type_name in TIMESTAMPS else Kind.TIMESTAMP)
    try:
        return as_text(coercer(type)(text), type)
    except ValueError as reason:
        raise PermanentError("invalid_value", f"{quoted(text)} does not fit {type}: {reason}.") from None

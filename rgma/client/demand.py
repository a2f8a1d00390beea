"""What an on-demand producer's function is asked, and how its rows become an answer. No I/O."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from rgma.bulk.coerce import coerce_texts
from rgma.client import frames, protocol
from rgma.client.rows import by_name, plain_line
from rgma.client.values import python_rows
from rgma.model.errors import PermanentError, quoted
from rgma.model.formats import Format
from rgma.model.table import Table

Filter = tuple[str, str, Any]


def takes_filters(function: Callable[..., Any]) -> bool:
    """A parameter with a default, as in `lambda host=host: …`, is left alone unless it is `filters`."""
    signature = inspect.signature(function)
    if "filters" not in signature.parameters:
        with suppress(TypeError):
            signature.bind()
            return False
    try:
        signature.bind([])
    except TypeError:
        raise PermanentError(
            "invalid_request", f"An on-demand function takes () or (filters), not {signature}."
        ) from None
    return True


def filters_in(tree: list[Any], table: Table) -> Iterator[Filter]:
    """The parts of a predicate that are ANDed tests of one column. The node applies the rest."""
    op, *operands = tree
    if op == "and":
        for part in operands:
            yield from filters_in(part, table)
    elif op not in ("or", "like", "not like"):
        name, *texts = operands
        with suppress(PermanentError):  # Such as a column that is newer than `table`.
            column = table.column(name)
            values = [row[0] for row in python_rows(pa.record_batch({name: coerce_texts(texts, column)}))]
            value = values if op in ("in", "not in") else values[0] if values else None
            yield column.name, "!=" if op == "<>" else op, value


def answer(request: str, rows: Any) -> protocol.Request:
    """The node stamps and checks the rows, as only it knows whether the table has been altered."""
    if _is_frame(rows):
        body = frames.whole_body(rows)
        return protocol.answer(request, body or b"", Format.ARROW if body else Format.JSONL)
    if not isinstance(rows, Iterable):
        raise PermanentError("invalid_value", f"The function returned {quoted(rows)}, not dicts or a frame.")
    return protocol.answer(request, b"".join(map(plain_line, _dicts(rows))), Format.JSONL)


def _dicts(items: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """A generator may yield its rows one at a time, or in lists and frames."""
    for item in items:
        if isinstance(item, list):
            yield from map(by_name, item)
        elif not _is_frame(item):
            yield by_name(item)
        elif body := frames.whole_body(item):
            yield from frames.rows_in(body)


def _is_frame(rows: Any) -> bool:
    return hasattr(rows, "__arrow_c_stream__")

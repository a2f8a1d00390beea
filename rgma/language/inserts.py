"""INSERT, read in two ways that a property test holds equal.

`scan_insert` takes the usual statement, a list of plain literals, with two regular expressions.
`parse_insert` takes every statement, from its tokens.
"""

import re
from functools import lru_cache

from sqlglot.tokenizer_core import TokenType

from rgma.language.statements import Cells, Expression, Insert, InsertSelect, Placeholder, Select
from rgma.language.tokens import CLOSING, OPENING, Tokens
from rgma.model.errors import PermanentError
from rgma.model.table import Name
from rgma.model.values import NUMBER

_UNQUOTED = rf"{NUMBER}|(?i:TRUE|FALSE)"
_IS_UNQUOTED = re.compile(_UNQUOTED).fullmatch
_HEAD = re.compile(r'\s*INSERT(\s+INTO\s[\w\s.,()"]{1,8000}?)\bVALUES\s*(?=\()', re.IGNORECASE | re.ASCII)
_CELL = rf"\s*+(?:'([^'\0]*+(?:''[^'\0]*+)*+)'|({_UNQUOTED})|(?i:NULL))\s*+"
_FIRST_ROW = re.compile(rf"\((?:{_CELL},)*+{_CELL}\)", re.ASCII)
_CELLS = re.compile(_CELL, re.ASCII)
_WIDEST_SCANNED = 256

Cell = str | Placeholder | Expression | None


def scan_insert(sql: str) -> Insert | None:
    """None if the statement is anything but an INSERT of plain literals."""
    head = _HEAD.match(sql)
    target = head and _scanned_target(head[1])
    if not head or not target:
        return None
    name, columns = target
    values = sql[head.end() :].rstrip("; \t\r\n")
    if columns:
        width = len(columns)
    else:
        width = len(_CELLS.findall(first[0])) if (first := _FIRST_ROW.match(values)) else 0
    if not 0 < width <= _WIDEST_SCANNED:
        return None
    # Each row gives the text before it, which must be empty, and two groups for each cell.
    pieces, stride = _row_pattern(width).split(values), 2 * width + 1
    if any(pieces[::stride]):
        return None
    has_quotes = "''" in values
    cells = [_column(pieces[i::stride], pieces[i + 1 :: stride], has_quotes) for i in range(1, stride, 2)]
    return Insert(name, columns, cells)


@lru_cache(1024)
def _scanned_target(head: str) -> tuple[Name, tuple[str, ...] | None] | None:
    try:
        tokens = Tokens(head)
        target = _target(tokens)
    except PermanentError:
        return None
    return target if tokens.at_end else None


@lru_cache(64)
def _row_pattern(width: int) -> re.Pattern[str]:
    return re.compile(rf"\({','.join([_CELL] * width)}\)(?:\s*,\s*(?=\()|\Z)", re.ASCII)


def _column(quoted: list[str | None], unquoted: list[str | None], has_quotes: bool) -> Cells:
    if has_quotes:
        quoted = [text and text.replace("''", "'") for text in quoted]
    if all(unquoted):
        return Cells(unquoted, 0)
    if not any(unquoted):
        return Cells(quoted)
    first = next(row for row, text in enumerate(unquoted) if text)
    return Cells([bare or text for text, bare in zip(quoted, unquoted, strict=True)], first)


def parse_insert(tokens: Tokens) -> Insert | InsertSelect:
    name, columns = _target(tokens)
    by_name, start = tokens.accept("BY NAME"), tokens.index
    if not by_name and tokens.accept("VALUES"):
        rows = [tokens.list_of(lambda: _cell(tokens))]
        while tokens.accept(",") and not tokens.at_end:
            rows.append(tokens.list_of(lambda: _cell(tokens)))
        if tokens.sees("ON CONFLICT", "RETURNING"):
            raise PermanentError(
                "unsupported",
                "INSERT takes no ON CONFLICT or RETURNING. A repeated key is simply a new version.",
            )
        return _from_rows(name, columns, rows, tokens.parameter_count)
    tokens.index = start
    return InsertSelect(name, columns, by_name, Select(tokens.rest(), tokens.parameter_count))


def _target(tokens: Tokens) -> tuple[Name, tuple[str, ...] | None]:
    tokens.expect("INTO")
    name = tokens.name()
    has_columns = tokens.sees("(") and not tokens.sees("( SELECT", "( WITH", "( FROM", "( VALUES", "( (")
    return name, tokens.list_of(tokens.identifier) if has_columns else None


def _cell(tokens: Tokens) -> tuple[Cell, bool]:
    """One value, and whether it is an unquoted literal."""
    first, depth = tokens.index, 0
    while (kind := tokens.kind()) and (depth or (kind is not TokenType.COMMA and kind not in CLOSING)):
        depth += (kind in OPENING) - (kind in CLOSING)
        tokens.index += 1
    if tokens.index == first:
        tokens.fail("a value")
    token, length = tokens.all[first], tokens.index - first
    if length == 1 and token.token_type is TokenType.STRING:
        return token.text, False
    if length == 1 and token.token_type is TokenType.NULL:
        return None, False
    if first in tokens.parameters and length == 1 + (token.text == "$"):
        return Placeholder(tokens.parameters[first]), False
    text = tokens.text(first, tokens.index)
    return (text, True) if _IS_UNQUOTED(text) else (Expression(text), False)


def _from_rows(
    name: Name, columns: tuple[str, ...] | None, rows: list[tuple[tuple[Cell, bool], ...]], parameters: int
) -> Insert:
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            message = f"It has {len(row)} values, but the first row has {len(rows[0])}."
            raise PermanentError("invalid_statement", message, number)
    cells = [
        Cells(
            [value for value, _ in column], next((row for row, (_, bare) in enumerate(column) if bare), None)
        )
        for column in zip(*rows, strict=True)
    ]
    is_literal = all(isinstance(value, str | None) for column in cells for value in column.values)
    return Insert(name, columns, cells, is_literal, parameters)

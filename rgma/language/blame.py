"""Finds the place in a user's statement that an error is about, and what may have been meant there.

DuckDB sees only SQL that the planner wrote, so its positions are no use. Once a statement has failed,
its query is parsed again where it stands, and the name in the message is looked for in that tree.
If the name could be any of several, none is blamed.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise

from rgma.language import tree
from rgma.language.tokens import CLOSING, OPENING, Tokens, UnexpectedTokenError
from rgma.model.errors import PermanentError, RgmaError, Span
from rgma.model.table import suggestion

ColumnsOf = Callable[[Collection[str]], Iterable[str]]  # Of the visible tables with these names.

_CODES = {"syntax_error", "invalid_statement", "unsupported", "unknown_table", "query_failed"}
_LONGEST = 1 << 16
_CLAUSES = (
    *("SELECT", "DISTINCT", "FROM", "WHERE", "GROUP", "ORDER", "HAVING", "QUALIFY", "LIMIT", "OFFSET"),
    *("JOIN", "USING", "UNION", "AND", "BETWEEN", "LIKE", "DESC", "THEN", "WHEN", "ELSE", "INTERVAL"),
)
_EXPLAIN = re.compile(r"(?:\s|--[^\n]*|/\*.*?\*/)*+explain\b", re.IGNORECASE | re.DOTALL)
_UNCLOSED = re.compile(r"Missing \S+ from \d+:(\d+)")
_NO_COLUMN = re.compile(
    r'Referenced column "(?P<name>.+?)" (?:was )?not found'
    r'|"(?P<table>[^"]+)" does not have a column named "(?P<member>.+?)"'
)
_CANDIDATES = re.compile(r"\s*Candidate bindings:.*", re.DOTALL)
_NO_ALIAS = re.compile(r'Referenced table "(.+?)" not found')
_NO_TABLE = re.compile(r"There is no table '(?:.*\.)?(.+?)'\.")
_MISUSED_COLUMN = re.compile(r'(?:column|column name) "(.+?)" (?:must appear|\(use)|source column (\w+)')
_FUNCTION = re.compile(r"""Function '(.+?)' is not available|argument types '"?(.+?)"?\(""")
_WORD = re.compile(r"has no column '(.+?)'\.|^(\w+) is not a column type|Type with name (\w+) does not")


def may_blame(error: RgmaError, sql: str) -> bool:
    return error.code in _CODES and len(sql) <= _LONGEST


def blame(error: RgmaError, sql: str, columns_of: ColumnsOf) -> None:
    """Give the error a `span` and a suggestion, where they can be had."""
    if isinstance(error, UnexpectedTokenError):
        error.span = error.token if error.sql == sql else None
    elif unclosed := _UNCLOSED.search(error.message):
        error.span = Span(int(unclosed[1]), int(unclosed[1]) + 1)
    else:
        with suppress(PermanentError, UnicodeError):  # A statement that cannot be read has no places.
            error.span = _Statement(sql).culprit(error, columns_of)


class _Statement:
    def __init__(self, sql: str) -> None:
        if explain := _EXPLAIN.match(sql):  # sqlglot leaves what follows it in one piece.
            sql = " " * explain.end() + sql[explain.end() :]
        self._tokens = Tokens(sql).all
        start = self._query_start()
        # The query alone, as DuckDB can parse it, with every character where the user put it.
        self._query = " " * start + re.sub(r"(?i)\bdefault(?=\s*\.)", "defaul_", sql[start:])

    def _query_start(self) -> int:
        depth = 0
        for token, following in pairwise(self._tokens):
            kind = token.token_type.name
            if not depth and (kind in ("SELECT", "FROM") or (kind == "WITH" and following.text != "(")):
                return token.start
            if token is self._tokens[0] and kind in ("L_PAREN", "VALUES", "PIVOT", "UNPIVOT"):
                return token.start
            depth += (token.token_type in OPENING) - (token.token_type in CLOSING)
        return 0

    def culprit(self, error: RgmaError, columns_of: ColumnsOf) -> Span | None:
        message = error.message
        if error.code == "syntax_error":
            return self._bad_syntax(error)
        if found := _NO_COLUMN.search(message):
            name = found["name"] or found["member"]
            known = columns_of({token.text.lower() for token in self._tokens})
            if hint := suggestion(name, (column for column in known if column.lower() != name.lower())):
                error.message = f"{_CANDIDATES.sub('', message).rstrip('.!')}.{hint}"
            path = [part.lower() for part in (found["table"], name) if part]
            return self._column(lambda named: named[-2:] == path, is_wrong_throughout=True)
        if name := _name(_NO_ALIAS, message):
            return self._column(lambda named: name in named[:-1], is_wrong_throughout=True)
        if name := _name(_MISUSED_COLUMN, message):
            return self._column(lambda named: named[-1] == name, is_wrong_throughout=False)
        if name := _name(_FUNCTION, message):
            calls = self._spans(n for n in self._nodes() if n.get("function_name", "").lower() == name)
            return calls[0] if len(calls) == 1 or (calls and error.code == "unsupported") else None
        if name := _name(_NO_TABLE, message):
            return self._table(name)
        if name := _name(_WORD, message):
            return _only(self._words(name))
        return None

    def _bad_syntax(self, error: RgmaError) -> Span | None:
        if (fault := tree.syntax_fault(self._query)) is None or fault[0][1:] not in error.message:
            return None
        span = self._in_characters(*fault[1:])
        # A misspelt keyword passes for an alias, so the parser may stumble only on what follows it.
        for token in [token for token in self._tokens if token.start <= span.start][:-3:-1]:
            if token.token_type.name == "VAR":
                for keyword in get_close_matches(token.text.upper(), _CLAUSES, n=2, cutoff=0.65):
                    mended = self._query[: token.start] + keyword + self._query[token.end + 1 :]
                    if tree.syntax_fault(mended) is None:
                        error.message = f'Syntax error at "{token.text}". Did you mean {keyword}?'
                        return Span(token.start, token.end + 1)
        return span

    def _column(self, matches: Callable[[list[str]], bool], *, is_wrong_throughout: bool) -> Span | None:
        """A name that one SELECT does not know is wrong all through it, but may be right in another."""
        uses = [
            spans
            for select in self._nodes()
            if tree.is_query(select)
            and (
                spans := self._spans(
                    node
                    for node in tree.walk(select, into_subqueries=False)
                    if node.get("class") == "COLUMN_REF"
                    and matches([n.lower() for n in node["column_names"]])
                )
            )
        ]
        if len(uses) != 1:
            return None
        return uses[0][0] if is_wrong_throughout else _only(uses[0])

    def _table(self, name: str) -> Span | None:
        if len(words := self._words(name)) < 2:
            return _only(words)
        tables = self._spans(n for n in self._nodes() if n.get("table_name", "").lower() == name)
        return _only(tables)

    def _words(self, name: str) -> list[Span]:
        return [
            Span(token.start, token.end + 1)
            for token in self._tokens
            if token.text.lower() == name and token.token_type.name != "STRING"
        ]

    def _nodes(self) -> Iterator[tree.Node]:
        return tree.walk(tree.parse_query(self._query))

    def _spans(self, nodes: Iterable[tree.Node]) -> list[Span]:
        """An operator has a place but no length, and what the parser made up has neither."""
        places = {(node["query_location"], node.get("query_location_length") or 1) for node in nodes}
        return sorted(self._in_characters(*place) for place in places if place[0] < 4 * _LONGEST)

    def _in_characters(self, start: int, length: int) -> Span:
        """DuckDB counts bytes."""
        text = self._query.encode()
        return Span(len(text[:start].decode()), len(text[: start + length].decode()))


def _name(pattern: re.Pattern[str], message: str) -> str | None:
    found = pattern.search(message)
    return next(filter(None, found.groups())).lower() if found else None


def _only(spans: list[Span]) -> Span | None:
    return spans[0] if len(spans) == 1 else None

"""A statement as sqlglot's tokens, with the few moves that its grammar needs."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from sqlglot import Dialect, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from rgma.model.errors import PermanentError, Span, quoted
from rgma.model.table import DEFAULT_VDB, Name, suggestion

DUCKDB = Dialect.get_or_raise("duckdb")
MOST_NESTING = 64

OPENING = frozenset({TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE})
CLOSING = frozenset({TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE})
_QUOTED = frozenset({TokenType.STRING, TokenType.IDENTIFIER, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING})
_WORD = re.compile(r"[^\W\d][\w$]*")

T = TypeVar("T")


class UnexpectedTokenError(PermanentError):
    """`token` is a place in `sql`, which need not be the text that the caller sent."""

    sql = ""
    token: Span | None = None


class Tokens:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        if "\0" in sql:
            raise PermanentError("syntax_error", "The statement holds a NUL. Send such text as a parameter.")
        try:
            self.all: list[Token] = DUCKDB.tokenize(sql)
        except TokenError as error:
            cause = error.__cause__ or "a quote or comment is not closed"
            raise PermanentError("syntax_error", f"Cannot read the statement: {cause!s:.200}.") from None
        while self.all and self.all[-1].token_type is TokenType.SEMICOLON:
            self.all.pop()
        self.index = 0
        self.parameters: dict[int, int] = {}  # The number of each parameter, by its token's index.
        self._survey()

    def _survey(self) -> None:
        depth, styles = 0, set()
        for index, token in enumerate(self.all):
            kind = token.token_type
            if kind in OPENING:
                depth += 1
                if depth > MOST_NESTING:
                    raise PermanentError("too_large", f"Brackets are nested more than {MOST_NESTING} deep.")
            elif kind in CLOSING:
                depth -= 1
            elif kind is TokenType.SEMICOLON:
                raise PermanentError("invalid_statement", "Send one statement at a time.")
            elif kind is TokenType.PLACEHOLDER:
                styles.add("?")
                self.parameters[index] = len(self.parameters) + 1
            elif kind is TokenType.PARAMETER and token.text == "$":
                styles.add("$")
                number = self.all[index + 1].text if index + 1 < len(self.all) else ""
                if not re.fullmatch(r"[1-9][0-9]{0,5}", number):
                    raise PermanentError("syntax_error", "Write a parameter as ? or as $1, $2 and so on.")
                self.parameters[index] = int(number)
        if len(styles) > 1:
            raise PermanentError("syntax_error", "Write all parameters as ?, or all as $1, $2 and so on.")

    @property
    def parameter_count(self) -> int:
        return max(self.parameters.values(), default=0)

    @property
    def at_end(self) -> bool:
        return self.index >= len(self.all)

    def kind(self, ahead: int = 0) -> TokenType | None:
        index = self.index + ahead
        return self.all[index].token_type if index < len(self.all) else None

    def accept(self, phrase: str) -> bool:
        """Pass these words or marks if they come next. One token may hold several words."""
        index, rest = self.index, phrase + " "
        while rest:
            if index >= len(self.all) or self.all[index].token_type in _QUOTED:
                return False
            if not rest.startswith(word := self.all[index].text.upper() + " "):
                return False
            index, rest = index + 1, rest[len(word) :]
        self.index = index
        return True

    def sees(self, *phrases: str) -> bool:
        index = self.index
        found = any(map(self.accept, phrases))
        self.index = index
        return found

    def expect(self, phrase: str) -> None:
        if not self.accept(phrase):
            self.fail(phrase)

    def expect_end(self) -> None:
        if not self.at_end:
            self.fail("the end of the statement")

    def fail(self, expected: str) -> NoReturn:
        if self.at_end:
            end = self.all[-1].end + 1 if self.all else 0
            found, span = "the statement ends.", Span(end, end)
        else:
            token = self.all[self.index]
            hint = suggestion(token.text, set(re.findall("[A-Z]{3,}", expected)) - {token.text.upper()})
            found, span = (
                f"line {token.line} has {quoted(token.text)}.{hint}",
                Span(token.start, token.end + 1),
            )
        error = UnexpectedTokenError("syntax_error", f"Expected {expected}, but {found}")
        error.sql, error.token = self.sql, span
        raise error

    def take(self) -> Token:
        self.index += 1
        return self.all[self.index - 1]

    def identifier(self, what: str = "a name") -> str:
        kind = self.kind()
        if kind is TokenType.IDENTIFIER or (
            kind and kind not in _QUOTED and _WORD.fullmatch(self.all[self.index].text)
        ):
            return self.take().text
        self.fail(what)

    def text_or_identifier(self, what: str) -> str:
        return self.take().text if self.kind() is TokenType.STRING else self.identifier(what)

    def name(self) -> Name:
        first = self.identifier("a table's name")
        return (
            Name(first, self.identifier("a table's name")) if self.accept(".") else Name(DEFAULT_VDB, first)
        )

    def list_of(self, item: Callable[[], T]) -> tuple[T, ...]:
        """Items in brackets, with commas between."""
        self.expect("(")
        items = [item()]
        while self.accept(",") and not self.sees(")"):
            items.append(item())
        if not self.accept(")"):
            self.fail("a comma or )")
        return tuple(items)

    def rest(self) -> str:
        first, self.index = self.index, len(self.all)
        return self.text(first, self.index)

    def text(self, first: int, end: int) -> str:
        """The user's text for some tokens, with each `?` numbered and the VDB `default` quoted for DuckDB."""
        if first >= end:
            self.fail("more")
        pieces, done = [], self.all[first].start
        for index in range(first, end):
            token = self.all[index]
            if token.token_type is TokenType.PLACEHOLDER:
                replacement = f" ${self.parameters[index]} "
            elif (
                token.token_type is TokenType.DEFAULT and index + 1 < end and self.all[index + 1].text == "."
            ):
                replacement = f'"{DEFAULT_VDB}"'
            else:
                continue
            pieces += [self.sql[done : token.start], replacement]
            done = token.end + 1
        return "".join([*pieces, self.sql[done : self.all[end - 1].end + 1]])

"""Splits SQL text into statements, as a node takes one at a time."""

import re
from typing import NamedTuple

# A quoted token that is never closed runs to the end, so that no semicolon inside it splits.
_TOKEN = re.compile(
    r"""
      (?P<blank>   \s+ | --[^\r\n]* )
    | (?P<comment> /\* )
    | (?P<end>     ; )
    | [eE]' (?: [^'\\] | \\. | '' )*+ '?
    | ' [^']*+ '?
    | " [^"]*+ "?
    | (?P<tag> \$ (?: [^\W\d]\w* )? \$ ) .*? (?: (?P=tag) | \Z )
    | \w [\w$]*
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Statement(NamedTuple):
    sql: str
    line: int  # Where it starts, from 1.


class Splitter:
    """Takes text in pieces that end at line ends, and gives each statement once its semicolon has come."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._line = 1

    @property
    def is_midway(self) -> bool:
        return _scan("".join(self._pieces), 0)[0] is not None

    def feed(self, text: str) -> list[Statement]:
        self._pieces.append(text)
        if ";" not in text:
            return []
        text, done = "".join(self._pieces), 0
        statements: list[Statement] = []
        while True:
            start, semicolon = _scan(text, done)
            if semicolon is None:
                self._pieces = [text[done:]]
                return statements
            if start is not None:
                statements.append(
                    Statement(text[start:semicolon], self._line + text.count("\n", done, start))
                )
            self._line += text.count("\n", done, semicolon)
            done = semicolon + 1

    def finish(self) -> list[Statement]:
        """The last statement, which needs no semicolon."""
        text, self._pieces = "".join(self._pieces), []
        start, _ = _scan(text, 0)
        return [] if start is None else [Statement(text[start:], self._line + text.count("\n", 0, start))]


def split(script: str) -> list[Statement]:
    splitter = Splitter()
    return splitter.feed(script) + splitter.finish()


def _scan(text: str, position: int) -> tuple[int | None, int | None]:
    """Where the next statement starts, unless it is empty, and where its semicolon is, if it has one."""
    start = None
    while token := _TOKEN.match(text, position):
        position = token.end()
        if token.lastgroup == "end":
            return start, token.start()
        if token.lastgroup == "comment":
            if (after := _comment_end(text, position)) is None:
                # Not blank: the node will say what is wrong, where silence would skip the rest of a script.
                return token.start() if start is None else start, None
            position = after
        elif start is None and token.lastgroup != "blank":
            start = token.start()
    return start, None


def _comment_end(text: str, position: int) -> int | None:
    depth = 1  # Comments nest.
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None

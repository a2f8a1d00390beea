"""SQL text as tokens: enough to split, colour and complete it, without loading a parser."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A quoted token that is never closed runs to the end, so that no semicolon inside it splits.
_TOKEN = re.compile(
    r"""
      (?P<space>   \s+ )
    | (?P<comment> --[^\r\n]* | /\* )
    | (?P<string>  [eE]' (?: [^'\\] | \\. | '' )*+ '?
                 | ' [^']*+ '?
                 | (?P<tag> \$ (?: [^\W\d]\w* )? \$ ) .*? (?: (?P=tag) | \Z ) )
    | (?P<quoted>  " [^"]*+ "? )
    | (?P<number>  \d [\w.]* )
    | (?P<word>    \w [\w$]* )
    | (?P<mark>    . )
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: str  # A group of `_TOKEN`, or "unclosed" for a comment with no end.
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens(text: str, position: int = 0) -> Iterator[Token]:
    while found := _TOKEN.match(text, position):
        kind, end = str(found.lastgroup), found.end()
        if found[0] == "/*":
            kind, end = _comment(text, end)
        yield Token(kind, text[position:end], position)
        position = end


def significant(text: str, position: int = 0) -> Iterator[Token]:
    return (token for token in tokens(text, position) if token.kind not in ("space", "comment"))


def first_word(sql: str) -> str:
    return next((token.text.upper() for token in significant(sql)), "")


def _comment(text: str, position: int) -> tuple[str, int]:
    depth = 1  # Comments nest.
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return "comment", edge.end()
    # The node will say what is wrong, where silence would skip the rest of a script.
    return "unclosed", len(text)

"""Colours the text at the prompt by the same tokens that split it."""

from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.formatted_text.utils import split_lines
from prompt_toolkit.lexers import Lexer

from rgma.cli.shell.lexing import Token, tokens
from rgma.cli.shell.vocabulary import KEYWORDS

_STYLES = {"string": "ansiyellow", "number": "ansicyan", "comment": "ansibrightblack", "unclosed": "ansired"}


class SqlLexer(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        lines = list(split_lines([(_style(token), token.text) for token in tokens(document.text)]))
        return lambda number: lines[number] if number < len(lines) else []


def _style(token: Token) -> str:
    return "ansigreen bold" if token.text.upper() in KEYWORDS else _STYLES.get(token.kind, "")

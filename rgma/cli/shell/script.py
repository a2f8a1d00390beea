"""Splits text into statements, as a node takes one at a time, and the shell's own commands."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from rgma.cli.shell.lexing import significant
from rgma.model.errors import PermanentError

_COMMAND = re.compile(r"(?:[\\.]|(?i:exit|quit|help)\b)[^\r\n]*")


class Statement(NamedTuple):
    text: str
    start: int  # In its script.
    is_ended: bool = True

    @property
    def is_command(self) -> bool:
        return _COMMAND.match(self.text) is not None


class Script(NamedTuple):
    text: str
    source: str | None = None

    @classmethod
    def read(cls, file: str) -> Self:
        source = "standard input" if file == "-" else file
        try:
            saved = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
            return cls(saved.decode("utf-8-sig"), source)
        except OSError as error:
            raise PermanentError("invalid_request", f"Cannot read {source}: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise PermanentError(
                "invalid_request", f"Line {line} of {source} is not UTF-8. Save it as that."
            ) from None

    def statements(self) -> Iterator[Statement]:
        """SQL ends at a semicolon, and a command with its line."""
        text, position = self.text, 0
        while first := next(significant(text, position), None):
            if command := _COMMAND.match(text, first.start):
                yield Statement(command[0], first.start)
                position = command.end()
                continue
            end = next((token.start for token in significant(text, first.start) if token.text == ";"), None)
            if end != first.start:
                yield Statement(text[first.start : end], first.start, is_ended=end is not None)
            position = len(text) if end is None else end + 1

    @property
    def is_complete(self) -> bool:
        return all(statement.is_ended for statement in self.statements())

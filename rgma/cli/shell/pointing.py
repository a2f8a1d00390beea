"""An error, with the line of the user's text that it is about and a mark under the fault."""

import sys

from rgma.cli.running import printable
from rgma.cli.shell.script import Script, Statement
from rgma.cli.shell.terminal import Style, styled, width
from rgma.model.errors import RgmaError

_CONTEXT = 40  # Characters shown on each side of the fault.
_MOST_LINES = 8  # DuckDB lists every overload of a function.


def explained(
    error: RgmaError, script: Script | None = None, statement: Statement | None = None
) -> list[str]:
    first, *more = [_shown(line) for line in str(error).rstrip().split("\n")]
    if len(more) > _MOST_LINES:
        more[_MOST_LINES - 1 :] = [f"  ... and {len(more) - _MOST_LINES + 1} more lines"]
    if script and statement:
        start, end = (statement.start + place for place in error.span or (0, 0))
        number = script.text.count("\n", 0, start) + 1
        if script.source:
            first = f"{printable(script.source)}, line {number}: {first}"
        if error.span:
            more += _excerpt(script.text, start, end, number)
    return [styled(first, Style.ERROR, sys.stderr), *more]


def _excerpt(text: str, start: int, end: int, number: int) -> list[str]:
    before = text[text.rfind("\n", 0, start) + 1 : start]
    rest = text[start:].partition("\n")[0].rstrip()
    size = min(end - start, _CONTEXT)
    lead = f"  {number} | " + _shown(before if len(before) <= _CONTEXT else "..." + before[-_CONTEXT:])
    tail = _shown(rest if len(rest) <= size + _CONTEXT else rest[: size + _CONTEXT] + "...")
    marks = "^" * max(1, width(_shown(rest[:size])))
    return [lead + tail, " " * width(lead) + styled(marks, Style.ERROR, sys.stderr)]


def _shown(text: str) -> str:
    return printable(text.replace("\t", "  "))

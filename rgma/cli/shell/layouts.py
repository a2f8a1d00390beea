"""Rows laid out for people: a plain table, a boxed one for a terminal, or one value to a line."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat, zip_longest
from typing import Any, Protocol

from rgma.cli.running import counted, printable
from rgma.cli.shell import rows as json_rows
from rgma.cli.shell.cells import NULL, column_cells
from rgma.cli.shell.rows import Columns, Rows
from rgma.cli.shell.terminal import Style, styled, width

_WIDEST_PADDING = 80  # One long value should not stretch every line.
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM|REAL|FLOAT|DOUBLE|DECIMAL(\([\d, ]+\))?")


class Layout(Protocol):
    def lines(self, rows: Rows) -> list[str]:
        """The next rows, after a header if one is due."""

    def end(self) -> list[str]: ...


def layout(name: str, columns: Columns) -> Layout:
    if name == "vertical":
        return _Vertical(columns)
    can_draw = sys.stdout.isatty() and sys.stdout.encoding.lower().startswith("utf")
    return _Box(columns) if can_draw else _Table(columns)


def laid_out(name: str, chunks: Iterable[bytes]) -> Iterator[list[str]]:
    """The lines of a whole result, a batch at a time."""
    columns, batches = json_rows.read(chunks)
    drawing, count = layout(name, columns), 0
    for rows in batches:
        count += len(rows)
        yield drawing.lines(rows)
    yield [*drawing.end(), _dim(f"({counted(count, 'row')})")]


class _Table:
    """Columns are as wide as the rows so far need, so a result of any size takes little memory."""

    def __init__(self, columns: Columns) -> None:
        self._names = [printable(column["name"]) for column in columns]
        self._widths = list(map(width, self._names))
        self._is_numeric = [bool(_NUMERIC.fullmatch(column["type"])) for column in columns]
        self._drawn: list[int] | None = None  # The widths of the last header.

    def lines(self, rows: Rows) -> list[str]:
        columns = [column_cells(values) for values in zip(*rows, strict=True)]
        for index, cells in enumerate(columns):
            widest = max(map(len if "".join(cells).isascii() else width, cells))
            self._widths[index] = max(self._widths[index], min(widest, _WIDEST_PADDING))
        header = self._header() if self._drawn != self._widths else []
        self._drawn = self._widths.copy()
        return header + self._joined(columns) if rows else header

    def end(self) -> list[str]:
        return []

    def _header(self) -> list[str]:
        if self._drawn:
            return []
        return [*self._joined([[name] for name in self._names]), "-+-".join("-" * n for n in self._widths)]

    def _joined(self, columns: list[Sequence[str]]) -> list[str]:
        padded = [self._padded(index, cells) for index, cells in enumerate(columns[:-1])]
        padded.append(self._padded(-1, columns[-1]) if self._is_numeric[-1] else columns[-1])
        return list(map(" | ".join, zip(*padded, strict=True)))

    def _padded(self, index: int, cells: Sequence[str]) -> Sequence[str]:
        pad, size = str.rjust if self._is_numeric[index] else str.ljust, self._widths[index]
        if not "".join(cells).isascii():
            return [pad(cell, size + len(cell) - width(cell)) for cell in cells]
        return list(map(pad, cells, repeat(size)))


class _Box(_Table):
    """It has types under the names, and a rule wherever the columns widen."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._types = [printable(column["type"].partition("(")[0].lower()) for column in columns]
        self._widths = list(map(max, self._widths, map(width, self._types)))

    def lines(self, rows: Rows) -> list[str]:
        if any("\n" in value for row in rows for value in row if type(value) is str):
            rows = [list(line) for row in rows for line in zip_longest(*map(_unfolded, row), fillvalue="")]
        return super().lines(rows)

    def end(self) -> list[str]:
        return [self._rule("└┴┘")]

    def _header(self) -> list[str]:
        if self._drawn:
            return [self._rule("├┼┤")]
        names, types = self._heading(self._names, Style.BOLD), self._heading(self._types, Style.DIM)
        return [self._rule("┌┬┐"), *names, *types, self._rule("├┼┤")]

    def _heading(self, texts: list[str], style: Style) -> list[str]:
        return _between_bars(
            [[styled(self._padded(i, [t])[0], style, sys.stdout)] for i, t in enumerate(texts)]
        )

    def _joined(self, columns: list[Sequence[str]]) -> list[str]:
        padded = [self._padded(index, cells) for index, cells in enumerate(columns)]
        for index, cells in enumerate(columns):
            if NULL in cells:
                null = _dim(self._padded(index, [NULL])[0])
                padded[index] = [null if c == NULL else p for c, p in zip(cells, padded[index], strict=True)]
        return _between_bars(padded)

    def _rule(self, corners: str) -> str:
        left, middle, right = tuple(corners)
        return left + middle.join("─" * (size + 2) for size in self._widths) + right


class _Vertical:
    def __init__(self, columns: Columns) -> None:
        names = [printable(column["name"]) for column in columns]
        widest = max(map(width, names))
        self._labels = [styled(n, Style.BOLD, sys.stdout) + " " * (widest - width(n)) + " | " for n in names]
        self._margin = " " * widest + " | "
        self._count = 0

    def lines(self, rows: Rows) -> list[str]:
        lines = []
        for row in rows:
            self._count += 1
            lines.append(_dim(f"-- row {self._count} --"))
            for label, value in zip(self._labels, row, strict=True):
                first, *more = column_cells(_unfolded(value))
                lines += [label + first, *(self._margin + line for line in more)]
        return lines

    def end(self) -> list[str]:
        return []


def _unfolded(value: Any) -> list[Any]:
    """Text's lines, with a mark where each broke, so that none can pass for another row."""
    return value.replace("\n", "↵\n").removesuffix("\n").split("\n") if type(value) is str else [value]


def _between_bars(columns: Sequence[Sequence[str]]) -> list[str]:
    return [f"│ {' │ '.join(row)} │" for row in zip(*columns, strict=True)]


def _dim(text: str) -> str:
    return styled(text, Style.DIM, sys.stdout)

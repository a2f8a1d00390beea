"""The original's one output format."""

from collections.abc import Sequence

from rgma.cli.running import print_lines, printable
from rgma.cli.shell.terminal import width


def print_box(rows: Sequence[Sequence[str | None]], header: Sequence[str] = ()) -> None:
    """Empty text shows as NULL, as it did there."""
    parts = [[[printable(cell or "NULL") for cell in row] for row in part] for part in ([header], rows)]
    parts = [part for part in parts if any(part)]
    columns = zip(*(row for part in parts for row in part), strict=True)
    sizes = [max(map(width, column)) for column in columns]
    rule = f"+ {' + '.join('-' * size for size in sizes)} +"
    lines = [rule] if parts else []
    for part in parts:
        for row in part:
            padded = (cell + " " * (size - width(cell)) for cell, size in zip(row, sizes, strict=True))
            lines.append(f"| {' | '.join(padded)} |")
        lines.append(rule)
    print_lines(lines)

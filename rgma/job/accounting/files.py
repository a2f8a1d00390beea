"""A file of either batch system, as rows of monitor.accounting."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from rgma.job.accounting import grid_engine, sacct
from rgma.job.accounting.records import Record


def read(text: Iterable[str], format: str | None, columns: Sequence[str] | None) -> Iterator[Record]:
    """Without a `format`, the first line tells."""
    numbered = ((number, line.strip()) for number, line in enumerate(text, 1))
    lines = ((number, line) for number, line in numbered if line and not line.startswith("#"))
    if (first := next(lines, None)) is None:
        return iter(())
    if format == "gridengine" or (format is None and grid_engine.is_record(first[1])):
        return grid_engine.read(chain([first], lines))
    return sacct.read(chain([first], lines), columns)

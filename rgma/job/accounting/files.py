"""From a file of either batch system to JSON Lines for monitor.accounting."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice

from rgma.job.accounting import grid_engine, sacct
from rgma.job.accounting.records import Record

TABLE = "monitor.accounting"
FORMATS = ("gridengine", "sacct")

_ROWS_A_CHUNK = 2048


def read(text: Iterable[str], format: str | None, columns: Sequence[str] | None) -> Iterator[Record]:
    """Without a `format`, the first line tells."""
    numbered = ((number, line.strip()) for number, line in enumerate(text, 1))
    lines = ((number, line) for number, line in numbered if line and not line.startswith("#"))
    if (first := next(lines, None)) is None:
        return iter(())
    if format == "gridengine" or (format is None and grid_engine.is_record(first[1])):
        return grid_engine.read(chain([first], lines))
    return sacct.read(chain([first], lines), columns)


def as_json_lines(records: Iterator[Record]) -> Iterator[bytes]:
    encode = json.JSONEncoder(default=datetime.isoformat).encode
    while some := list(islice(records, _ROWS_A_CHUNK)):
        yield "".join(f"{encode(vars(record))}\n" for record in some).encode()

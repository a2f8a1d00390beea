"""Prometheus' text format, as a row for each sample."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client.parser import text_fd_to_metric_families

from rgma.bulk.lines import malformed
from rgma.files.definition import Definition
from rgma.model.errors import quoted
from rgma.model.types import ColumnType, Kind
from rgma.model.values import MICROSECOND_RANGE

_TEXT = ColumnType(Kind.VARCHAR)
DEFINITION = Definition(
    {
        "metric": _TEXT,
        "labels": _TEXT,
        "value": ColumnType(Kind.DOUBLE),
        "type": _TEXT,
        "time": ColumnType(Kind.TIMESTAMP),
    },
    key=("metric", "labels"),
    time="time",
)

_TYPE = re.compile(r'#\s*TYPE\s+"?(.+?)"?\s+(\w+)')
_PART = re.compile(r"_(?:bucket|sum|count|total)$")
_labels_text = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def samples(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """`time` is in microseconds, or None. Equal sets of labels are equal text."""
    types: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _TYPE.fullmatch(line):
            types[found[1]] = found[2]
        elif line and not line.startswith("#"):
            try:
                sample = _sample(line)
            except (ValueError, IndexError, OverflowError):
                cause = f'is not name{{label="text",…}} number [milliseconds]: {quoted(line)}'
                raise malformed(number, cause) from None
            metric = sample["metric"]
            yield sample | {"type": types.get(metric) or types.get(_PART.sub("", metric), "untyped")}


def _sample(line: str) -> dict[str, Any]:
    """The library sees no TYPE line, or it would add _total to the names of counters that lack it."""
    [family] = text_fd_to_metric_families([line])  # type: ignore[arg-type]
    [sample] = family.samples
    time = None if sample.timestamp is None else round(float(sample.timestamp) * 1000) * 1000
    if time is not None and time not in MICROSECOND_RANGE:
        raise OverflowError
    labels = _labels_text(sample.labels)
    return {"metric": sample.name, "labels": labels, "value": float(sample.value), "time": time}

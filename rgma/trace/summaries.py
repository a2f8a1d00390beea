"""Reduces events to summaries: rows with the same columns, each standing for `count` events."""

import pyarrow as pa

from rgma.trace import events

_KEYS = ["pid", "rank", "thread", "kind", "name", "parent", "depth", "peer", "communicator"]
_TOTALS = {"time": "max", "count": "sum", "duration": "sum", "bytes": "sum", "tag": "last", "value": "last"}
_MOST_PARTS = 64


def _reduced(table: pa.Table) -> pa.Table:
    totals = table.group_by(_KEYS, use_threads=False).aggregate(list(_TOTALS.items()))
    return totals.rename_columns({f"{column}_{how}": column for column, how in _TOTALS.items()})


class Summary:
    def __init__(self) -> None:
        self._parts: list[pa.Table] = []

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def add(self, batch: pa.RecordBatch) -> None:
        ones = events.constant("count", 1, len(batch))
        counted = batch.set_column(events.SCHEMA.get_field_index("count"), "count", ones)
        self._parts.append(_reduced(pa.Table.from_batches([counted])))
        if len(self._parts) > _MOST_PARTS:
            self._parts = [self._merged()]

    def _merged(self) -> pa.Table:
        return _reduced(pa.concat_tables(self._parts).unify_dictionaries())

    def take(self) -> list[pa.RecordBatch]:
        """The rows since the last call."""
        if not self._parts:
            return []
        batches = self._merged().sort_by("time").to_batches(events.MOST_ROWS)
        self._parts = []
        return [events.assemble(len(b), dict(zip(b.schema.names, b.columns, strict=True))) for b in batches]

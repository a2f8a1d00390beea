"""Replies to one-time statements, for both the blocking and the asyncio API. No I/O."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rgma.client import protocol
from rgma.model.errors import PermanentError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Row = tuple[Any, ...]
_ROWS_AT_ONCE = 8192  # Python values take many times the memory of Arrow's.


def rows_of(batch: pa.RecordBatch) -> Iterator[Row]:
    from rgma.client.values import python_rows

    for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
        yield from python_rows(batch.slice(start, _ROWS_AT_ONCE))


def as_arrow(rows: pa.Table | pa.RecordBatch) -> Any:
    from rgma.client.values import exact_arrow

    return exact_arrow(rows)


class Coverage:
    """Which nodes a reply leaves out (`missing`), and which it knows only up to some moment (`as_of`)."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = headers

    @property
    def missing(self) -> list[str]:
        return list(json.loads(self._headers.get("rgma-missing", "[]")))

    @property
    def as_of(self) -> dict[str, datetime]:
        """The moments are naive and in UTC, like any TIMESTAMP."""
        moments = json.loads(self._headers.get("rgma-as-of", "{}"))
        return {node: datetime.fromisoformat(text).replace(tzinfo=None) for node, text in moments.items()}

    @property
    def caveat(self) -> str:
        """Both in words, or nothing if the answer is whole and current."""
        lacks = [f"This lacks the rows of {', '.join(self.missing)}."] if self.missing else []
        return " ".join([*lacks, *(f"It has {node} as of {time} UTC." for node, time in self.as_of.items())])


class Result(Coverage):
    """The whole reply to a statement. One that returns no rows, such as INSERT, has no columns."""

    def __init__(self, headers: Mapping[str, str], body: bytes) -> None:
        super().__init__(headers)
        self._arrow = body if protocol.has_rows(headers) else None
        self._outcome = json.loads(body) if self._arrow is None else {}

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    @property
    def rowcount(self) -> int:
        """The number of rows returned, inserted or deleted."""
        if self._arrow is None:
            return int(self._outcome.get("inserted", self._outcome.get("deleted", 0)))
        return int(self._table.num_rows)

    def to_arrow(self) -> pa.Table:
        return as_arrow(self._table)

    def to_pandas(self) -> pd.DataFrame:
        from rgma.client.values import data_frame

        return data_frame(self._table)

    def fetchall(self) -> list[Row]:
        return list(self)

    def __iter__(self) -> Iterator[Row]:
        for batch in self._table.to_batches():
            yield from rows_of(batch)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _repr_html_(self) -> str | None:
        from rgma.client.notebook import html_table

        return None if self._arrow is None else html_table(self._table, self.caveat)

    def __repr__(self) -> str:
        if self._arrow is None:
            return f"<Result {self._outcome}>"
        return f"<Result of {self.rowcount} rows: {', '.join(self.columns)}>"

    @cached_property
    def _table(self) -> pa.Table:
        import pyarrow as pa

        return pa.table({}) if self._arrow is None else pa.ipc.open_stream(self._arrow).read_all()


class Streamed(Coverage):
    """A reply that is read a batch at a time. A subclass supplies the bytes."""

    def __init__(self) -> None:
        from rgma.client.ipc import Decoder

        super().__init__({})
        self._decoder = Decoder()
        self._batches: deque[pa.RecordBatch] = deque()
        self._finished = False

    @property
    def schema(self) -> pa.Schema:
        return self._decoder.schema

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    def _begin(self, headers: Mapping[str, str]) -> None:
        if not protocol.has_rows(headers):
            raise PermanentError("invalid_request", "The statement ran, but it has no rows to stream.")
        self._headers = headers

    def _receive(self, chunk: bytes) -> None:
        if chunk:
            self._batches.extend(batch for batch, _ in self._decoder.feed(chunk) if batch.num_rows)
        elif self._decoder.ended:
            self._finished = True
        else:
            raise protocol.broken_reply(self._headers)

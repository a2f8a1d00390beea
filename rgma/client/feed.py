"""Where a subscription has got to, across any number of connections. No I/O.

The node gives a cursor after each batch, but the user takes rows one by one. So the cursor in
mid-batch is the one before the batch, with the count and checksum of the rows taken since. A resumed
subscription skips that many rows if the checksum agrees. If it does not, as when some have been
erased meanwhile, it skips none: a repeat does less harm than a gap.

Rows of different nodes come in no repeatable order. A batch's `lead`, added to the cursor before it,
makes the node send that batch's rows first.
"""

import json
import re
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import NamedTuple

from rgma.client import protocol
from rgma.client.ipc import Decoder
from rgma.client.protocol import Backoff, Params, Request
from rgma.client.result import Row
from rgma.client.values import python_rows
from rgma.model.errors import RgmaError

_MID_BATCH = re.compile(r"(.+)~([0-9]{1,18})~([0-9a-f]{8})")


class _Batch(NamedTuple):
    rows: list[Row]
    before: str  # The node's cursor.
    lead: str


class _MidBatch(NamedTuple):
    start: str
    taken: int
    checksum: int

    def __str__(self) -> str:
        return f"{self.start}~{self.taken}~{self.checksum:08x}"


class Feed:
    def __init__(self, sql: str, params: Params, cursor: str | None, partial: bool) -> None:
        self._sql = sql if protocol.is_subscription(sql) else f"SUBSCRIBE {sql}"
        self._params = params
        self._partial = partial
        found = _MID_BATCH.fullmatch(cursor or "")
        self._to_skip = _MidBatch(found[1], int(found[2]), int(found[3], 16)) if found else None
        self._batches: deque[_Batch] = deque()  # Each has rows that are still to be taken.
        self._taken = 0  # From the first batch.
        self._summed = (0, 0)  # Its last checksum, and the number of rows in that.
        self._after = cursor  # The node's latest.
        self._decoder = Decoder()
        self._failure: RgmaError | None = None
        self._backoff = Backoff()
        self.is_live = False
        self.columns: list[str] = []
        self.missing: list[str] = []

    @property
    def cursor(self) -> str | None:
        """Resumes after the last row taken."""
        if self._to_skip:
            return str(self._to_skip)
        if not self._batches:
            return self._after
        rows, before, lead = self._batches[0]
        if not self._taken:
            return before
        # Carries on from the last call, as a careful user saves the cursor after every row.
        checksum, done = self._summed
        self._summed = (_checksum(rows[done : self._taken], checksum), self._taken)
        return str(_MidBatch(before + lead, self._taken, self._summed[0]))

    def request(self) -> Request:
        """The request for a new connection, whose bytes go to `receive`."""
        self._decoder, self._failure, self.is_live = Decoder(), None, False
        if self._to_skip:  # A later cursor may have lost the lead.
            self._batches.clear()
            self._after = self._to_skip.start
        return protocol.statement(self._sql, self._params, partial=self._partial, cursor=self._after)

    def receive(self, chunk: bytes) -> None:
        if not chunk:
            raise protocol.broken_reply({})
        for batch, metadata in self._decoder.feed(chunk):
            if b"error" in metadata:
                self._failure = RgmaError.from_json(json.loads(metadata[b"error"]))
                return
            self.columns = batch.schema.names
            self._add(python_rows(batch) if batch.num_rows else [], metadata)

    def take(self) -> Row | None:
        """The next row, if it has arrived. A failure that ended the stream comes after its rows."""
        if self._batches and not self._to_skip:
            row = self._batches[0].rows[self._taken]
            self._advance(1)
            return row
        self.raise_failure()
        return None

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def pause_after(self, error: RgmaError) -> float:
        """Seconds to wait before connecting again. Raises `error` if that cannot help."""
        return self._backoff.pause_after(error)

    def _add(self, rows: list[Row], metadata: Mapping[bytes, bytes]) -> None:
        if rows:
            self._batches.append(_Batch(rows, self._after or "", metadata.get(b"lead", b"").decode()))
        self._after = metadata[b"cursor"].decode()
        was_missing, self.missing = self.missing, json.loads(metadata.get(b"missing", b"[]"))
        if self.is_live:
            self._backoff = Backoff()
        if self._to_skip:
            # The rows to skip may be at a node that is away, or that has only just returned.
            self._skip(self._to_skip, is_last=self.is_live and not (rows or self.missing or was_missing))
        # Once it runs, a node that is away is only listed. That holds after a reconnection too.
        self.is_live = self._partial = True

    def _skip(self, place: _MidBatch, is_last: bool) -> None:
        if sum(len(batch.rows) for batch in self._batches) >= place.taken:
            rows = chain.from_iterable(batch.rows for batch in self._batches)
            if _checksum(islice(rows, place.taken)) == place.checksum:
                self._advance(place.taken)
        elif not is_last:
            return
        self._to_skip = None

    def _advance(self, count: int) -> None:
        self._taken += count
        while self._batches and self._taken >= len(self._batches[0].rows):
            self._taken, self._summed = self._taken - len(self._batches.popleft().rows), (0, 0)


def _checksum(rows: Iterable[Row], checksum: int = 0) -> int:
    for row in rows:
        checksum = zlib.crc32(ascii(row).encode(), checksum)
    return checksum


class Subscribed:
    """What both kinds of subscription show of their feed."""

    def __init__(self, sql: str, params: Params, cursor: str | None, partial: bool) -> None:
        self._feed = Feed(sql, params, cursor, partial)

    @property
    def columns(self) -> list[str]:
        return self._feed.columns

    @property
    def cursor(self) -> str | None:
        """Give this to `subscribe`, with the same statement, to go on after the last row taken."""
        return self._feed.cursor

    @property
    def missing(self) -> list[str]:
        return self._feed.missing

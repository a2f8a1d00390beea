"""Where a subscription has got to, across any number of connections. No I/O.

The node gives a cursor after each batch, but the user takes rows one by one. So the cursor in
mid-batch is the one before the batch, with the count and checksum of the rows taken since. A resumed
subscription skips that many rows if the checksum agrees. If it does not, as when some have been
erased meanwhile, it skips none: a repeat does less harm than a gap.
"""

import json
import re
import zlib
from collections.abc import Mapping

from rgma.client import protocol
from rgma.client.ipc import Decoder
from rgma.client.protocol import Backoff, Params, Request
from rgma.client.result import Row
from rgma.client.values import python_rows
from rgma.model.errors import RgmaError

_MID_BATCH = re.compile(r"(.+)~([0-9]+)~([0-9a-f]{8})")


class Feed:
    def __init__(self, sql: str, params: Params, cursor: str | None) -> None:
        self._sql = sql if protocol.is_subscription(sql) else f"SUBSCRIBE {sql}"
        self._params = params
        self._to_skip: tuple[int, int] | None = None
        if cursor and (found := _MID_BATCH.fullmatch(cursor)):
            cursor, self._to_skip = found[1], (int(found[2]), int(found[3], 16))
        self._rows: list[Row] = []
        self._taken = 0
        self._before = self._after = cursor  # The node's cursors on either side of `_rows`.
        self._summed = (0, 0)  # The last checksum, and the number of rows in it.
        self._decoder = Decoder()
        self._failure: RgmaError | None = None
        self._backoff = Backoff()
        self.is_live = False
        self.columns: list[str] = []
        self.missing: list[str] = []

    @property
    def cursor(self) -> str | None:
        """Resumes after the last row taken."""
        if self._to_skip is None and self._taken == len(self._rows):
            return self._after
        count, checksum = self._to_skip or (self._taken, self._checksum(self._taken))
        return f"{self._before}~{count}~{checksum:08x}" if count else self._before

    def request(self) -> Request:
        """The request for a new connection, whose bytes go to `receive`."""
        self._decoder, self._failure, self.is_live = Decoder(), None, False
        return protocol.statement(self._sql, self._params, cursor=self._after)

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
        if self._to_skip is None and self._taken < len(self._rows):
            self._taken += 1
            return self._rows[self._taken - 1]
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
        if self._taken == len(self._rows):
            self._rows, self._taken, self._before, self._summed = [], 0, self._after, (0, 0)
        self._rows += rows
        self._after = metadata[b"cursor"].decode()
        self._before = self._before or self._after
        self.missing = json.loads(metadata.get(b"missing", b"[]"))
        if self.is_live:
            self._backoff = Backoff()
        if self._to_skip:
            count, checksum = self._to_skip
            is_heartbeat = self.is_live and not rows
            if len(self._rows) >= count or is_heartbeat:
                is_same = len(self._rows) >= count and self._checksum(count) == checksum
                self._taken, self._to_skip = count if is_same else 0, None
        self.is_live = True

    def _checksum(self, count: int) -> int:
        # Carries on from the last call, as a careful user saves the cursor after every row.
        checksum, done = self._summed if self._summed[1] <= count else (0, 0)
        for row in self._rows[done:count]:
            checksum = zlib.crc32(ascii(row).encode(), checksum)
        self._summed = (checksum, count)
        return checksum


class Subscribed:
    """What both kinds of subscription show of their feed."""

    def __init__(self, sql: str, params: Params, cursor: str | None) -> None:
        self._feed = Feed(sql, params, cursor)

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

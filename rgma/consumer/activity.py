"""The running and recent queries, for `rgma.queries`."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from rgma.model.caller import Principal
from rgma.model.clock import Clock
from rgma.model.errors import RgmaError

_KEPT = 1000
_LONGEST_SQL = 4096


@dataclass(slots=True)
class QueryRecord:
    id: int
    principal: Principal
    sql: str
    started: int
    finished: int | None = None
    state: str = "running"
    rows: int = 0
    error: str | None = None


class Activity:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ids = count(1)
        self._running: dict[int, QueryRecord] = {}
        self._finished: deque[QueryRecord] = deque(maxlen=_KEPT)
        self.ended = {"done": 0, "failed": 0, "cancelled": 0}  # Since the node started,
        self.time_taken = 0  # and their microseconds.

    @property
    def running(self) -> int:
        return len(self._running)

    def __iter__(self) -> Iterator[QueryRecord]:
        yield from self._finished
        yield from self._running.values()

    @contextmanager
    def recording(self, principal: Principal, sql: str) -> Iterator[QueryRecord]:
        record = QueryRecord(next(self._ids), principal, sql[:_LONGEST_SQL], self._clock.now())
        self._running[record.id] = record
        try:
            yield record
            record.state = "done"
        except RgmaError as error:
            record.state, record.error = "failed", str(error)
            raise
        finally:
            record.finished = self._clock.now()
            record.state = "cancelled" if record.state == "running" else record.state
            self._finished.append(self._running.pop(record.id))
            self.ended[record.state] += 1
            self.time_taken += record.finished - record.started

    def note(self, principal: Principal, sql: str, rows: int) -> None:
        """Record a query that took no time worth measuring."""
        now = self._clock.now()
        self.ended["done"] += 1
        self._finished.append(
            QueryRecord(next(self._ids), principal, sql[:_LONGEST_SQL], now, now, "done", rows)
        )

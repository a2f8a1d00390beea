"""A consumer: the rows of one query, waiting for their client to pop them."""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from typing import Any

import pyarrow as pa

from rgma.model.caller import Principal
from rgma.model.errors import PermanentError, RgmaError, TemporaryError
from rgma.model.table import Name
from rgma.rgma6 import replies
from rgma.rgma6.request import Request
from rgma.rgma6.resources import Resource

MOST_POPPED = 1000
_CELLS_AT_A_TIME = 32_768
_MOST_WAITING_BYTES = 8 << 20  # Past this a continuous query just holds its place in the logs.
_START_SECONDS = 2

Written = tuple[pa.Array, int]  # Rows as XML, and how many columns they have.

logger = logging.getLogger(__name__)


class Consumer(Resource):
    servlet = "ConsumerServlet"

    def __init__(self, id: int, owner: Principal) -> None:
        super().__init__(id, owner)
        self.failure: RgmaError | None = None
        self.started = asyncio.Event()  # From then on, a failure is for a pop to report.
        self._task: asyncio.Task[None]
        self._timer: asyncio.TimerHandle | None = None
        self._is_aborted = False
        self._warnings: dict[str, bool] = {}  # Whether each has been sent.
        self._columns = 0
        self._waiting: deque[Iterator[Written]] = deque()
        self._ahead: asyncio.Future[Written | None] | None = None  # The next of the first that is waiting.
        self._popping = asyncio.Lock()
        self._waiting_bytes = 0
        self._has_room = asyncio.Event()
        self._written: pa.Array = pa.array([])  # The next rows, as XML.

    async def start(self, query: Coroutine[Any, Any, None], timeout: int | None) -> None:
        """Waits a little, so that a query that cannot run is refused now."""
        self._task = asyncio.create_task(query)
        self._task.add_done_callback(self._on_done)
        if timeout:
            self._timer = asyncio.get_running_loop().call_later(timeout, self._abort)
        try:
            await asyncio.wait_for(self.started.wait(), _START_SECONDS)
        except TimeoutError:
            return
        if self.failure:
            raise self.failure

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if self._timer:
            self._timer.cancel()
        if isinstance(error := None if task.cancelled() else task.exception(), RgmaError):
            self.failure = error
        elif error:
            logger.error("Consumer %d failed", self.id, exc_info=error)
            self.failure = PermanentError("internal", "The node met a fault of its own. Its log has more.")
        self.started.set()

    def warn(self, warning: str) -> None:
        self._warnings.setdefault(warning, False)

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._waiting.append(_in_steps(batches))

    async def add_in_turn(self, batch: pa.RecordBatch) -> None:
        self.add([batch])
        self._waiting_bytes += batch.nbytes + 1024
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._has_room.clear()
            await self._has_room.wait()

    def _abort(self) -> None:
        self._is_aborted = True
        self._task.cancel()

    async def end(self, *, destroy: bool) -> None:
        self._abort()
        await asyncio.wait([self._task])

    def hear_of_change(self, table: Name) -> bool:
        if not self._task.done():
            self._abort()
            self.failure = table_changed(table)
        return True

    async def abort(self, request: Request) -> bytes:
        self._abort()
        return replies.OK

    async def has_aborted(self, request: Request) -> bytes:
        return replies.value(self._is_aborted)

    async def pop(self, most: int) -> bytes:
        """Raises the query's failure, once the rows from before it are gone."""
        async with self._popping:
            return await self._pop(most)

    async def _pop(self, most: int) -> bytes:
        popped, count, most = [], 0, min(most, MOST_POPPED)
        while count < most and await self._has_rows():
            popped.append(self._written[: most - count])
            self._written, count = self._written[len(popped[-1]) :], count + len(popped[-1])
        if self.failure and not count:
            raise self.failure
        columns = self._columns if count else 0
        is_last = (self._is_aborted or self._task.done()) and not (self.failure or await self._has_rows())
        warning = " ".join(warning for warning, is_sent in self._warnings.items() if not is_sent)
        self._warnings = dict.fromkeys(self._warnings, True)
        return replies.tuple_set(replies.joined(popped), count, columns, is_last=is_last, warning=warning)

    async def _has_rows(self) -> bool:
        while not len(self._written) and self._waiting:
            ahead, self._ahead = self._ahead, None
            if (step := await ahead if ahead else next(self._waiting[0], None)) is None:
                self._waiting.popleft()
                continue
            self._written, self._columns = step
            if len(self._written) > MOST_POPPED:  # Write more while the client pops these.
                self._ahead = asyncio.ensure_future(asyncio.to_thread(next, self._waiting[0], None))
        if not self._waiting:
            self._waiting_bytes = 0
            self._has_room.set()
        return bool(len(self._written))


def table_changed(table: Name) -> TemporaryError:
    return TemporaryError("stale", f"Table {table} has changed. Start the query again.")


def _in_steps(batches: Iterable[pa.RecordBatch]) -> Iterator[Written]:
    """Each is small enough to write on the event loop."""
    for batch in batches:
        step = max(1, _CELLS_AT_A_TIME // batch.num_columns)
        for start in range(0, len(batch), step):
            yield replies.written_rows(batch.slice(start, step)), batch.num_columns

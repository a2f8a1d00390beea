"""Decides when a producer's rows go to the node, and when to its spool."""

import atexit
import logging
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from rgma.client import protocol
from rgma.client.batch import BATCH_BYTES
from rgma.client.courier import Courier
from rgma.client.rows import INSERTED_AT
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.formats import Format

log = logging.getLogger("rgma")

_LINGER = 0.05
_MEMORY_LIMIT = 32 << 20


class Sender:
    """Batches the JSON lines in `buffer`, and sends them from a thread of its own.

    Any thread may append whole lines to `buffer`, with no lock, while it is shorter than `room`. Otherwise
    it calls `make_room` first. So setting `room` to 0 brings every insert that way.
    """

    def __init__(self, courier: Courier, spool_limit: int) -> None:
        self.courier = courier
        self.buffer = bytearray()
        self.room = 0
        self._outbox = courier.outbox
        self._spool_limit = spool_limit
        self._sealing = threading.RLock()
        self._delivering = threading.Lock()
        self._closed = threading.Event()
        self._is_started = False
        self._obstacle: RgmaError | None = None  # Why the last attempt failed, if it did.

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def make_room(self) -> None:
        """Return once memory can take more rows: after sending some, or else spooling them."""
        with self._sealing:
            if self.is_closed:
                raise PermanentError("invalid_request", "This producer is closed.")
            if not self._is_started:
                self._start()
            self._seal()
        while self._outbox.bytes_in_memory > _MEMORY_LIMIT:
            if self._obstacle or self._outbox.is_spooling or not self._attempt(self.courier.deliver):
                self._outbox.spill(self._spool_limit)
        self._seal()

    def add(self, format: Format, body: bytes, rows: int, is_checked: bool) -> None:
        """Queue a whole batch, behind the rows in the buffer."""
        self.make_room()
        self._outbox.add(format, body, rows, is_checked)

    def flush(self) -> bool:
        self._seal()
        end = self._outbox.next_number
        while self._attempt(lambda: self.courier.deliver(before=end)):
            pass
        if obstacle := self._obstacle:
            self._outbox.spill(self._spool_limit)
            if not obstacle.retry:
                raise PermanentError(obstacle.code, f"{obstacle} The rows wait in a spool.")
        if refusal := self.courier.refusals.take_report():
            raise refusal
        return obstacle is None

    def close(self) -> None:
        with self._sealing:
            if self.is_closed:
                return
            self._closed.set()
        try:
            self.flush()
        finally:
            _running.discard(self)
            with self._delivering:
                self.courier.close(withdraw=self._obstacle is None)

    def disown(self) -> None:
        """In a forked child: these rows are the parent's to send."""
        _running.discard(self)

    def _start(self) -> None:
        _running.add(self)
        _close_all_at_exit()
        threading.Thread(target=self._run, name="rgma-sender", daemon=True).start()
        self._is_started = True

    def _run(self) -> None:
        backoff, next_try = protocol.Backoff(), 0.0
        is_behind = False
        while not self._closed.wait(0 if is_behind else _LINGER):
            self._seal()
            is_behind = time.monotonic() >= next_try and self._attempt(self._step)
            if self._obstacle is None:
                backoff = protocol.Backoff()
            elif time.monotonic() >= next_try:
                next_try = time.monotonic() + backoff.next_pause()
            if self._obstacle or self._outbox.is_spooling:
                with suppress(RgmaError):  # An insert or a flush will report it.
                    self._outbox.spill(self._spool_limit)

    def _step(self) -> bool:
        if self.is_closed:
            return False
        if self.courier.deliver():
            return True
        self.courier.keep_lease()
        return False

    def _attempt(self, step: Callable[[], bool]) -> bool:
        """Whether `step` got a batch on its way."""
        with self._delivering:
            try:
                progressed = step()
            except RgmaError as error:
                if self._obstacle is None:
                    log.warning("Rows will wait in a spool. %s", error)
                self._obstacle = error
                return False
            self._obstacle = None
            return progressed

    def _seal(self) -> None:
        """Make the buffer's lines a batch."""
        with self._sealing:
            if body := bytes(self.buffer):
                del self.buffer[: len(body)]
                self._outbox.add(Format.JSONL, body, body.count(b"\n"), INSERTED_AT.encode() not in body)
            is_open = self._is_started and not self.is_closed
            self.room = BATCH_BYTES if is_open and self._outbox.bytes_in_memory <= _MEMORY_LIMIT else 0


_running: set[Sender] = set()


@atexit.register
def _close_all() -> None:
    for sender in list(_running):
        try:
            sender.close()
        except RgmaError as error:
            log.error("%s", error)


def _close_all_at_exit() -> None:
    """A child of multiprocessing skips `atexit`, but runs that package's own finalizers."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _close_all, exitpriority=0)

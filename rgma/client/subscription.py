"""A continuous query, for the blocking API."""

import threading
from typing import Self

from rgma.client import forks
from rgma.client.feed import Subscribed
from rgma.client.protocol import Params
from rgma.client.result import Row
from rgma.client.transport import Reply, Transport
from rgma.model.errors import RgmaError


class Subscription(Subscribed):
    """An endless iterator of rows, which reconnects by itself. Any thread may `close` it."""

    def __init__(
        self, transport: Transport, sql: str, params: Params, cursor: str | None, partial: bool
    ) -> None:
        super().__init__(sql, params, cursor, partial)
        self._transport = transport
        self._closed = threading.Event()
        self._reading = threading.RLock()
        reply = transport.send(self._feed.request())
        self._reply: Reply | None = reply
        try:
            while not self._feed.is_live:
                self._feed.raise_failure()
                self._feed.receive(reply.read())
        except BaseException:
            self.close()
            raise
        forks.watch(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        with self._reading:
            while not self._closed.is_set():
                try:
                    if (row := self._feed.take()) is not None:
                        return row
                    if self._reply is None:
                        self._reply = self._transport.send_once(self._feed.request())
                    else:
                        self._feed.receive(self._reply.read())
                except BaseException as error:
                    self._hang_up()  # Even Ctrl-C may have lost bytes, which the cursor has not.
                    if not isinstance(error, RgmaError):
                        raise
                    self._closed.wait(self._feed.pause_after(error))
            self._hang_up()
            raise StopIteration

    def close(self) -> None:
        self._closed.set()
        if reply := self._reply:
            reply.interrupt()
        if self._reading.acquire(blocking=False):  # Otherwise the reader hangs up as it wakes.
            self._hang_up()
            self._reading.release()

    def after_fork(self) -> None:
        self._reply, self._reading = None, threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hang_up(self) -> None:
        reply, self._reply = self._reply, None
        if reply:
            reply.close()

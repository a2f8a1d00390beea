"""A function that stands behind a table. One thread listens to the node, and each request gets another."""

import inspect
import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rgma.client import demand, forks, protocol
from rgma.client.rows import described_table
from rgma.client.transport import Reply, Transport
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.table import Table

log = logging.getLogger("rgma")

_FAREWELL = 2.0  # Seconds for the node to notice that the producer has gone.
_Requests = Iterator[tuple[dict[str, Any], Table]]


class OnDemand:
    def __init__(
        self, transport: Transport, table: str, where: str | None, function: Callable[..., Any]
    ) -> None:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise PermanentError("invalid_request", "An async function needs rgma.connect_async().")
        self._transport = transport
        self._table = table
        self._function = function
        self._takes_filters = demand.takes_filters(function)
        self._request = protocol.stand_behind(table, where)
        self._reply: Reply | None = None
        self._listener: threading.Thread | None = None
        self._closed = threading.Event()
        forks.watch(self)

    def start(self) -> None:
        """Return once queries will ask the function."""
        requests = self._confirmed(self._transport.send(self._request))
        listener = threading.Thread(target=self._run, args=(requests,), name="rgma-on-demand", daemon=True)
        listener.start()
        self._listener = listener

    def close(self) -> None:
        """Waits for the node, or the next query could still ask the function and find it missing."""
        self._closed.set()
        if reply := self._reply:
            reply.interrupt(gently=True)
            if self._listener:
                self._listener.join(_FAREWELL)
            reply.interrupt()

    def after_fork(self) -> None:
        if self._reply:  # Left open here, it would outlive the parent, and queries would wait on it.
            self._reply.disown()

    def _confirmed(self, reply: Reply) -> _Requests:
        self._reply = reply
        if self._closed.is_set():  # `close` came too early to see this reply.
            reply.interrupt()
        messages = _messages(reply)
        table = described_table(next(messages))
        return ((message, table) for message in messages if "request" in message)

    def _run(self, requests: _Requests | None) -> None:
        backoff = protocol.Backoff()
        while True:
            try:
                requests = requests or self._confirmed(self._transport.send_once(self._request))
                backoff = protocol.Backoff()
                for asked in requests:
                    threading.Thread(target=self._answer, args=asked, name="rgma-answer", daemon=True).start()
            except RgmaError as error:  # Even a dropped table may be created again.
                if requests and not self._closed.is_set():
                    log.warning("The on-demand producer of %s will connect again. %s", self._table, error)
                requests = None
                if self._closed.wait(protocol.wait_asked(error) + backoff.next_pause()):
                    return

    def _answer(self, message: dict[str, Any], table: Table) -> None:
        request = message["request"]
        try:
            filters = [list(demand.filters_in(message["filter"], table))] if self._takes_filters else []
            self._transport.send_once(demand.answer(request, self._function(*filters)))
        except Exception as error:
            if self._closed.is_set():
                return
            # An answer is not found if its query has ended meanwhile, which is no fault of the function.
            if not (isinstance(error, RgmaError) and error.code == "not_found"):
                log.exception("The on-demand producer of %s failed.", self._table)
            kind = "" if isinstance(error, RgmaError) else f"{type(error).__name__}: "
            with suppress(RgmaError):
                self._transport.send_once(protocol.excuse(request, f"{kind}{error}"))


def _messages(reply: Reply) -> Iterator[dict[str, Any]]:
    """Ends only by raising, with the reply closed."""
    try:
        for line in protocol.lines(reply.chunks()):
            if "error" in (message := json.loads(line)):
                raise RgmaError.from_json(message)
            yield message
    finally:
        reply.close()
    raise protocol.broken_reply({})

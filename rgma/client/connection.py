"""The blocking API."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakSet

from rgma.client import protocol
from rgma.client.locator import File, Locator
from rgma.client.orphans import Adoption
from rgma.client.protocol import DEFAULT_PATIENCE, Params, Request
from rgma.client.result import Result, Row, Streamed, as_arrow, rows_of
from rgma.client.transport import Reply, Transport

if TYPE_CHECKING:
    import pyarrow as pa

    from rgma.client.on_demand import OnDemand
    from rgma.client.producer import Producer
    from rgma.client.subscription import Subscription

Function = TypeVar("Function", bound=Callable[..., Any])


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    ca: File = None,
    certificate: File = None,
    key: File = None,
    patience: float = DEFAULT_PATIENCE,
) -> Connection:
    """A connection to the node at `url` or RGMA_URL, or else to your own node on this host.

    The node need not be running yet. A request that fails for a passing reason, such as a restart,
    is tried again for `patience` seconds.
    """
    return Connection(Locator.from_environment(url, token, ca, certificate, key), patience)


class Connection:
    """Threads may share a connection, and a forked child may go on using it."""

    def __init__(self, locator: Locator, patience: float) -> None:
        self._transport = Transport(locator, patience)
        self._writers = protocol.Writers()
        self._opened: WeakSet[OnDemand | Producer | Subscription] = WeakSet()
        locator.settle()
        self._adoption = Adoption(locator)

    def query(
        self,
        sql: str,
        params: Params = None,
        *,
        timeout: float | None = None,
        partial: bool = False,
        fresh: bool = False,
        producers: Sequence[str] | None = None,
    ) -> Result:
        """Run one statement and read its whole reply. A write takes effect once, however often it is sent."""
        reply = self.send(protocol.one_time(sql, params, timeout, partial, fresh, producers))
        return Result(reply.headers, reply.body or b"".join(reply.chunks()))

    execute = query

    def stream(
        self,
        sql: str,
        params: Params = None,
        *,
        timeout: float | None = None,
        partial: bool = False,
        fresh: bool = False,
        producers: Sequence[str] | None = None,
    ) -> Stream:
        """Run a query whose result may not fit in memory."""
        return Stream(self.send(protocol.one_time(sql, params, timeout, partial, fresh, producers)))

    def subscribe(
        self, sql: str, params: Params = None, *, cursor: str | None = None, partial: bool = False
    ) -> Subscription:
        """Follow a query. Every matching row published after this returns will arrive, once."""
        from rgma.client.subscription import Subscription

        self._opened.add(subscription := Subscription(self._transport, sql, params, cursor, partial))
        return subscription

    def producer(
        self, table: str, where: str | None = None, *, name: str | None = None, spool_limit: int | None = None
    ) -> Producer:
        """Publish to `table`, promising that every row satisfies `where`. The spool's limit is in bytes."""
        from rgma.client.producer import Producer

        self._opened.add(producer := Producer(self._transport.locator, table, where, name, spool_limit))
        return producer

    def on_demand(self, table: str, where: str | None = None) -> Callable[[Function], Function]:
        """A decorator. Until the connection closes, the function makes rows whenever `table` is read."""
        from rgma.client.on_demand import OnDemand

        def serve(function: Function) -> Function:
            self._opened.add(producer := OnDemand(self._transport, table, where, function))
            producer.start()
            return function

        return serve

    def send(self, request: Request) -> Reply:
        """Send a request of `rgma.client.protocol`, for a caller that wants the node's own bytes."""
        with self._writers.numbering(request) as numbered:
            return self._transport.send(numbered)

    def close(self) -> None:
        """Flush and close this connection's producers, and end its subscriptions."""
        with ExitStack() as closing:
            for part in (self._transport, self._adoption, *self._opened):
                closing.callback(part.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(Streamed):
    """A result that is read once, as it arrives: row by row, or as Arrow `batches`."""

    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self._begin(reply.headers)
        self._reply = reply
        while self.schema is None:
            self._receive(reply.read())

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self:
            yield from map(as_arrow, self._arriving())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        reader = pa.RecordBatchReader.from_batches(self.schema, self.batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _arriving(self) -> Iterator[pa.RecordBatch]:
        with self:
            while self._batches or not self._finished:
                if self._batches:
                    yield self._batches.popleft()
                else:
                    self._receive(self._reply.read())

    def __iter__(self) -> Iterator[Row]:
        for batch in self._arriving():
            yield from rows_of(batch)

    def close(self) -> None:
        self._reply.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

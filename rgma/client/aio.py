"""The asyncio API. It mirrors the blocking one, whose docstrings say more."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from rgma.client import protocol
from rgma.client.async_transport import AsyncReply, AsyncTransport
from rgma.client.locator import File, Locator
from rgma.client.opening import Opening
from rgma.client.orphans import Adoption
from rgma.client.producer import Producer
from rgma.client.protocol import DEFAULT_PATIENCE, Params, Request
from rgma.client.result import Result, Row, Streamed, as_arrow, rows_of

if TYPE_CHECKING:
    import pyarrow as pa

    from rgma.client.async_on_demand import AsyncOnDemand
    from rgma.client.async_subscription import AsyncSubscription


def connect_async(
    url: str | None = None,
    token: str | None = None,
    *,
    ca: File = None,
    certificate: File = None,
    key: File = None,
    patience: float = DEFAULT_PATIENCE,
) -> AsyncConnection:
    """Like `connect`. Use the connection with `async with`, or await it."""
    return AsyncConnection(Locator.from_environment(url, token, ca, certificate, key), patience)


class AsyncConnection(Opening):
    """The tasks of one event loop may share a connection."""

    def __init__(self, locator: Locator, patience: float) -> None:
        self._transport = AsyncTransport(locator, patience)
        self._patience = patience
        self._writers = protocol.Writers()
        self._opened: WeakSet[Opening] = WeakSet()
        self._adoption: Adoption | None = None

    async def query(
        self,
        sql: str,
        params: Params = None,
        *,
        timeout: float | None = None,
        partial: bool = False,
        fresh: bool = False,
        producers: Sequence[str] | None = None,
    ) -> Result:
        reply = await self._send(protocol.one_time(sql, params, timeout, partial, fresh, producers))
        chunks = [reply.body]
        try:
            while reply.has_rows and (chunk := await reply.read()):
                chunks.append(chunk)
        finally:
            reply.close()
        return Result(reply.headers, b"".join(chunks))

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
    ) -> AsyncStream:
        request = protocol.one_time(sql, params, timeout, partial, fresh, producers)
        self._opened.add(stream := AsyncStream(lambda: self._send(request)))
        return stream

    def subscribe(
        self, sql: str, params: Params = None, *, cursor: str | None = None, partial: bool = False
    ) -> AsyncSubscription:
        """The subscription is live once it has been awaited or entered."""
        from rgma.client.async_subscription import AsyncSubscription

        self._opened.add(subscription := AsyncSubscription(self._transport, sql, params, cursor, partial))
        return subscription

    def producer(
        self, table: str, where: str | None = None, *, name: str | None = None, spool_limit: int | None = None
    ) -> AsyncProducer:
        locator = self._transport.locator
        self._opened.add(
            producer := AsyncProducer(lambda: Producer(locator, table, where, name, spool_limit))
        )
        return producer

    def on_demand(self, table: str, function: Callable[..., Any], where: str | None = None) -> AsyncOnDemand:
        """Once this has been awaited or entered, `function` makes rows whenever `table` is read."""
        from rgma.client.async_on_demand import AsyncOnDemand

        producer = AsyncOnDemand(self._transport.locator, self._patience, table, where, function)
        self._opened.add(producer)
        return producer

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            closing.push_async_callback(self._transport.close)
            if self._adoption:
                closing.callback(self._adoption.close)
            for part in list(self._opened):
                closing.push_async_callback(part.close)

    async def _open(self) -> None:
        if self._adoption is None:
            self._transport.locator.settle()
            self._adoption = await asyncio.to_thread(Adoption, self._transport.locator)

    async def _send(self, request: Request) -> AsyncReply:
        with self._writers.numbering(request) as numbered:
            return await self._transport.send(numbered)


class AsyncStream(Streamed, Opening):
    def __init__(self, send: Callable[[], Awaitable[AsyncReply]]) -> None:
        super().__init__()
        self._send = send
        self._reply: AsyncReply | None = None

    async def batches(self) -> AsyncIterator[pa.RecordBatch]:
        async for batch in self._arriving():
            yield as_arrow(batch)

    async def _arriving(self) -> AsyncIterator[pa.RecordBatch]:
        async with self:
            while self._batches or not self._finished:
                if self._batches:
                    yield self._batches.popleft()
                else:
                    await self._read()

    async def __aiter__(self) -> AsyncIterator[Row]:
        async for batch in self._arriving():
            for row in rows_of(batch):
                yield row

    async def close(self) -> None:
        if self._reply:
            self._reply.close()

    async def _open(self) -> None:
        while self.schema is None:
            await self._read()

    async def _read(self) -> None:
        if self._reply is None:
            self._reply = await self._send()
            self._begin(self._reply.headers)
        self._receive(await self._reply.read())


class AsyncProducer(Opening):
    """A blocking producer, whose waits happen off the event loop."""

    def __init__(self, make: Callable[[], Producer]) -> None:
        self._make = make
        self._making: asyncio.Future[Producer] | None = None
        self._producer: Producer | None = None

    @property
    def id(self) -> str | None:
        """None until the producer has been opened."""
        return self._producer.id if self._producer else None

    async def insert(self, row: Mapping[str, Any]) -> None:
        producer = self._producer or await self._open()
        if not producer.try_insert(row):
            await asyncio.to_thread(producer.insert, row)

    async def insert_many(self, rows: Any) -> None:
        await asyncio.to_thread((await self._open()).insert_many, rows)

    async def flush(self) -> bool:
        return await asyncio.to_thread((await self._open()).flush)

    async def close(self) -> None:
        if self._producer:
            await asyncio.to_thread(self._producer.close)

    async def _open(self) -> Producer:
        if self._producer is None:
            self._making = self._making or asyncio.ensure_future(asyncio.to_thread(self._make))
            self._producer = await asyncio.shield(self._making)
        return self._producer

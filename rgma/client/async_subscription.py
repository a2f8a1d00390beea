"""A continuous query, for asyncio."""

import asyncio
from typing import Self

from rgma.client.async_transport import AsyncReply, AsyncTransport
from rgma.client.feed import Subscribed
from rgma.client.opening import Opening
from rgma.client.protocol import Params
from rgma.client.result import Row
from rgma.model.errors import RgmaError


class AsyncSubscription(Subscribed, Opening):
    """An endless iterator of rows, which reconnects by itself. Cancelling a wait for a row loses none."""

    def __init__(
        self, transport: AsyncTransport, sql: str, params: Params, cursor: str | None, partial: bool
    ) -> None:
        super().__init__(sql, params, cursor, partial)
        self._transport = transport
        self._reply: AsyncReply | None = None
        self._has_been_live = False
        self._is_closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Row:
        await self._open()
        while not self._is_closed:
            try:
                if (row := self._feed.take()) is not None:
                    return row
                if self._reply is None:
                    self._reply = await self._transport.send_once(self._feed.request())
                else:
                    self._feed.receive(await self._reply.read())
            except RgmaError as error:
                self._hang_up()
                await asyncio.sleep(self._feed.pause_after(error))
        self._hang_up()
        raise StopAsyncIteration

    async def close(self) -> None:
        self._is_closed = True
        self._hang_up()

    async def _open(self) -> None:
        while not (self._has_been_live or self._is_closed):
            self._feed.raise_failure()
            self._reply = self._reply or await self._transport.send(self._feed.request())
            self._feed.receive(await self._reply.read())
            self._has_been_live = self._feed.is_live

    def _hang_up(self) -> None:
        reply, self._reply = self._reply, None
        if reply:
            reply.close()

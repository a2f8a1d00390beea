"""An on-demand producer for asyncio: the blocking one, with coroutines handed back to the event loop."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Callable
from functools import wraps
from typing import Any

from rgma.client.locator import Locator
from rgma.client.on_demand import OnDemand
from rgma.client.opening import Opening
from rgma.client.transport import Transport


class AsyncOnDemand(Opening):
    """An `async def` function runs on the event loop, and a plain one in a thread."""

    def __init__(
        self, locator: Locator, patience: float, table: str, where: str | None, function: Callable[..., Any]
    ) -> None:
        @wraps(function)
        def blocking(*filters: Any) -> Any:
            rows = function(*filters)
            if self._starting and (inspect.isawaitable(rows) or isinstance(rows, AsyncIterable)):
                loop = self._starting.get_loop()
                return asyncio.run_coroutine_threadsafe(self._awaited(rows), loop).result()
            return rows

        self._transport = Transport(locator, patience)
        self._producer = OnDemand(self._transport, table, where, blocking)
        self._starting: asyncio.Future[None] | None = None
        self._calls: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        await asyncio.to_thread(self._producer.close)
        for call in self._calls:
            call.cancel()
        self._transport.close()

    async def _open(self) -> None:
        self._starting = self._starting or asyncio.ensure_future(asyncio.to_thread(self._producer.start))
        await self._starting

    async def _awaited(self, rows: Any) -> Any:
        if call := asyncio.current_task():
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        rows = await rows if inspect.isawaitable(rows) else rows
        return [row async for row in rows] if isinstance(rows, AsyncIterable) else rows

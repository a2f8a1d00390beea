"""Runs each write to its end, and at most once."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from rgma.engine.call import Call
from rgma.model.errors import PermanentError
from rgma.store.journal import Journal, Reply


class Writers:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._running: dict[object, asyncio.Task[Reply]] = {}

    async def once(self, call: Call, write: Callable[[], Coroutine[Any, Any, Reply]]) -> Reply:
        """`write` stores the call's receipt with its effect. It goes on even if the caller hangs up."""
        key: object = write
        if id := call.write_id:
            key = call.principal.name, id.writer
            while first_try := self._running.get(key):
                await asyncio.wait([first_try])
            last = self._journal.last_receipt(call.principal.name, id.writer)
            if last and last.write == id:
                return last.reply
            if last and last.write.number >= id.number:
                what = (
                    "another request"
                    if last.write.number == id.number
                    else f"a later write, {last.write.number}"
                )
                raise PermanentError(
                    "sequence_conflict",
                    f"Writer {id.writer} sent {id.number}, but the node already has {what}.",
                )
        task = self._running[key] = asyncio.create_task(write())
        task.add_done_callback(lambda _: self._finish(key))
        return await asyncio.shield(task)

    def _finish(self, key: object) -> None:
        task = self._running.pop(key)
        if not task.cancelled():
            task.exception()  # A caller that has gone will never ask for it.

    async def close(self) -> None:
        while self._running:
            await asyncio.wait(list(self._running.values()))

"""Admission: so many at a time, so many waiting, and the rest are told to come back."""

import asyncio

from rgma.model.errors import TemporaryError

MOST_WAITING = 1024


class Gate:
    def __init__(self, what: str, slots: int) -> None:
        self._what = what
        self._slots = asyncio.Semaphore(slots)
        self._waiting = 0

    async def enter(self, *, patient: bool = False) -> None:
        if self._waiting >= MOST_WAITING and not patient:
            raise TemporaryError("busy", f"{MOST_WAITING:,} {self._what} are already waiting. Retry shortly.")
        self._waiting += not patient
        try:
            await self._slots.acquire()
        finally:
            self._waiting -= not patient

    def leave(self) -> None:
        self._slots.release()

    async def __aenter__(self) -> None:
        await self.enter()

    async def __aexit__(self, *exception: object) -> None:
        self.leave()

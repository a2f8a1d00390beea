"""Admission: so many at a time, so many waiting, and the rest are told to come back."""

import asyncio

from rgma.model.errors import TemporaryError


class Gate:
    def __init__(self, what: str, slots: int, most_waiting: int = 1024) -> None:
        self._what = what
        self._slots = asyncio.Semaphore(slots)
        self._most_waiting = most_waiting
        self._waiting = 0

    async def enter(self, *, patient: bool = False) -> None:
        if self._waiting >= self._most_waiting and not patient:
            raise TemporaryError(
                "busy", f"{self._most_waiting:,} {self._what} are already waiting. Retry shortly."
            )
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

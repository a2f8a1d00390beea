"""This node's offset from the shared time line, measured when somebody needs it."""

import asyncio
import time
from contextlib import suppress

from rgma.catalog.membership import Membership
from rgma.model.errors import RgmaError
from rgma.model.offset import TRIPS, Offset, Trip, estimate
from rgma.peer.network import Caller, Operation

_TIME = Operation[None, None, tuple[int, Offset]]("time", None, None, tuple[int, Offset], for_workers=True)
_FRESH_SECONDS = 2.0
_PATIENCE = 2.0


class TimeLine:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._offset = Offset()
        self._due = 0.0
        self._measuring = asyncio.Lock()
        membership.network.serve(_TIME, self._on_time)

    async def offset(self) -> Offset:
        """While the parent is away, the last that was measured."""
        if (parent := self._membership.me.parent) is None:
            return Offset(0, 0)
        async with self._measuring:
            if time.monotonic() >= self._due:
                with suppress(RgmaError):
                    self._offset = estimate([await self._trip(parent) for _ in range(TRIPS)], self._offset)
                self._due = time.monotonic() + _FRESH_SECONDS
        return self._offset

    async def _trip(self, parent: str) -> Trip:
        membership, left = self._membership, time.time_ns()
        if membership.me.is_worker:
            theirs, offset = await membership.replication.call_site(_TIME, None, patience=_PATIENCE)
        else:
            theirs, offset = await membership.network.call(parent, _TIME, None, patience=_PATIENCE)
        return Trip(left, theirs, offset, time.time_ns())

    async def _on_time(self, _: None, caller: Caller[None]) -> tuple[int, Offset]:
        offset = await self.offset()
        return time.time_ns(), offset

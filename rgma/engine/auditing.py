"""The audit trail. It is kept in the catalog, so a change and its record are one commit."""

import asyncio
import logging
import secrets
from typing import Any

import msgspec

from rgma.catalog.catalog import Changes
from rgma.catalog.membership import Membership
from rgma.model.caller import Principal
from rgma.model.clock import Clock
from rgma.model.errors import TemporaryError

_PREFIX = "audit/"
_LONGEST_DETAIL = 4096
_RETRY_SECONDS = 10

logger = logging.getLogger(__name__)


class Audit:
    def __init__(self, membership: Membership, clock: Clock) -> None:
        self._membership = membership
        self._clock = clock
        self._pending: set[asyncio.Task[None]] = set()

    def entry(self, principal: Principal, kind: str, detail: str) -> Changes:
        now = self._clock.now()
        row = {
            "time": now,
            "node": self._membership.me.name,
            "caller": principal.name,
            "client": principal.address,
        }
        row |= {"kind": kind, "detail": detail[:_LONGEST_DETAIL]}
        return {f"{_PREFIX}{now:020}-{secrets.token_hex(4)}": msgspec.json.encode(row)}

    def record(self, principal: Principal, kind: str, detail: str) -> None:
        """For a change that must not wait for the catalog's node. While that is away, keep trying."""
        if self._membership.me.is_worker:
            return logger.warning("Not in rgma.audit, as this is a worker: %s, by %s", detail, principal.name)
        entry = self.entry(principal, kind, detail)

        async def commit() -> None:
            while True:
                try:
                    return await self._membership.replication.commit(entry)
                except TemporaryError:
                    logger.warning("Not yet in rgma.audit: %s, by %s", detail, principal.name)
                await asyncio.sleep(_RETRY_SECONDS)

        self._pending.add(task := asyncio.create_task(commit()))
        task.add_done_callback(self._pending.discard)

    def close(self) -> None:
        for task in self._pending:
            task.cancel()

    async def rows(self, reader: Principal) -> list[dict[str, Any]]:
        """Admins see all, and others their own."""
        rows = map(msgspec.json.decode, await self._membership.catalog.values_under(_PREFIX))
        return [row for row in rows if reader.sees_all or row["caller"] == reader.name]

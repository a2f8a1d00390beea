"""How much of the disk each caller takes: with the rows that they wrote, and their archives and roll-ups."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import length_hint
from weakref import WeakKeyDictionary

import pyarrow as pa

from rgma.model.caller import Principal
from rgma.model.errors import TemporaryError
from rgma.model.hidden import CALLER
from rgma.store.commit import Payload
from rgma.store.log import Log
from rgma.store.parts import Part
from rgma.store.segment import Segment

_RECOUNT_SECONDS = 1


class Usage:
    """Adds up writes as they come. Merges and expiry free space, so it recounts before a refusal."""

    def __init__(self, logs: Callable[[], Iterable[Log]], most_mb: float) -> None:
        self._logs = logs
        self._most_mb = most_mb
        self._used: Counter[str] = Counter()
        self._counted_at: float | None = None
        self._counting = asyncio.Lock()
        self._by_file: WeakKeyDictionary[Segment, Counter[str]] = WeakKeyDictionary()

    def _has_room(self, caller: str, size: int) -> bool:
        return self._counted_at is not None and self._used[caller] + size <= self._most_mb * 2**20

    async def claim(self, principal: Principal, payloads: Sequence[Payload]) -> None:
        caller, size = principal.name, sum(map(_size, payloads))
        if not self._has_room(caller, size):
            async with self._counting:
                if self._counted_at is None or time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
                    parts = [(part, log.charged_to) for log in self._logs() for part in log.parts]
                    self._used, self._counted_at = (
                        await asyncio.to_thread(self._count, parts),
                        time.monotonic(),
                    )
            if not self._has_room(caller, size):
                raise TemporaryError(
                    "disk_full",
                    f"The rows, archives and roll-ups of {caller} on this node would take over the "
                    f"{self._most_mb:g} MB that limits.caller_disk_mb allows. Delete some, or let them "
                    "expire.",
                )
        self._used[caller] += size

    def _count(self, parts: Sequence[tuple[Part, Principal | None]]) -> Counter[str]:
        used: Counter[str] = Counter()
        for part, charged_to in parts:
            if charged_to:
                used[charged_to.name] += part.disk_bytes
                continue
            if isinstance(part, Segment) and part not in self._by_file:
                self._by_file[part] = _shares(part)
            used.update(self._by_file[part] if isinstance(part, Segment) else _shares(part))
        return used


def _size(payload: Payload) -> int:
    if isinstance(payload, list):
        return sum([length_hint(value, 8) for row in payload for value in row.values()])
    return payload.disk_bytes if isinstance(payload, Segment) else int(payload.nbytes)


def _shares(part: Part) -> Counter[str]:
    shares: Counter[str] = Counter()
    constants = part.entry.constants if isinstance(part, Segment) else part.chunk.constants
    if CALLER.slot in constants:
        shares[constants[CALLER.slot]] = part.disk_bytes
    elif part.has(CALLER.slot):
        for chunk in part.chunks([CALLER.slot]):
            for found in chunk.column(CALLER.slot, pa.string()).value_counts().to_pylist():
                shares[found["values"]] += part.disk_bytes * found["counts"] // len(part)
    return shares

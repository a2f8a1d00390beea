"""How far counters have moved since an earlier reading."""

import time
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from rgma.monitor.sensors.sensor import Asked

_SHORTEST_SECONDS = 0.9  # The kernel counts in ticks, so a shorter interval gives mostly noise.


class _Reading(NamedTuple):
    time: float  # Seconds since boot.
    counters: Sequence[float]


class _Past:
    def __init__(self, start: _Reading) -> None:
        self.start = self.older = self.newer = self.scheduled = start


class Rates:
    """A scheduled sample covers all the time since the last one, whatever was asked between the two."""

    def __init__(self) -> None:
        self._pasts: dict[Hashable, _Past] = {}

    def advance(
        self, key: Hashable, counters: Sequence[float], asked: Asked, born: float = 0
    ) -> tuple[float, list[float]]:
        """Seconds, and each counter's rise in them. All were 0 when `born`, in seconds since boot."""
        now = _Reading(time.clock_gettime(time.CLOCK_BOOTTIME), counters)
        if (past := self._pasts.get(key)) is None:
            past = self._pasts[key] = _Past(_Reading(born, [0] * len(counters)))
        if now.time - past.newer.time >= _SHORTEST_SECONDS or past.newer is past.start:
            past.older, past.newer = past.newer, now
        base = past.older
        if asked.is_scheduled:
            base, past.scheduled = past.scheduled, now
        rises = [max(0, new - old) for new, old in zip(counters, base.counters, strict=True)]
        return max(now.time - base.time, 1e-3), rises

    def keep_only(self, keys: Collection[Hashable]) -> None:
        self._pasts = {key: past for key, past in self._pasts.items() if key in keys}

    def __len__(self) -> int:
        return len(self._pasts)

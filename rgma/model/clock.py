"""The node's time, in microseconds since 1970."""

import logging
import time
from typing import Protocol

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_LARGEST_STEP = 10 * MINUTE

logger = logging.getLogger(__name__)


class Clock(Protocol):
    def now(self) -> int: ...

    def compare(self, elsewhere: int) -> None:
        """Take note of another node's time."""


class SystemClock:
    """The wall clock, unless it jumps: a wrong date must not expire a year of rows."""

    def __init__(self) -> None:
        wall, steady = self.read()
        self._boot_time = wall - steady
        self._jumped = False

    def read(self) -> tuple[int, int]:
        """The wall clock, and one that nobody can set."""
        return time.time_ns() // 1000, time.clock_gettime_ns(_STEADY) // 1000

    def now(self) -> int:
        wall, steady = self.read()
        step = wall - steady - self._boot_time
        if abs(step) <= _LARGEST_STEP:
            self._boot_time += step
            self._jumped = False
        elif not self._jumped:
            self._jumped = True
            logger.warning(
                "The clock jumped by %+d s. Keeping the former time until a restart, or until the "
                "catalog's node agrees with the new one.",
                step // SECOND,
            )
        return self._boot_time + steady

    def compare(self, elsewhere: int) -> None:
        wall, steady = self.read()
        if abs(wall - elsewhere) <= _LARGEST_STEP:
            self._boot_time = wall - steady

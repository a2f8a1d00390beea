"""Turns a host's ticks into nanoseconds on the wall clock.

The cycle counter is read together with the wall clock whenever an event is newer than the last such
reading, and events are placed between the readings on either side. So no error builds up, the clock's
adjustments are followed, and all processes share one mapping: no message arrives before it was sent.

A time namespace shifts neither clock. The steady clock, which it does shift, gives only the rate.
"""

import ctypes
import time
from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from rgma.trace.library import load

Integers = NDArray[np.int64]

_CALIBRATION_SECONDS = 0.002
_MOST_READINGS = 4096
_LONGEST = 2**59  # Ticks. Years, and far from overflowing.


class SystemTimeline:
    """For a host whose kernel does not trust its cycle counter: ticks are the wall clock's own."""

    def times(self, ticks: Integers) -> Integers:
        return ticks.clip(0, time.time_ns())

    def durations(self, ticks: Integers) -> Integers:
        return ticks.clip(0, _LONGEST)


class CycleTimeline:
    def __init__(self) -> None:
        self._first = _read_clocks()
        self._cycles, self._walls = [self._first[0]], [self._first[1]]
        self._rate = 1.0  # Nanoseconds a cycle.
        time.sleep(_CALIBRATION_SECONDS)
        self._add_reading()

    def _add_reading(self) -> None:
        cycles, wall, steady = _read_clocks()
        if cycles <= self._cycles[-1]:  # The counter was reset, as by a suspended host.
            self._first, self._cycles, self._walls = (cycles, wall, steady), [], []
        else:
            self._rate = (steady - self._first[2]) / (cycles - self._first[0])
        self._cycles.append(cycles)
        self._walls.append(wall)
        if len(self._cycles) > _MOST_READINGS:
            for readings in (self._cycles, self._walls):
                del readings[1 : _MOST_READINGS // 2 : 2]

    def times(self, ticks: Integers) -> Integers:
        """For a thread's ticks, in order. Any out of order are clamped to the readings around the ends."""
        if not self._cycles[0] <= ticks[-1] <= self._cycles[-1]:
            self._add_reading()
        earliest = max(0, int(ticks[0]))
        start = max(0, bisect_right(self._cycles, earliest) - 1)
        cycles, walls = self._cycles[start:], self._walls[start:]
        if earliest < cycles[0]:  # From before this reader began.
            walls.insert(0, walls[0] - round((cycles[0] - earliest) * self._rate))
            cycles.insert(0, earliest)
        # Counted from the last reading, as a double cannot hold a date to the nanosecond.
        known = np.subtract(cycles, cycles[-1]), np.subtract(walls, walls[-1])
        times: Integers = np.interp(ticks - cycles[-1], *known).astype(np.int64)
        times += walls[-1]
        return times

    def durations(self, ticks: Integers) -> Integers:
        durations: Integers = (ticks.clip(0, _LONGEST) * self._rate).astype(np.int64)
        return durations


Timeline = SystemTimeline | CycleTimeline


def _read_clocks() -> tuple[int, int, int]:
    clocks = (ctypes.c_int64 * 3)()
    load(keep_gil=True).rgma_trace_read_clocks(clocks)
    cycles, wall, steady = clocks
    return cycles, wall, steady

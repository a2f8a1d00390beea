"""What a sensor is, and how one is kept from harming anything else."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from rgma.model.errors import PermanentError, RgmaError
from rgma.model.service import Row, Wanted

_FAILURE_KEPT_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Asked:
    wanted: Wanted = field(default_factory=dict)
    is_scheduled: bool = False

    def admits(self, column: str, value: object) -> bool:
        return column not in self.wanted or value in self.wanted[column]


@dataclass(frozen=True)
class Sensor:
    name: str  # Also of its table.
    measure: Callable[[Asked], Awaitable[Sequence[Row]]]
    kind: str = "built-in"
    is_scheduled: bool = True  # By default.
    is_instant: bool = False  # It never waits, so it needs no guard.


def as_text(name: str) -> str:
    """A name from the system, which need not be UTF-8."""
    return os.fsencode(name).decode(errors="replace")


class Guarded:
    """Runs a sensor once at a time, gives it up after a while, and keeps count."""

    def __init__(self, sensor: Sensor, seconds: float) -> None:
        self.sensor = sensor
        self.runs = self.failures = 0
        self.started: float | None = None  # By the wall clock.
        self.seconds: float | None = None
        self.failure: RgmaError | None = None  # Of its last run.
        self._most_seconds = seconds
        self._failed_at = 0.0
        self._running: asyncio.Task[Sequence[Row]] | None = None
        self._turn = asyncio.Lock()
        self._last: tuple[Asked, Sequence[Row]] | None = None  # Of its last run, if that succeeded.

    async def measure(self, asked: Asked) -> Sequence[Row]:
        if self.sensor.is_instant:
            return await self._run(asked)
        runs_before = self.runs
        async with self._turn:
            if self.runs > runs_before and self._last and self._last[0] == asked:
                return self._last[1]  # It began after this call, so callers need not each wait for a run.
            if self._running and not self.failure:  # Its caller has left, and asked for other rows.
                await self._wait_for(self._running)
            if self.failure and (self._running or time.monotonic() < self._failed_at + _FAILURE_KEPT_SECONDS):
                raise self.failure.with_traceback(None)
            running = self._running = asyncio.create_task(self._run(asked))
            running.add_done_callback(self._ended)
            await self._wait_for(running)
            if running.cancelled():  # Raising that would end its caller's task too.
                raise self.fail("query_failed", "it was changed or removed meanwhile")
            return running.result()

    async def _wait_for(self, running: "asyncio.Task[Sequence[Row]]") -> None:
        if not (await asyncio.wait([running], timeout=self._most_seconds))[0]:
            raise self.fail("timeout", f"it took over {self._most_seconds:g} s")

    def fail(self, code: str, reason: str) -> RgmaError:
        self.failure = PermanentError(code, f"its sensor {self.sensor.name} failed: {reason}")
        self._failed_at = time.monotonic()
        return self.failure

    def stop(self) -> None:
        if self._running:
            self._running.cancel()

    def _ended(self, task: "asyncio.Task[Sequence[Row]]") -> None:
        self._running = None
        if not task.cancelled():
            task.exception()

    async def _run(self, asked: Asked) -> Sequence[Row]:
        self.runs, self._last = self.runs + 1, None
        self.started, began = time.time(), time.perf_counter()
        try:
            rows = await self.sensor.measure(asked)
        except Exception as error:
            self.failures += 1
            if isinstance(error, RgmaError):
                raise self.fail(error.code, str(error)) from None
            raise self.fail("query_failed", f"{type(error).__name__}: {as_text(str(error))}") from None
        finally:
            self.seconds = time.perf_counter() - began
        self.failure, self._last = None, (asked, rows)
        return rows

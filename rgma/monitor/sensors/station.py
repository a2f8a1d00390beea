"""This host's sensors: their schedules, the changes that controls make to those, and their status."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from rgma.model.clock import SECOND
from rgma.model.errors import PermanentError, RgmaError, quoted
from rgma.model.service import Context, Row, Wanted
from rgma.model.storage import disk_errors, write_private
from rgma.model.table import suggestion
from rgma.monitor.sensors.sensor import Asked, Guarded, Sensor
from rgma.monitor.settings import MonitorSettings

logger = logging.getLogger(__name__)


class _Changes(msgspec.Struct):
    """They outlast a restart."""

    periods: dict[str, float] = {}  # 0 is never.
    off: set[str] = set()


class Station:
    def __init__(self, context: Context, settings: MonitorSettings) -> None:
        self.sensors: dict[str, Guarded] = {}
        self._context, self._settings = context, settings
        self._schedules: dict[str, asyncio.Task[None]] = {}
        self._path = context.folder / "sensors.json"
        self._changes = _Changes()
        try:
            with suppress(FileNotFoundError):
                self._changes = msgspec.json.decode(self._path.read_bytes(), type=_Changes)
        except ValueError as error:
            raise PermanentError("corrupt", f"Cannot read {self._path}: {error}. Delete it.") from None
        context.measure("monitor.sensors", self._status)

    def add(self, sensor: Sensor) -> None:
        self.remove(sensor.name)
        self.sensors[sensor.name] = Guarded(sensor, self._settings.sensor_seconds)
        self._arrange(sensor.name)

    def remove(self, name: str) -> None:
        if guarded := self.sensors.pop(name, None):
            guarded.stop()
            self._arrange(name)

    def known(self, name: str) -> str:
        if (folded := name.lower().removeprefix("monitor.")) not in self.sensors:
            hint = suggestion(name, self.sensors)
            raise PermanentError("not_found", f"This host has no sensor {quoted(name)}.{hint}")
        return folded

    async def set_period(self, name: str, seconds: float | None) -> None:
        """None goes back to the configured one."""
        periods = {other: period for other, period in self._changes.periods.items() if other != name}
        self._change(
            name, _Changes(periods | ({} if seconds is None else {name: seconds}), self._changes.off)
        )

    async def switch(self, name: str, *, is_on: bool) -> None:
        off = self._changes.off - {name} if is_on else self._changes.off | {name}
        self._change(name, _Changes(self._changes.periods, off))

    def _change(self, name: str, changes: _Changes) -> None:
        with disk_errors():
            write_private(self._path, msgspec.json.encode(changes).decode())
        self._changes = changes
        self._arrange(name)

    def _period(self, sensor: Sensor) -> float | None:
        settings = self._settings
        configured = settings.periods.get(sensor.name, settings.period_seconds * sensor.is_scheduled)
        return self._changes.periods.get(sensor.name, configured) or None

    def _arrange(self, name: str) -> None:
        if schedule := self._schedules.pop(name, None):
            schedule.cancel()
        guarded, table = self.sensors.get(name), f"monitor.{name}"
        if guarded is None or name in self._changes.off:
            return self._context.measure(table, None)
        self._context.measure(table, lambda wanted: guarded.measure(Asked(wanted)))
        if period := self._period(guarded.sensor):
            self._schedules[name] = self._context.spawn(self._keep_sampling(guarded, table, period))

    async def _keep_sampling(self, guarded: Guarded, table: str, period: float) -> None:
        first, complaint = time.monotonic(), None
        while True:
            try:
                await self._context.publish(table, await guarded.measure(Asked(is_scheduled=True)))
                complaint = None
            except RgmaError as error:
                if error.code != complaint:
                    logger.warning("No sample of %s was stored: %s", table, error)
                complaint = error.code
            await asyncio.sleep(period - (time.monotonic() - first) % period)

    async def _status(self, _: Wanted) -> Sequence[Row]:
        return [
            {
                "sensor": name,
                "kind": guarded.sensor.kind,
                "state": "off" if name in self._changes.off else _state(guarded),
                "period_seconds": self._period(guarded.sensor),
                "last_run": guarded.started and int(guarded.started * SECOND),
                "last_seconds": guarded.seconds,
                "runs": guarded.runs,
                "failures": guarded.failures,
                "error": guarded.failure and guarded.failure.message.partition("failed: ")[2],
            }
            for name, guarded in sorted(self.sensors.items())
        ]


def _state(guarded: Guarded) -> str:
    if guarded.failure:
        return "timed out" if guarded.failure.code == "timeout" else "failed"
    return "unused" if guarded.seconds is None else "ok"

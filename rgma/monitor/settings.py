"""The configuration's table `[services.monitor]`."""

import os
from typing import Annotated

import msgspec
from platformdirs import user_config_path

Seconds = Annotated[float, msgspec.Meta(ge=0.1, le=7 * 86_400)]
Url = Annotated[str, msgspec.Meta(pattern="^https?://[^/@\\s]+(/\\S*)?$")]
Command = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


def _default_scripts() -> str:
    return str(user_config_path("rgma") / "sensors") if os.geteuid() else "/etc/rgma/sensors"


class MonitorSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sensors: bool = True
    period_seconds: Seconds = 30
    periods: dict[str, Seconds] = {}  # By sensor.
    sensor_seconds: Seconds = 5
    scripts: str = msgspec.field(default_factory=_default_scripts)
    exporters: dict[str, Url] = {}  # By name.
    actions: dict[str, Command] = {}
    action_seconds: Seconds = 600
    trace_job_mb: Annotated[float, msgspec.Meta(gt=0, le=10**9)] = 10_240

"""Puts the monitor together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from rgma.model.service import Context, Service
from rgma.monitor.actions import listed_action, period_action, switch_action
from rgma.monitor.controls import Controls
from rgma.monitor.jobs.tracker import Jobs
from rgma.monitor.sensors.built_in import built_in_sensors
from rgma.monitor.sensors.exporters import exporters_sensor
from rgma.monitor.sensors.site import SiteSensors
from rgma.monitor.sensors.station import Station
from rgma.monitor.settings import MonitorSettings
from rgma.monitor.traces.register import Labels
from rgma.monitor.traces.service import Traces


@asynccontextmanager
async def _run(context: Context) -> AsyncIterator[None]:
    settings = context.settings(MonitorSettings)
    station = Station(context, settings)
    jobs = Jobs(context)
    traces = Traces(context, jobs, settings.trace_job_mb)
    if settings.sensors:
        for sensor in built_in_sensors(
            context.site, lambda process: (job := jobs.job_of(process.pid)) and job[:2]
        ):
            station.add(sensor)
        context.spawn(SiteSensors(context, station, settings).keep_loaded())
    if settings.exporters:
        station.add(exporters_sensor(settings))
    actions = {
        "set_period": period_action(station),
        "switch_sensor": switch_action(station),
        "run": listed_action(settings),
        "signal_job": jobs.signal,
        "trace_job": traces.action,
    }
    async with jobs.running(watches_host=settings.sensors), traces.running():
        await Controls(context, actions).start()
        yield


MONITOR = Service("monitor", files("rgma.sql") / "monitor", _run, {"trace_events": Labels._fields})

"""The sensors that every host has."""

from collections.abc import Iterator
from functools import partial

from rgma.monitor.blocking import in_thread
from rgma.monitor.sensors import gpus, host
from rgma.monitor.sensors.disks import Disks
from rgma.monitor.sensors.processes import JobOf, Processes
from rgma.monitor.sensors.rates import Rates
from rgma.monitor.sensors.sensor import Sensor


def built_in_sensors(site: str | None, job_of: JobOf) -> Iterator[Sensor]:
    yield Sensor("host_info", partial(host.info, site), is_instant=True)
    yield Sensor("host_load", host.load, is_instant=True)
    yield Sensor("host_cpu", partial(host.cpu, Rates()), is_instant=True)
    yield Sensor("host_memory", host.memory, is_instant=True)
    yield Sensor("host_network", partial(host.network, Rates()), is_instant=True)
    yield Sensor("host_disk", Disks().measure)
    yield Sensor("processes", partial(in_thread, Processes(job_of).measure), is_scheduled=False)
    if gpus.has_nvml():
        yield Sensor("host_gpu", partial(in_thread, gpus.measure))

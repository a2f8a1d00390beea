"""What sensors cost their host, and how soon one answers."""

import socket
import time
from typing import NamedTuple

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.systems.monitors import NodeExporter, Site
from loadtests.systems.node import Node

_DEFAULT_PERIOD = 30
_QUICK_PERIOD = 0.1
_SAMPLES = "history(monitor.host_disk) WHERE host = 'worker' AND mount = '/'"


class _Idle(NamedTuple):
    share_of_a_core: float
    memory: int


def idle_cpu(lab: Lab, system: type[Site]) -> float:
    return lab.once(_idle, system).share_of_a_core


def idle_memory(lab: Lab, system: type[Site]) -> float:
    return lab.once(_idle, system).memory


def _idle(lab: Lab, system: type[Site]) -> _Idle:
    site = lab.fresh(system)
    worker, periods = site.add_worker(), min(lab.trials, 2)
    time.sleep(3)
    before = worker.cpu_seconds()
    time.sleep(periods * _DEFAULT_PERIOD)
    idle = _Idle((worker.cpu_seconds() - before) / (periods * _DEFAULT_PERIOD), worker.peak_memory())
    expect("Samples stored", site.count(_SAMPLES), periods + 1)
    return idle


def sample(lab: Lab, system: type[Site]) -> float:
    """CPU to measure all the host's tables once, sync the rows and hand them to the site's archives."""
    site = lab.fresh(system)
    (config := site.folder / "worker.toml").write_text(f"services.monitor.period_seconds = {_QUICK_PERIOD}")
    worker = site.add_worker(["--config", str(config)])
    time.sleep(1)
    first, before = site.count(_SAMPLES), worker.cpu_seconds()
    time.sleep(lab.seconds)
    return (worker.cpu_seconds() - before) / (site.count(_SAMPLES) - first)


def scrape(lab: Lab, system: type[NodeExporter]) -> float:
    exporter, scrapes = lab.fresh(system), round(lab.seconds / _QUICK_PERIOD)
    before = exporter.cpu_seconds()
    for _ in range(scrapes):
        exporter.scrape()
        time.sleep(_QUICK_PERIOD)
    return (exporter.cpu_seconds() - before) / scrapes


def load_now(lab: Lab, system: type[Node]) -> float:
    """One connection, so that the rate is the time."""
    node, host = lab.fresh(system), socket.gethostname()
    select = f"SELECT * FROM monitor.host_load WHERE host = '{host}'"
    expect("The host measured", node.query(select)["host"].to_pylist(), [host])
    return 1 / node.drive([select.encode()], 1, lab.seconds).per_second

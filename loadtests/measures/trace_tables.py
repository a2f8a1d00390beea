"""A traced job's events, from the program to a table and its subscribers."""

import shlex
import subprocess
import sys
import time
from statistics import quantiles

import rgma
from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.processes import find_program, run, running
from loadtests.systems.tracers import Lttng, isolated
from loadtests.systems.tracing_nodes import EVENTS, TracingChain, TracingNode

_EVENTS_A_STEP = 2 * 14.3  # Of both ranks.
_TICKS = """
import sys
from rgma import trace
tick = trace.event("tick", "")
for line in sys.stdin:
    tick()
"""


def _events(lab: Lab) -> int:
    return lab.workload.rows * 10


def stored(lab: Lab, system: type[TracingNode]) -> float:
    """From the start of `rgma run` until a query has counted them."""
    node, events = lab.fresh(system), _events(lab)
    start = time.perf_counter()
    run(node.traced([node.tracer.program, str(events)]), env=node.job_environment)
    count = node.count(f"{EVENTS} WHERE gid = 'bench' AND kind IN ('enter', 'exit') AND count IS NULL")
    seconds = time.perf_counter() - start
    expect("Events stored", count, events)
    return events / seconds


def recorded_and_read(lab: Lab, system: type[Lttng]) -> float:
    return _events(lab) / lab.fresh(system).record_and_read(_events(lab)).seconds


def disk(lab: Lab, system: type[TracingNode]) -> float:
    node, steps = lab.fresh(system), round(lab.workload.rows / _EVENTS_A_STEP)
    program = node.tracer.build("halo.c", compiler=str(find_program("mpicc.mpich", "Install MPICH.")))
    command = isolated(f"mpirun.mpich -n 2 {shlex.quote(str(program))} {steps}")
    run(node.traced(command), env=node.job_environment, stdin=subprocess.DEVNULL)
    node.merge()
    expect("Messages", node.count(f"{EVENTS} WHERE kind = 'receive' AND count IS NULL"), 4 * steps)
    files = (node.folder / "segments").rglob("*.parquet")
    return sum(file.stat().st_size for file in files) / node.count(EVENTS)


def delay(lab: Lab, system: type[TracingChain]) -> float:
    """The 95th percentile, from an event's own time."""
    worker, delays = lab.fresh(system), []
    select = f"SELECT epoch_ns(time) FROM {EVENTS} WHERE gid = 'bench' AND kind = 'event'"
    command, options = worker.traced([sys.executable, "-c", _TICKS]), {"stdin": subprocess.PIPE, "text": True}
    with (
        rgma.connect(worker.top.url, token=worker.top.token) as db,
        db.subscribe(select) as rows,
        running(command, env=worker.job_environment, **options) as job,
    ):
        arrivals = iter(rows)
        for number in range(1 + 40 * lab.seconds):
            print(file=job.stdin, flush=True)
            [happened] = next(arrivals)
            delays.append((time.time_ns() - happened) / 1e9)
            time.sleep(number % 10 / 400)  # So that events fall anywhere between the reader's sweeps.
    return quantiles(delays[1:], n=20)[-1]

"""What tracing costs a program, and how fast its events are read."""

import shlex
from statistics import median

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.processes import find_program
from loadtests.systems.tracers import FastPath, Tracer, isolated
from rgma.trace.reader import Mode

_TRIPS_A_RUN, _CALLS_A_TRIP, _EVENTS_A_CALL = 100, 4, 3


def _events(lab: Lab) -> int:
    return lab.workload.rows // 2 * 2


def per_event(lab: Lab, system: type[Tracer]) -> float:
    return median(lab.fresh(system).cpu_per_event(_events(lab)) for _ in range(lab.trials))


def switched_off(lab: Lab, system: type[FastPath]) -> float:
    return float(lab.fresh(system).loop(10 * _events(lab), Mode.OFF).output)


def read(lab: Lab, system: type[FastPath]) -> float:
    reading = lab.fresh(system).loop(10 * _events(lab))
    return reading.events / reading.seconds


def ping_pong(lab: Lab, system: type[FastPath]) -> float:
    tracer, runs = lab.fresh(system), 500 * lab.trials
    program = tracer.build("ping_pong.c", "-ldl", compiler=str(find_program("mpicc.mpich", "Install MPICH.")))
    reading = tracer.read(isolated(f"mpirun.mpich -n 2 {shlex.quote(str(program))} {runs}"))
    starting_and_ending = 2 * 4
    expect(
        "Events read",
        reading.events - starting_and_ending,
        runs * _TRIPS_A_RUN * _CALLS_A_TRIP * _EVENTS_A_CALL,
    )
    return float(reading.output) / _CALLS_A_TRIP

"""Tracers. Each runs the same loop of events, and shows that it kept them all."""

import os
import re
import shlex
import subprocess
import time
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from loadtests.checks import expect
from loadtests.processes import Command, find_program, run
from loadtests.systems.base import Tool
from rgma.trace import library
from rgma.trace.launch import traced_environment
from rgma.trace.reader import Mode, Reader

SOURCES = Path(__file__).parents[1] / "tracers"


def isolated(script: str) -> Command:
    """With its own network, /run and /dev/shm, where daemons leave things, and no process outliving it."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    own = "ip link set lo up; mount -t tmpfs none /run; mount -t tmpfs none /dev/shm"
    return [
        "unshare",
        *user,
        "--net",
        "--pid",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-ec",
        f"{own}; {script}",
    ]


class Tracer(Tool):
    def build(self, source: str, *flags: str, compiler: str = "cc") -> Path:
        program = self.folder / Path(source).stem
        run([compiler, "-O2", f"-I{SOURCES}", SOURCES / source, *flags, "-o", program])
        return program

    @abstractmethod
    def cpu_per_event(self, events: int) -> float:
        """Seconds, in the traced thread."""


class Reading(NamedTuple):
    output: str
    events: int
    seconds: float


class FastPath(Tracer):
    name = "rgma"

    @classmethod
    def version(cls) -> str:
        return run(["cc", "--version"]).splitlines()[0]

    def start(self) -> None:
        self.program = self.build("fastpath.c", *library.compiler_flags(), *library.linker_flags())

    def read(self, command: Command, mode: Mode = Mode.ON) -> Reading:
        """Run a program under a reader. The events exclude the reader's own rows, and count no losses."""
        with (
            Reader(str(self.folder / "socket"), admit=lambda _: mode) as reader,
            ThreadPoolExecutor() as pool,
        ):
            environment = traced_environment(reader.address)
            began, events = time.perf_counter(), 0
            job = pool.submit(run, command, env=environment, stdin=subprocess.DEVNULL)
            job.add_done_callback(lambda _: reader.stop())
            for _, table in reader:
                events += len(table) - table["depth"].null_count
            return Reading(job.result(), events, time.perf_counter() - began)

    def loop(self, events: int, mode: Mode = Mode.ON) -> Reading:
        reading = self.read([self.program, str(events)], mode)
        expect("Events read", reading.events, 0 if mode is Mode.OFF else events)
        return reading

    def cpu_per_event(self, events: int) -> float:
        return float(self.loop(events).output)


class Lttng(Tracer):
    name = "LTTng-UST"

    @classmethod
    def version(cls) -> str:
        find_program("babeltrace2", "Install it, to count LTTng's events.")
        return run([find_program("lttng", "Install lttng-tools and liblttng-ust-dev."), "--version"]).split()[
            4
        ]

    def start(self) -> None:
        self._loop = self.build("lttng.c", "-llttng-ust", "-ldl")

    def cpu_per_event(self, events: int) -> float:
        return float(self.record_and_read(events).output)

    def record_and_read(self, events: int) -> Reading:
        """Timed from the program's start, which leaves out that of the daemon."""
        steps = [
            "lttng-sessiond --daemonize --no-kernel",
            "lttng -q create bench --output=recorded",
            "lttng -q enable-channel -u --blocking-timeout=inf --subbuf-size=1M --num-subbuf=4 lossless",
            "lttng -q enable-event -u --channel=lossless 'bench:*'",
            "lttng -q start",
            "date +%s.%N",
            f"LTTNG_UST_ALLOW_BLOCKING=1 {shlex.quote(str(self._loop))} {events}",
            "lttng -q destroy",
            "babeltrace2 recorded --component=sink.utils.counter --params=step=+0",
            "date +%s.%N",
            "rm -r recorded",
        ]
        home = os.environ | {"LTTNG_HOME": str(self.folder)}
        output = run(isolated("; ".join(steps)), cwd=self.folder, env=home)
        expect("Events recorded", re.findall(r"(\d+) Event messages", output), [str(events)])
        began, cpu_per_event, *_, ended = output.split()
        return Reading(cpu_per_event, events, float(ended) - float(began))


class Otf2(Tracer):
    name = "OTF2"

    @classmethod
    def version(cls) -> str:
        return run([find_program("otf2-config", "Install libotf2-trace-dev."), "--version"]).split()[-1]

    def start(self) -> None:
        self._loop = self.build("otf2.c", *run(["otf2-config", "--cflags", "--ldflags", "--libs"]).split())

    def cpu_per_event(self, events: int) -> float:
        seconds, written = run([self._loop, str(events)], cwd=self.folder).split()
        expect("Events written", int(written), events)
        return float(seconds)

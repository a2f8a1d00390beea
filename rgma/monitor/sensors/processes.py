"""Processes. Reading one can wait on its memory's lock, so this runs on a thread."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import psutil

from rgma.model.caller import local_name
from rgma.model.clock import SECOND
from rgma.model.service import Row
from rgma.monitor.sensors.rates import Rates
from rgma.monitor.sensors.sensor import Asked, as_text

# A process's job, and whether the kernel vouches for that. It is called on a thread.
JobOf = Callable[[psutil.Process], tuple[str, bool] | None]

_LONGEST_COMMAND = 4096
_MOST_REMEMBERED = 100_000


class Processes:
    def __init__(self, job_of: JobOf) -> None:
        self._job_of = job_of
        self._rates = Rates()

    def measure(self, asked: Asked) -> list[Row]:
        wanted = asked.wanted.get("pid")
        pids = (
            psutil.pids() if wanted is None else [pid for pid in wanted if pid > 0 and psutil.pid_exists(pid)]
        )
        rows, owner_of, booted = [], cache(local_name), psutil.boot_time()
        for pid in pids:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                process = psutil.Process(pid)
                with process.oneshot():
                    if not asked.admits("owner", owner := owner_of(process.uids().real)):
                        continue
                    gid, is_verified = self._job_of(process) or (None, None)
                    if asked.admits("gid", gid):
                        whose = {"owner": owner, "gid": gid, "gid_verified": is_verified}
                        rows.append(whose | self._row(process, asked, booted))
        if not asked.wanted.keys() - {"host"} or len(self._rates) > _MOST_REMEMBERED:
            self._rates.keep_only({(row["pid"], row["started"]) for row in rows})
        return rows

    def _row(self, process: psutil.Process, asked: Asked, booted: float) -> Row:
        created, times, memory = process.create_time(), process.cpu_times(), process.memory_info()
        started, cpu = round(created * 100) * (SECOND // 100), times.user + times.system
        seconds, [used] = self._rates.advance((process.pid, started), [cpu], asked, created - booted)
        command = None
        with suppress(psutil.ZombieProcess, psutil.AccessDenied):
            command = as_text(shlex.join(process.cmdline()))[:_LONGEST_COMMAND] or None
        return {
            "pid": process.pid,
            "started": started,
            "ppid": process.ppid(),
            "name": as_text(process.name()),
            "command": command,
            "state": process.status(),
            "threads": process.num_threads(),
            "cpu_seconds": round(cpu, 2),
            "cpu_percent": round(100 * used / seconds, 1),
            "interval_seconds": round(seconds, 3),
            "memory_bytes": memory.rss,
            "virtual_bytes": memory.vms,
        }

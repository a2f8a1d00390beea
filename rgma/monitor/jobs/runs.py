"""One run of a job on one host, worked out from its parts. There is no I/O here.

A part is something that the job's processes descend from: a wrapper, or a batch system's daemon. A prolog
is a part too, which has no process and lasts until the epilog. The run lasts while any of its parts does.
Times are microseconds since 1970.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from rgma.job.batch import BatchJob
from rgma.job.proc import Usage
from rgma.model.service import Row


class Kind(StrEnum):
    WRAPPER = "wrapper"
    NESTED = "nested"  # Below a wrapper of the same run, which counts its processes.
    SCRIPT = "script"  # The daemon that runs a batch job's script.
    STEP = "step"
    PROLOG = "prolog"


WRAPPERS = (Kind.WRAPPER, Kind.NESTED)
DAEMONS = (Kind.SCRIPT, Kind.STEP)

_PARTS_KEPT = 64


class Key(NamedTuple):
    """The owner is in every key, so nobody's report can reach another's job, at this node or any other."""

    gid: str
    owner: str
    host: str
    verified: bool  # Nor can a claim join the job that it claims to be.


@dataclass(eq=False)
class Part:
    id: str
    kind: Kind
    started: int
    heard: int
    keeper: str | None = None  # Only if the kernel has named it.
    uid: int | None = None
    pid: int | None = None
    pid_started: int | None = None
    ended: int | None = None
    status: int | None = None
    lost: bool = False
    usage: Usage = field(default_factory=Usage)

    def observe(self, usage: Usage) -> None:
        self.usage = usage._replace(cpu_seconds=max(usage.cpu_seconds, self.usage.cpu_seconds))


@dataclass(eq=False)
class Run:
    key: Key
    id: str
    parts: dict[str, Part] = field(default_factory=dict)
    user_name: str | None = None
    command: str | None = None
    batch: BatchJob | None = None
    parent_gid: str | None = None
    peak_memory: int = 0
    recorded_cpu: float = 0.0  # Before a restart.
    last_sample: tuple[int, float] | None = None  # Its time and CPU seconds.
    _folds_at: int = 2 * _PARTS_KEPT

    @property
    def living(self) -> list[Part]:
        return [part for part in self.parts.values() if part.ended is None]

    @property
    def started(self) -> int:
        return min(part.started for part in self.parts.values())

    @property
    def ended(self) -> int | None:
        return None if self.living else max(part.ended or 0 for part in self.parts.values())

    @property
    def may_resume(self) -> bool:
        """On a job's other hosts, only its steps are seen, and another may follow."""
        kinds = {part.kind for part in self.parts.values()}
        return Kind.STEP in kinds and not kinds & {Kind.SCRIPT, Kind.PROLOG}

    @property
    def usage(self) -> Usage:
        """Daemons see the wrapped processes too, but lose those that escape them."""
        totals = [self._total(*DAEMONS), self._total(Kind.WRAPPER), Usage(self.recorded_cpu)]
        return Usage(*map(max, *totals))

    @property
    def status(self) -> int | None:
        """The batch system's word, or else that of the last wrapper to fail."""
        told = _decisive(part for part in self.parts.values() if part.kind is not Kind.NESTED)
        if told is None or (told.kind is Kind.WRAPPER and not told.status and self._has_lost_part):
            return None
        return told.status

    @property
    def state(self) -> str:
        if self.living:
            return "running"
        if (status := self.status) is None:
            return "lost" if self._has_lost_part else "ended"
        return "killed" if status < 0 else "failed" if status else "done"

    def grant(self, batch: BatchJob | None) -> None:
        """A step may have only some of what the job has."""
        if batch and (known := self.batch):
            cores, memory = max(known.cores or 0, batch.cores or 0), max(known.memory or 0, batch.memory or 0)
            batch = known._replace(cores=cores or None, memory=memory or None)
        self.batch = batch or self.batch

    def fold(self) -> list[Part]:
        """Sum up the older ended parts, or a script that wraps each of its commands would grow ever slower.

        Gives those that are no longer there.
        """
        if len(self.parts) < self._folds_at:
            return []
        old = [part for part in list(self.parts.values())[:-_PARTS_KEPT] if part.ended and not part.lost]
        for part in old:
            del self.parts[part.id]
        for kind in {part.kind for part in old}:
            alike = [part for part in old if part.kind is kind]
            total = replace(_decisive(alike) or alike[0], id=alike[0].id, keeper=None)
            total.started, total.ended = min(p.started for p in alike), max(p.ended or 0 for p in alike)
            total.usage = Usage(sum(part.usage.cpu_seconds for part in alike))
            self.parts[total.id] = total
        self._folds_at = 2 * max(len(self.parts), _PARTS_KEPT)
        return old

    def job_row(self, now: int) -> Row:
        started, ended, batch = self.started, self.ended, self.batch
        status = None if ended is None else self.status
        return (
            self._names
            | self._batch_names
            | {
                "state": self.state,
                "exit_code": 128 - status if status and status < 0 else status,
                "verified": self.key.verified,
                "user_name": self.user_name,
                "command": self.command,
                "parent_gid": self.parent_gid,
                "started": started,
                "ended": ended,
                "wall_seconds": max((ended or now) - started, 0) / 1e6,
                "cpu_seconds": self.usage.cpu_seconds,
                "peak_memory_bytes": self.peak_memory or None,
                "granted_cores": batch and batch.cores,
                "granted_memory_bytes": batch and batch.memory,
            }
        )

    def part_row(self, part: Part) -> Row:
        return (
            self._names
            | self._batch_names
            | {name: getattr(part, name) for name in _STORED}
            | {
                "part": part.id,
                "kind": part.kind.value,
                "cpu_seconds": None if part.ended is None else part.usage.cpu_seconds,
            }
        )

    def sample(self, now: int) -> Row:
        time, usage = min(self.ended or now, now), self.usage
        before, cpu_before = self.last_sample or (self.started, 0.0)
        self.last_sample = time, usage.cpu_seconds
        self.peak_memory = max(self.peak_memory, usage.memory)
        return self._names | {
            "time": time,
            "cpu_seconds": usage.cpu_seconds,
            "cores": (usage.cpu_seconds - cpu_before) * 1e6 / (time - before) if time > before else None,
            "memory_bytes": usage.memory,
            "processes": usage.processes,
        }

    @staticmethod
    def from_rows(job: Row, parts: list[Row]) -> "Run":
        run = Run(Key(*(job[name] for name in Key._fields)), job["run"])
        run.user_name, run.command, run.parent_gid = job["user_name"], job["command"], job["parent_gid"]
        run.peak_memory, run.recorded_cpu = job["peak_memory_bytes"] or 0, job["cpu_seconds"]
        seen = job["started"] + round(job["wall_seconds"] * 1e6)
        run.last_sample = seen, run.recorded_cpu
        if job["batch_system"]:
            run.batch = BatchJob(
                job["batch_system"], job["batch_id"], job["granted_cores"], job["granted_memory_bytes"]
            )
        for row in parts:
            stored = {name: row[name] for name in _STORED}
            usage = Usage(row["cpu_seconds"] or 0.0)
            run.parts[row["part"]] = Part(row["part"], Kind(row["kind"]), heard=seen, usage=usage, **stored)
        return run

    @property
    def _names(self) -> Row:
        return {"gid": self.key.gid, "owner": self.key.owner, "host": self.key.host, "run": self.id}

    @property
    def _batch_names(self) -> Row:
        return {"batch_system": self.batch and self.batch.system, "batch_id": self.batch and self.batch.id}

    @property
    def _has_lost_part(self) -> bool:
        return any(part.lost and part.kind is not Kind.NESTED for part in self.parts.values())

    def _total(self, *kinds: Kind) -> Usage:
        parts = [part for part in self.parts.values() if part.kind in kinds]
        living = [part.usage for part in parts if part.ended is None]
        return Usage(
            sum(part.usage.cpu_seconds for part in parts),
            sum(usage.memory for usage in living),
            sum(usage.processes for usage in living),
        )


def _decisive(parts: Iterable[Part]) -> Part | None:
    return max(
        (part for part in parts if part.status is not None),
        key=lambda part: (part.kind is not Kind.WRAPPER, part.status != 0, part.ended or 0),
        default=None,
    )


_STORED = ("keeper", "uid", "pid", "pid_started", "started", "ended", "status", "lost")

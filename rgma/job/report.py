"""What wrappers and batch systems' hooks tell a node. Times are seconds since 1970."""

import re
from dataclasses import dataclass
from typing import Literal

from rgma.job.batch import BatchJob, check_gid, is_gid
from rgma.model.errors import PermanentError

REPORT_JOBS = "report_jobs"
NOTE_BATCH_JOB = "note_batch_job"
HEARTBEAT_SECONDS = 30.0
LONGEST_COMMAND = 1024
MOST_REPORTS = 256

_ID = re.compile(r"[0-9a-f]{16}")
_YEAR_2200 = 7_258_118_400


@dataclass(frozen=True)
class Report:
    """All that a wrapper knows of its job, so that any one report will do and a repeat is harmless."""

    id: str
    gid: str
    is_gid_inherited: bool
    batch: BatchJob | None
    hostname: str
    command: str
    keeper: str  # The identity of the process that runs the job.
    pid: int | None
    started: float
    pid_started: float | None = None
    cpu_seconds: float = 0.0
    memory: int = 0
    peak_memory: int = 0
    processes: int = 0
    ended: float | None = None
    status: int | None = None  # Negative for a signal. None for a helper, whose status is not the job's.
    is_repeat: bool = False  # Whether the node may have had an earlier one.

    def __post_init__(self) -> None:
        check_gid(self.gid)
        times = (self.started, self.pid_started, self.ended)
        amounts = (self.cpu_seconds, self.memory, self.peak_memory)
        _require(
            id=bool(_ID.fullmatch(self.id)),
            hostname=is_gid(self.hostname),
            command=len(self.command) <= LONGEST_COMMAND and "\0" not in self.command,
            batch=_is_sound(self.batch),
            times=all(0 <= (time or 0) < _YEAR_2200 for time in times),
            usage=all(0 <= amount < 2**50 for amount in amounts) and 0 <= self.processes < 2**22,
            pid=0 <= (self.pid or 0) < 2**31,
            status=_is_status(self.status),
        )


@dataclass(frozen=True)
class Reports:
    reports: list[Report]
    waits: bool = False  # For a signal to the first one's job, until a heartbeat is due.

    def __post_init__(self) -> None:
        _require(length=0 < len(self.reports) <= MOST_REPORTS)


@dataclass(frozen=True)
class Note:
    """From a hook: root's at a job's start or end on this host, or the job's own for a look at it."""

    event: Literal["start", "look", "end"]
    batch: BatchJob
    uid: int | None = None
    status: int | None = None

    def __post_init__(self) -> None:
        _require(
            batch=_is_sound(self.batch), status=_is_status(self.status), uid=0 <= (self.uid or 0) < 2**32
        )


def _is_sound(batch: BatchJob | None) -> bool:
    return batch is None or (
        is_gid(batch.gid) and 0 <= (batch.cores or 0) < 2**31 and 0 <= (batch.memory or 0) < 2**63
    )


def _is_status(status: int | None) -> bool:
    return -128 < (status or 0) < 256


def _require(**checks: bool) -> None:
    if wrong := [name for name, holds in checks.items() if not holds]:
        raise PermanentError("invalid_request", f"This report of a job has an impossible {wrong[0]}.")

"""Batch jobs as the kernel shows them: below a daemon that only root can have started, or in its cgroup."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rgma.job import proc
from rgma.job.batch import BatchJob, batch_job
from rgma.job.proc import Process

_TITLES = {
    "slurmstepd": ("slurm", re.compile(r"slurmstepd: \[(\d+)\.(\w+)")),
    "sge_shepherd": ("sge", re.compile(r"\S*?sge_shepherd(?:-(\d+))?")),
}
# From the root, since users may name the cgroups below their own as they like.
_SLURM_CGROUP = re.compile(
    r"^\d+:[^:]*:/(?:slurm[^/]*/uid_\d+|system\.slice/[^/]*slurmstepd\.scope)/job_(\d+)(?:/|$)", re.MULTILINE
)
_SPOOL = re.compile(r"/active_jobs/(\d+)\.\d+(?:/(.+))?\Z")


class Daemon(NamedTuple):
    """Runs one step of a job on this host."""

    process: Process
    system: str
    number: str
    step: str

    def vouches_for(self, job: BatchJob) -> bool:
        """A shepherd's name leaves out the task of an array."""
        return (job.system, job.id.partition(".")[0]) == (self.system, self.number)

    @property
    def runs_script(self) -> bool:
        """Whether the job ends with it."""
        return self.step == "batch" if self.system == "slurm" else not self.step


def may_be_daemon(process: Process) -> bool:
    return process.name in _TITLES


def daemon(process: Process) -> Daemon | None:
    if not may_be_daemon(process):
        return None
    (system, title), parent = _TITLES[process.name], proc.process(process.parent)
    if not (found := title.match(proc.read(process.pid, "cmdline"))) or not _is_genuine(process):
        return None
    if system == "slurm":  # Its children have its name until they become the job.
        return None if parent and may_be_daemon(parent) else Daemon(process, system, found[1], found[2])
    if not (parent and parent.name == "sge_execd" and _is_genuine(parent)):
        return None
    if spool := _SPOOL.search(_link(process, "cwd") or ""):
        return Daemon(process, system, spool[1], spool[2] or "")
    return Daemon(process, system, found[1], "") if found[1] else None  # Debian's has no number in its title.


def enclosing(lineage: Sequence[Process]) -> Daemon | None:
    return next(filter(None, map(daemon, lineage)), None)


def job_of(daemon: Daemon, pid: int) -> BatchJob:
    """With what the environment of a process below the daemon adds, if that can be read and agrees."""
    claimed = batch_job(proc.environment(pid), pid)
    return claimed if claimed and daemon.vouches_for(claimed) else BatchJob(daemon.system, daemon.number)


def first_task(daemon: Daemon) -> int | None:
    """None while there is only the batch system's own work to see."""
    members = () if daemon.step == "extern" else proc.descendants(daemon.process.pid)
    return next((member.pid for member in members if not (may_be_daemon(member) or member.is_zombie)), None)


def job_by_cgroup(pid: int) -> BatchJob | None:
    found = _SLURM_CGROUP.search(proc.read(pid, "cgroup"))
    return BatchJob("slurm", found[1]) if found else None


def _is_genuine(process: Process) -> bool:
    """Any program can take any name. Only root can see past that, to its file."""
    program = _link(process, "exe")
    is_that_program = program is None or os.path.basename(program).startswith(process.name)
    return is_that_program and proc.real_uid(process.pid) == 0


def _link(process: Process, name: str) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{process.pid}/{name}")
    return None

"""Which job a process belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

from rgma.job import batch, daemons, proc
from rgma.job.proc import Process
from rgma.monitor.jobs.ledger import Ledger
from rgma.monitor.jobs.runs import Part, Run


class Attribution(NamedTuple):
    gid: str
    verified: bool
    owner: str | None = None  # Of the job, if this node has a record of it.


def attribute(ledger: Ledger, pid: int) -> Attribution | None:
    """By its ancestors, else its cgroup, and only then its environment. Any thread may call this."""
    for process in proc.lineage(pid):
        if found := ledger.by_keeper.get(process.identity):
            key = found[0].key
            return Attribution(key.gid, key.verified, key.owner)
        if daemon := daemons.daemon(process):
            return Attribution(daemons.job_of(daemon, pid).gid, True)
    if job := daemons.job_by_cgroup(pid):
        return Attribution(job.gid, True)
    environment = proc.environment(pid)
    gid = batch.claimed_gid(environment, batch.batch_job(environment, pid))
    return Attribution(gid, False) if gid else None


def enclosing(ledger: Ledger, ancestors: Sequence[Process]) -> tuple[Run, Part] | None:
    return next(filter(None, (ledger.by_keeper.get(process.identity) for process in ancestors)), None)

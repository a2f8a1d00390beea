"""What a job's environment says of it. Anyone can set these variables, so they are only claims."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from rgma.job import proc
from rgma.job.hostfile import read_hostfile
from rgma.model.errors import PermanentError, RgmaError, quoted

Environment = Mapping[str, str]

GID = "RGMA_GID"
ESCAPED_GID = "RGMA_ESCAPED_GID"  # Open MPI 4 passes other hosts no value that has an equals sign.
GID_SCOPE = "RGMA_BATCH_ID"  # The batch job in which RGMA_GID was set.
LONGEST_GID = 255

_BROKERS = ("GLITE_WMS_JOBID", "EDG_WL_JOBID", "GRID_JOBID", "CREAM_JOBID", "GLOBUS_GRAM_JOB_CONTACT")
_FILES = ("PE_HOSTFILE", "_CONDOR_JOB_AD")
_LONGEST_AD = 1 << 20
_MB = 1 << 20


class BatchJob(NamedTuple):
    system: str
    id: str
    cores: int | None = None  # Granted on this host, as is the memory.
    memory: int | None = None

    @property
    def gid(self) -> str:
        return f"{self.system}:{self.id}"


def is_gid(text: str) -> bool:
    return 0 < len(text) <= LONGEST_GID and text.isprintable()


def check_gid(text: str) -> None:
    if not is_gid(text):
        raise PermanentError(
            "invalid_request",
            f"A job's id has 1 to {LONGEST_GID} printable characters, unlike {quoted(text)}.",
        )


def is_batch_gid(gid: str) -> bool:
    return gid.partition(":")[0] in READERS


def is_brokers_gid(gid: str) -> bool:
    return "://" in gid


def batch_job(environment: Environment, pid: int | None = None) -> BatchJob | None:
    """`pid` is the process that has this environment, if it is not this one.

    Files that another process names are never opened: the reader may be root, and the file a pipe.
    """
    if pid:
        environment = {name: value for name, value in environment.items() if name not in _FILES}
    jobs = (read(environment) for read in READERS.values())
    job = next((job for job in jobs if job and is_gid(job.gid)), None)
    if job and job.system == "sge":  # It grants h_vmem as a limit, and sets no variable.
        limit = re.search(
            r"^Max address space +\S+ +(\d{1,18}) ", proc.read(pid or os.getpid(), "limits"), re.M
        )
        return job._replace(memory=int(limit[1]) if limit else None)
    return job


def gid_variables(gid: str) -> dict[str, str]:
    return {GID: gid, ESCAPED_GID: quote(gid)}


def claimed_gid(environment: Environment, batch: BatchJob | None) -> str | None:
    """A batch job that is submitted from a wrapped one inherits its variables, but is another job."""
    is_same_job = batch is None or environment.get(GID_SCOPE, batch.gid) == batch.gid
    wrappers = environment.get(GID, unquote(environment.get(ESCAPED_GID, ""))) if is_same_job else ""
    claims = [wrappers, *(environment.get(name, "") for name in _BROKERS)]
    return next(filter(is_gid, claims), batch.gid if batch else None)


def _slurm(environment: Environment) -> BatchJob | None:
    if not (id := environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID")):
        return None
    cores, per_core = (
        _count(environment.get("SLURM_CPUS_ON_NODE")),
        _count(environment.get("SLURM_MEM_PER_CPU")),
    )
    megabytes = _count(environment.get("SLURM_MEM_PER_NODE")) or (cores and per_core and cores * per_core)
    return BatchJob("slurm", id, cores, megabytes and megabytes * _MB)


def _grid_engine(environment: Environment) -> BatchJob | None:
    if not ((id := environment.get("JOB_ID")) and environment.get("SGE_ROOT")):
        return None
    task = _count(environment.get("SGE_TASK_ID"))
    try:
        cores: int | None = next(iter(read_hostfile(environment["PE_HOSTFILE"]).values()))
    except (KeyError, RgmaError):  # Only a parallel job's first host has the file.
        slots, hosts = _count(environment.get("NSLOTS")), _count(environment.get("NHOSTS"))
        cores = _count(environment.get("RGMA_SLOTS")) or (slots if hosts in (None, 1) else None)
    return BatchJob("sge", f"{id}.{task}" if task else id, cores)


def _pbs(environment: Environment) -> BatchJob | None:
    if not (id := environment.get("PBS_JOBID")):
        return None
    return BatchJob("pbs", id, _count(environment.get("NCPUS") or environment.get("PBS_NUM_PPN")))


def _lsf(environment: Environment) -> BatchJob | None:
    if not (id := environment.get("LSB_JOBID")):
        return None
    index, words = _count(environment.get("LSB_JOBINDEX")), environment.get("LSB_MCPU_HOSTS", "").split()
    slots = {host.partition(".")[0]: count for host, count in zip(words[::2], words[1::2], strict=False)}
    cores = _count(slots.get(os.uname().nodename.partition(".")[0]))
    return BatchJob("lsf", f"{id}[{index}]" if index else id, cores)


def _condor(environment: Environment) -> BatchJob | None:
    if not os.path.isfile(path := environment.get("_CONDOR_JOB_AD", "")):
        return None
    try:
        with open(path, errors="replace") as file:
            pairs = re.findall(r'^(\w+) *= *"?(.*?)"?$', file.read(_LONGEST_AD), re.MULTILINE)
        ad = {name.lower(): value for name, value in pairs}
        id = ad.get("globaljobid") or f"{ad['clusterid']}.{ad['procid']}"
    except (OSError, KeyError):
        return None
    cores = _count(ad.get("cpusprovisioned") or ad.get("requestcpus"))
    megabytes = _count(ad.get("memoryprovisioned") or ad.get("requestmemory"))
    return BatchJob("condor", id, cores, megabytes and megabytes * _MB)


def _count(text: str | None) -> int | None:
    return int(text) or None if text and text.isdecimal() and len(text) < 10 else None


READERS: dict[str, Callable[[Environment], BatchJob | None]] = {
    "slurm": _slurm,
    "sge": _grid_engine,
    "pbs": _pbs,
    "lsf": _lsf,
    "condor": _condor,
}

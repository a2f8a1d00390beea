"""Prologs and epilogs, which tell the host's node of batch jobs that no wrapper runs.

A hook that fails takes its host out of service, so the scripts succeed whatever happens here.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from rgma.job.batch import BatchJob, Environment, batch_job
from rgma.job.report import NOTE_BATCH_JOB, Note
from rgma.job.uplink import Uplink
from rgma.model.errors import PermanentError

_SCONTROL_SECONDS = 3
_MOST_ASKING_HOSTS = 64  # All of a job's epilogs run at once, and would swamp the controller.


def own_command() -> list[str]:
    """Hooks run with no PATH, in folders that users can write to."""
    return [sys.executable, "-I", "-m", "rgma.cli", "batch"]


def install(system: str, folder: Path) -> list[Path]:
    installed = []
    try:
        folder.mkdir(0o755, parents=True, exist_ok=True)
        for template in (files("rgma.job") / system).iterdir():
            if template.name.endswith(".sh"):
                installed.append(path := folder / template.name)
                path.write_text(template.read_text().replace("@RGMA_BATCH@", shlex.join(own_command())))
                path.chmod(0o755)
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot write to {folder}: {error.strerror}.") from None
    return sorted(installed)


def template(system: str, name: str, /, **values: object) -> str:
    text = (files("rgma.job") / system / name).read_text()
    return re.sub(r"@([A-Z_]+)@", lambda found: str(values[found[1].lower()]), text)


def note(event: str, environment: Environment) -> None:
    if (batch := batch_job(environment)) is None:
        raise PermanentError(
            "invalid_request", "This is for a batch system to run, and no job is named here."
        )
    uid = int(text) if (text := environment.get("SLURM_JOB_UID", "")).isdecimal() else None
    if event == "start":
        message = Note("start", batch, uid)
    elif event == "end":
        message = Note("end", batch, uid, _slurm_status(batch, environment))
    else:
        message = Note("look", batch, status=_grid_engine_status(environment) if event == "exit" else None)
    Uplink().ask(NOTE_BATCH_JOB, message)


def _slurm_status(batch: BatchJob, environment: Environment) -> int | None:
    """An epilog is told 0:0 of a job that was cancelled or requeued too, so that takes the controller."""
    if status := _status_in(environment.get("SLURM_JOB_EXIT_CODE2", "")):
        return status
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        if int(environment.get("SLURM_JOB_NUM_NODES", 1)) <= _MOST_ASKING_HOSTS:
            command = ["scontrol", "show", "job", batch.id]
            shown = subprocess.check_output(command, text=True, errors="replace", timeout=_SCONTROL_SECONDS)
            is_requeued = re.search(r"^ +StartTime=\S+ EndTime=Unknown", shown, re.MULTILINE)
            if not is_requeued and (found := re.search(r"^ +Requeue=.* ExitCode=(\S+)", shown, re.MULTILINE)):
                return _status_in(found[1])
    return None


def _status_in(text: str) -> int | None:
    found = re.fullmatch(r"(\d+):(\d+)", text)
    return (-(int(found[2]) % 128) or int(found[1]) % 256) if found else None


def _grid_engine_status(environment: Environment) -> int | None:
    with suppress(OSError, KeyError, ValueError):
        lines = Path(os.path.join(environment["SGE_JOB_SPOOL_DIR"], "usage")).read_text().splitlines()
        usage = dict(line.partition("=")[::2] for line in lines)
        return -int(usage["signal"]) or int(usage["exit_status"])
    return None

"""PVM as a Grid Engine parallel environment.

`start` runs before the job on its first host, and `stop` after it. The first daemon starts the others through
`rsh`, and all three keep their files in the batch job's own folder, which Grid Engine removes.

Tight: every daemon is started by `qrsh -inherit` and runs wrapped, with its files in that folder.
Loose: a remote shell starts them, unknown to Grid Engine, with their files in /tmp under the job's id.
"""

import fcntl
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

from rgma.job.batch import batch_job
from rgma.job.hooks import own_command
from rgma.job.hostfile import lines_of, read_hostfile
from rgma.job.reporter import Reporter
from rgma.job.scratch import PVM_SETTINGS, pvm_settings
from rgma.job.shelter import run_sheltered
from rgma.job.wrapper import Job
from rgma.model.errors import PermanentError, quoted

_START_SECONDS = 60
_STOP_SECONDS = 10
_HOSTS_A_LINE = 12  # The console reads 1,024 characters.
_MACHINE = "pvm.json"


@dataclass(frozen=True)
class Machine:
    slots: dict[str, int]  # By Grid Engine's name for each host.
    hosts: dict[str, str]  # That name, by PVM's.
    rsh: list[str] | None  # None if the integration is tight.


def start(hostfile: str, *, rsh: str | None, suffix: str, host_map: str | None) -> None:
    folder, slots = _job_folder(), read_hostfile(hostfile)
    if len(set(slots.values())) > 1:
        raise PermanentError(
            "invalid_request",
            f"PVM spawns on each host in turn, so it would overrun these slots: {quoted(slots)}. "
            "Give the parallel environment a number as its allocation_rule.",
        )
    renamed = _renaming(suffix, host_map)
    machine = Machine(slots, {renamed(host): host for host in slots}, shlex.split(rsh) if rsh else None)
    settings = {"PVM_TMP": "/tmp", "PVM_VMID": _job_id()} if rsh else {"PVM_TMP": str(folder)}
    (folder / _MACHINE).write_text(json.dumps(asdict(machine)))
    (folder / PVM_SETTINGS).write_text(
        "".join(f"export {name}={value}\n" for name, value in settings.items())
    )
    (folder / "machines").write_text(
        "".join(f"{name}\n" * slots[host] for name, host in machine.hosts.items())
    )
    (folder / "rsh").write_text(f'#!/bin/sh\nexec {shlex.join(own_command())} pvm-rsh "$@"\n')
    (folder / "rsh").chmod(0o755)
    _address_machine(folder)
    first = next(iter(machine.hosts))
    command = ["pvmd", f"-n{first}"]
    with (folder / "pvm.out").open("ab") as log, open(_held(folder / "first.lock")) as lock:
        daemon = subprocess.Popen(
            command if rsh else _through_qrsh(machine, first, command),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=() if rsh else [lock.fileno()],
            start_new_session=True,
        )
    if missing := _add_hosts(machine, daemon):
        logs = [path for path in (folder / "pvm.out", _file("pvml")) if path.exists()]
        said = "".join(path.read_text(errors="replace")[-2000:] for path in logs)
        stop()
        raise PermanentError("unavailable", f"PVM did not start on {', '.join(missing)}.\n{said}".strip())


def stop() -> None:
    folder = _job_folder()
    if not (folder / PVM_SETTINGS).exists():
        return
    _address_machine(folder)
    machine = _machine()
    # Grid Engine loses a task's usage if its qrsh is cut off, as the first daemon's end would do.
    _on_other_hosts(machine, "delete", _STOP_SECONDS)
    _wait_until(lambda: _is_free(folder / "others.lock") or not _is_up(machine), _STOP_SECONDS)
    _console(machine, "halt", _STOP_SECONDS)
    _wait_until(
        lambda: _is_free(folder / "first.lock") and not (machine.rsh and _has_address()), _STOP_SECONDS
    )
    if machine.rsh:  # A daemon never removes its log.
        log = str(_file("pvml"))
        Path(log).unlink(missing_ok=True)
        for host in list(machine.hosts)[1:]:
            with suppress(OSError, subprocess.SubprocessError):
                command = [*machine.rsh, host, shlex.join(["rm", "-f", log])]
                subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_STOP_SECONDS)


def rsh(arguments: Sequence[str]) -> NoReturn:
    """PVM's call for a daemon on another host: HOST [-l USER] [-n] PVMD ARGUMENTS."""
    machine, name = _machine(), arguments[0] if arguments else ""
    if name not in machine.hosts:
        raise PermanentError("forbidden", f"This job was granted no slot on {quoted(name)}.")
    words = " ".join(arguments[1:]).split()
    if "-s" not in words:
        raise PermanentError("invalid_request", "This stands in for rsh only to start PVM's daemons.")
    options = words[words.index("-s") :]
    if machine.rsh:
        settings = [f"{name}={os.environ[name]}" for name in ("PVM_TMP", "PVM_VMID", "PVM_ALLOW_ROOT")]
        command = [*machine.rsh, name, shlex.join(["env", *settings, "pvmd", *options])]
    else:
        command = _through_qrsh(machine, name, ["pvmd", "-f", *options])  # In the foreground.
        folder = Path(os.environ["PVM_RSH"]).parent
        _held(folder / "others.lock")
        os.dup2(os.open(folder / "pvm.out", os.O_WRONLY | os.O_APPEND), 2)  # PVM soon closes its pipe.
    os.execvp(command[0], command)


def daemon(command: Sequence[str]) -> NoReturn:
    """The end of `qrsh`, where the job's folder may have another name."""
    os.environ["PVM_TMP"] = str(_job_folder())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # pvmd waits for the end of its input.
    run_sheltered(Job(command), Reporter(is_helper=True), lambda outcome: None)


def _address_machine(folder: Path) -> None:
    os.environ.pop("PVM_VMID", None)
    os.environ.update(pvm_settings(str(folder)), PVM_RSH=str(folder / "rsh"), PVM_ALLOW_ROOT="1")


def _through_qrsh(machine: Machine, name: str, command: Sequence[str]) -> list[str]:
    host = machine.hosts[name]
    options = ["-inherit", "-nostdin", "-noshell", "-V", "-v", f"RGMA_SLOTS={machine.slots[host]}"]
    return ["qrsh", *options, host, *own_command(), "pvm-daemon", *command]


def _add_hosts(machine: Machine, daemon: "subprocess.Popen[bytes]") -> list[str]:
    """Have the first daemon start the others. Gives the hosts that did not come up."""
    _wait_until(lambda: _has_address() or daemon.poll() is not None, _START_SECONDS)
    _on_other_hosts(machine, "add", _START_SECONDS)
    listed = _console(machine, "conf", _START_SECONDS).split()
    return [name for name in machine.hosts if name not in listed]


def _on_other_hosts(machine: Machine, verb: str, seconds: float) -> None:
    others = list(machine.hosts)[1:]
    for start in range(0, len(others), _HOSTS_A_LINE):
        _console(machine, " ".join([verb, *others[start : start + _HOSTS_A_LINE]]), seconds)


def _held(lock: Path) -> int:
    """A descriptor for qrsh to inherit, so that the lock tells whether it still runs."""
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    os.set_inheritable(descriptor, True)
    return descriptor


def _is_free(lock: Path) -> bool:
    with lock.open("a") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _console(machine: Machine, command: str, seconds: float) -> str:
    """With no daemon the console would start one, and it waits for ever on one that dies."""
    if not _is_up(machine):
        return ""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(["pvm"], stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0) as console,
    ):
        assert console.stdin
        with suppress(BrokenPipeError), console.stdin:
            console.stdin.write(f"{command}\n".encode())
        _wait_until(lambda: console.poll() is not None or not _is_up(machine), seconds)
        console.kill()
        output.seek(0)
        return output.read()


def _is_up(machine: Machine) -> bool:
    """A daemon that is killed, as by qdel, leaves its address behind."""
    return _has_address() and bool(machine.rsh or not _is_free(_job_folder() / "first.lock"))


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def _has_address() -> bool:
    with suppress(OSError):
        return _file("pvmd").stat().st_size > 0
    return False


def _file(kind: str) -> Path:
    """The daemon's address is in pvmd, and its log in pvml."""
    parts = (kind, str(os.getuid()), os.environ.get("PVM_VMID"))
    return Path(os.environ["PVM_TMP"], ".".join(filter(None, parts)))


def _renaming(suffix: str, host_map: str | None) -> Callable[[str], str]:
    if host_map is None:
        return lambda host: re.sub(r"\A[^.]*", lambda short: short[0] + suffix, host)
    names = {}
    for number, words in lines_of(host_map):
        if len(words) != 2:
            raise PermanentError(
                "invalid_data", f"{host_map}, line {number}: give a host and its other name."
            )
        names[words[0].lower()] = words[1]

    def renamed(host: str) -> str:
        if name := names.get(host.lower()) or names.get(host.lower().partition(".")[0]):
            return name
        raise PermanentError("invalid_data", f"{host_map} has no line for {host}.")

    return renamed


def _machine() -> Machine:
    """Below a wrapped daemon TMP is another folder, but PVM_RSH still leads to the job's."""
    return Machine(**json.loads(Path(os.environ["PVM_RSH"]).with_name(_MACHINE).read_text()))


def _job_id() -> str:
    if (
        job := batch_job({name: os.environ.get(name, "") for name in ("JOB_ID", "SGE_ROOT", "SGE_TASK_ID")})
    ) is None:
        raise PermanentError("invalid_request", "This is for Grid Engine to run, in a parallel environment.")
    return job.id


def _job_folder() -> Path:
    _job_id()
    return Path(os.environ["TMP"])

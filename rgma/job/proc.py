"""What the kernel says of processes. Any of them may end between two reads."""

import os
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    ticks: int  # When it started, since boot. With the pid this names one process, as pids are reused.
    parent: int
    name: str
    is_zombie: bool
    own_cpu: float
    reaped_cpu: float  # Of the descendants that it has waited for.
    memory: int

    @property
    def identity(self) -> str:
        return f"{_boot()}:{self.pid}:{self.ticks}"

    @property
    def started(self) -> float:
        return _boot_time() + self.ticks / _TICKS


class Usage(NamedTuple):
    cpu_seconds: float = 0.0
    memory: int = 0
    processes: int = 0


def read(pid: int, file: str) -> str:
    """Empty if the process has gone, or is not ours to read."""
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as source:
            return os.fsdecode(source.readall())
    except OSError:
        return ""


def process(pid: int) -> Process | None:
    head, _, tail = read(pid, "stat").rpartition(") ")
    if not (fields := tail.split()):
        return None
    user, system, reaped_user, reaped_system = map(int, fields[11:15])
    return Process(
        pid,
        ticks=int(fields[19]),
        parent=int(fields[1]),
        name=head.partition("(")[2],
        is_zombie=fields[0] == "Z" and fields[17] == "1",  # Other threads may outlive the first.
        own_cpu=(user + system) / _TICKS,
        reaped_cpu=(reaped_user + reaped_system) / _TICKS,
        memory=int(fields[21]) * _PAGE,
    )


def living(identity: str) -> Process | None:
    found = process(int(identity.split(":")[1]))
    return found if found and found.identity == identity and not found.is_zombie else None


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def real_uid(pid: int) -> int | None:
    ids = read(pid, "status").partition("\nUid:")[2].split(maxsplit=1)
    return int(ids[0]) if ids else None


def environment(pid: int) -> dict[str, str]:
    """As it was when the program started. The process can make this say anything."""
    pairs = (entry.partition("=") for entry in read(pid, "environ").split("\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def lineage(pid: int) -> Iterator[Process]:
    """A process, then its parent, and so on."""
    found = process(pid)
    while found:
        yield found
        parent = process(found.parent)
        found = parent if parent and parent.ticks <= found.ticks else None


def descendants(pid: int, without: Container[int] = ()) -> list[Process]:
    """Parents come first, so a child that is reaped meanwhile is never counted twice."""
    children = _children if _lists_children() else _scanned_children().__getitem__
    found: dict[int, Process] = {}
    parents = [pid]
    while parents:
        for child in filter(None, map(process, children(parents.pop()))):
            is_new = child.pid not in found and child.pid not in without
            if is_new and (child.parent == pid or child.parent in found):
                found[child.pid] = child
                parents.append(child.pid)
    return list(found.values())


def usage(members: Iterable[Process]) -> Usage:
    members = list(members)
    return Usage(
        sum(member.own_cpu + member.reaped_cpu for member in members),
        sum(member.memory for member in members),
        sum(not member.is_zombie for member in members),
    )


def send_signal(members: Iterable[Process], number: int) -> int:
    """Gives how many got it. One that has ended, or is not ours to signal, does not."""
    reached = 0
    for member in members:
        with suppress(ProcessLookupError, PermissionError):
            if living(member.identity):
                os.kill(member.pid, number)
                reached += 1
    return reached


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read(pid, f"task/{thread}/children").split()]


def _scanned_children() -> dict[int, list[int]]:
    children: defaultdict[int, list[int]] = defaultdict(list)
    for found in filter(None, map(process, pids())):
        children[found.parent].append(found.pid)
    return children


@cache
def _lists_children() -> bool:
    """Not every kernel is built to."""
    return os.path.exists("/proc/thread-self/children")


@cache
def _boot() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read(8)


@cache
def _boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

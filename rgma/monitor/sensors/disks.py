"""File systems. One whose server is dead costs its own row's figures, and one thread."""

import asyncio
import os
import time
from concurrent.futures import Future
from pathlib import Path

import psutil

from rgma.model.service import Row
from rgma.monitor.blocking import detached
from rgma.monitor.sensors.sensor import Asked, as_text

_PATIENCE_SECONDS = 1
_LARGEST = 2**63 - 1  # Some file systems give 2^64 - 1 for "no limit".
# Besides those that hold no files: asking autofs would mount things, and a squashfs image is always full.
_LEFT_OUT = frozenset(
    "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs efivarfs fusectl hugetlbfs "  # noqa: SIM905
    "mqueue nfsd nsfs proc pstore ramfs rpc_pipefs securityfs selinuxfs squashfs sysfs tracefs".split()
)


class Disks:
    def __init__(self) -> None:
        self._unanswered: dict[str, tuple[float, Future[os.statvfs_result]]] = {}  # With their deadlines.

    async def measure(self, asked: Asked) -> list[Row]:
        mounts = {
            mount.mountpoint: mount for mount in psutil.disk_partitions(all=True)
        }  # The top one of each.
        traffic = psutil.disk_io_counters(perdisk=True, nowrap=False)
        self._unanswered = {path: asking for path, asking in self._unanswered.items() if not asking[1].done()}
        rows: dict[str, Row] = {}
        for path, mount in mounts.items():
            if mount.fstype not in _LEFT_OUT and asked.admits("mount", as_text(path)):
                names = {"mount": path, "device": mount.device, "type": mount.fstype}
                row = rows[path] = {column: as_text(name) for column, name in names.items()}
                if mount.device.startswith("/dev/") and (io := traffic.get(_kernel_name(mount.device))):
                    row |= {"read_bytes": io.read_bytes, "written_bytes": io.write_bytes}
                if path not in self._unanswered:
                    self._unanswered[path] = time.monotonic() + _PATIENCE_SECONDS, detached(os.statvfs, path)
        return [row | await self._space(path) for path, row in rows.items()]

    async def _space(self, path: str) -> Row:
        deadline, answer = self._unanswered[path]
        if not answer.done() and (seconds := deadline - time.monotonic()) > 0:
            await asyncio.wait([waiting := asyncio.wrap_future(answer)], timeout=seconds)
            if not waiting.cancel():
                waiting.exception()
        if not answer.done():
            return {"error": "timed out"}
        try:
            return _figures(answer.result())
        except OSError as error:
            return {"error": error.strerror}


def _kernel_name(device: str) -> str:
    return Path(os.path.realpath(device)).name


def _figures(space: os.statvfs_result) -> Row:
    used, available = space.f_blocks - space.f_bfree, space.f_bavail
    counts = {
        "total_bytes": space.f_blocks * space.f_frsize,
        "used_bytes": used * space.f_frsize,
        "available_bytes": available * space.f_frsize,
        "total_inodes": space.f_files,
        "available_inodes": space.f_favail,
    }
    row: Row = {name: count for name, count in counts.items() if 0 <= count <= _LARGEST}
    return row | {"used_percent": round(100 * used / (used + available), 2) if used + available else None}

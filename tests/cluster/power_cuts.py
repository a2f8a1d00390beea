"""Replays a program's system calls, to tell what a power cut would have left of a folder at each moment.

A file's contents last only once the file is synced. A change of a name is sure to last only once its
folder is synced, but may reach the disk at any time before that. So each moment has two worst cases:
no such change has, or all have.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

_CALLS = (
    "openat,write,writev,sendto,sendmsg,pwrite64,ftruncate,fsync,fdatasync,"
    "?rename,?renameat,renameat2,?unlink,unlinkat,?mkdir,mkdirat"
)
_LINE = re.compile(r"\d+ +(\w+)\((.*)\) += (\d+)(?:<[^>]*>)?")
_TEXT = re.compile(r'"([^"]*)"')
_DESCRIPTOR = re.compile(r"\w+<([^>]*)>")


def strace(output):
    """The start of a command. Its own process stays the caller's child."""
    options = ["-D", "-f", "--seccomp-bpf", "-qq", "-z", "-y", "-xx", "-s", str(64 << 20)]
    return ["strace", *options, "-e", f"trace={_CALLS}", "-e", "signal=none", "-o", str(output)]


def _unescaped(text):
    return bytes.fromhex(text.replace("\\x", ""))


@dataclass
class Call:
    name: str
    arguments: str
    result: int
    file: Path | None  # That its first argument is a descriptor of.
    texts: list[bytes]


def calls_in(output):
    calls = []
    for found in filter(None, map(_LINE.fullmatch, output.read_text().splitlines())):
        name, arguments, result = found.groups()
        descriptor = _DESCRIPTOR.match(arguments)
        file = descriptor and Path(_unescaped(descriptor[1]).decode())
        calls.append(
            Call(name, arguments, int(result), file, list(map(_unescaped, _TEXT.findall(arguments))))
        )
    return calls


@dataclass
class Inode:
    now: bytearray | dict
    synced: bytes | dict = field(init=False)

    def __post_init__(self):
        self.sync()

    def sync(self):
        self.synced = dict(self.now) if isinstance(self.now, dict) else bytes(self.now)


class Disk:
    """All that is under a folder which starts empty."""

    def __init__(self, root):
        self._root, self._top = root, Inode({})

    def _find(self, path):
        if path is None or not path.is_relative_to(self._root):
            return None
        inode = self._top
        for name in path.relative_to(self._root).parts:
            inode = inode and inode.now.get(name)
        return inode

    def apply(self, call):
        name = call.name.removesuffix("2").removesuffix("at")
        if name in ("open", "mkdir", "unlink", "rename"):
            self._change_name(name, call, *[(call.file or Path()) / text.decode() for text in call.texts])
        elif inode := self._find(call.file):
            self._change_contents(call, inode)

    def _change_name(self, name, call, path, new=None):
        if not (folder := self._find(path.parent)):
            return
        if name == "mkdir":
            folder.now[path.name] = Inode({})
        elif name == "unlink":
            del folder.now[path.name]
        elif name == "rename":
            self._find(new.parent).now[new.name] = folder.now.pop(path.name)
        elif "O_CREAT" in call.arguments:
            inode = folder.now.setdefault(path.name, Inode(bytearray()))
            if "O_TRUNC" in call.arguments:
                inode.now.clear()

    @staticmethod
    def _change_contents(call, inode):
        if call.name in ("fsync", "fdatasync"):
            return inode.sync()
        is_placed = call.name in ("pwrite64", "ftruncate")
        start = int(call.arguments.rpartition(" ")[2]) if is_placed else len(inode.now)
        inode.now.extend(bytes(max(0, start - len(inode.now))))
        if call.name == "ftruncate":
            del inode.now[start:]
        else:
            inode.now[start : start + call.result] = b"".join(call.texts)[: call.result]

    def remains(self, *, with_all_names):
        """Each path with its contents, or with None if it is a folder."""

        def under(folder, path):
            for name, inode in (folder.now if with_all_names else folder.synced).items():
                if isinstance(inode.now, dict):
                    yield path / name, None
                    yield from under(inode, path / name)
                elif not name.endswith("-shm"):  # SQLite makes that again.
                    yield path / name, inode.synced

        return tuple(under(self._top, Path()))


def put_on_disk(remains, folder):
    folder.mkdir()
    for path, contents in remains:
        (folder / path).mkdir() if contents is None else (folder / path).write_bytes(contents)
    return folder

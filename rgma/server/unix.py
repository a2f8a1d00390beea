"""The UNIX socket, where the kernel says who is calling."""

import errno
import grp
import os
import pwd
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rgma.model.caller import local_name
from rgma.model.errors import PermanentError
from rgma.model.service import Process
from rgma.server.credentials import Credential

_UCRED = struct.Struct("iII")  # The process, user and group.


@contextmanager
def bound_socket(path: Path) -> Iterator[socket.socket]:
    """Open to every user who can reach its folder."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            if _is_stale(path):
                path.unlink()
            listener.bind(str(path))
            stack.callback(path.unlink, missing_ok=True)
            path.chmod(0o666)
            listener.listen()
        except OSError as error:
            raise PermanentError(
                "conflict", f"Cannot listen on {path}: {error.strerror or error}. Give another --socket."
            ) from None
        yield listener


def _is_stale(path: Path) -> bool:
    """Whether a node that was killed has left it."""
    if not path.is_socket():
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED


def peer_of(connection: socket.socket | None) -> Process | None:
    """None unless it is a UNIX socket."""
    if connection is None or connection.family != socket.AF_UNIX:
        return None
    pid, uid, _ = _UCRED.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
    return Process(pid, uid)


def local_user(uid: int) -> Credential:
    """This may wait for a directory server."""
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return Credential(local_name(uid))
    groups = []
    for gid in os.getgrouplist(user.pw_name, user.pw_gid):
        with suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    return Credential(local_name(uid), tuple(groups))

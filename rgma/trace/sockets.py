"""The socket that traced processes connect to."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rgma.model.errors import PermanentError

_CREDENTIALS = struct.Struct("iII")


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


@contextmanager
def listening(address: str) -> Iterator[socket.socket]:
    """At a path, or at `@name` in the abstract namespace. Any local user may connect."""
    path = None if address.startswith("@") else Path(address)
    with _new_socket() as listener:
        try:
            if ":" in address:
                raise OSError("a colon would split it in RGMA_TRACE_SOCKET")
            if path and _is_stale(path):
                path.unlink()
            listener.bind(address if path else f"\0{address[1:]}")
            if path:
                path.chmod(0o666)
        except OSError as error:
            message = f"Cannot listen for traces at {address}: {error.strerror or error}."
            raise PermanentError("invalid_request", message) from None
        try:
            listener.listen(4096)
            yield listener
        finally:
            if path:
                path.unlink(missing_ok=True)


def _is_stale(path: Path) -> bool:
    with _new_socket() as probe, suppress(FileNotFoundError):
        try:
            probe.connect(os.fspath(path))
        except ConnectionRefusedError:
            return path.is_socket()
    return False


def pid_and_uid(line: socket.socket) -> tuple[int, int]:
    pid, uid, _ = _CREDENTIALS.unpack(
        line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )
    return pid, uid


@contextmanager
def next_message(line: socket.socket) -> Iterator[list[int]]:
    """The descriptors that came with it, for as long as the block lasts. Raises EOFError after the last."""
    try:
        data, extras, flags, _ = line.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
    except ConnectionError:
        raise EOFError from None
    descriptors = [
        fd for _, kind, raw in extras if kind == socket.SCM_RIGHTS for fd in memoryview(raw).cast("i")
    ]
    try:
        if not data:
            raise EOFError
        if flags & socket.MSG_CTRUNC:
            raise OSError("this process has too many open files to take its memory")
        yield descriptors
    finally:
        for descriptor in descriptors:
            os.close(descriptor)

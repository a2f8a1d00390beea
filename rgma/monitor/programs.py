"""Runs a site's own programs, within limits of time and output."""

import asyncio
import errno
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import BinaryIO

from rgma.model.errors import PermanentError
from rgma.monitor.blocking import detached, in_thread

_MOST_OUTPUT = 16 << 20
_LONGEST_QUOTE = 2000
_LONGEST_PAUSE = 0.05


async def output_of(command: Sequence[str], seconds: float) -> bytes:
    """Raises unless it succeeds. If it is given up, its process group is killed."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    # Unlike pipes, files cannot be held open by a daemon that it starts.
    with open(os.memfd_create("out"), "rb") as out, open(os.memfd_create("err"), "rb") as err:

        def start() -> Popen[bytes]:
            return Popen(
                command,
                stdin=DEVNULL,
                stdout=out,
                stderr=err,
                cwd="/",
                env=environment,
                start_new_session=True,
            )

        try:
            process = await in_thread(start)
        except OSError as error:
            raise PermanentError(
                "query_failed", f"cannot run {command[0]}: {_cause(error, command[0])}"
            ) from None
        try:
            await _wait(process, (out, err), seconds)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                detached(process.wait)
        if status := process.returncode:
            how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            said = last_words(_contents(err))
            raise PermanentError("query_failed", f"it {how}{said and ': '}{said}")
        return _contents(out)


def _cause(error: OSError, program: str) -> str | None:
    """The system's words for these would mislead."""
    if error.errno == errno.ENOENT and os.path.isabs(program) and os.path.exists(program):
        return "its #! line names no program, or ends with a Windows carriage return"
    if error.errno == errno.ENOEXEC:
        return "it must start with a line such as #!/bin/sh"
    return "it is not executable" if error.errno == errno.EACCES else error.strerror


def last_words(output: bytes) -> str:
    return output[-_LONGEST_QUOTE:].decode(errors="replace").strip()


def _contents(file: BinaryIO) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


async def _wait(process: Popen[bytes], outputs: Sequence[BinaryIO], seconds: float) -> None:
    started = time.monotonic()
    while True:
        has_ended = process.poll() is not None
        if any(os.fstat(file.fileno()).st_size > _MOST_OUTPUT for file in outputs):
            raise PermanentError("too_large", f"it printed over {_MOST_OUTPUT >> 20} MB")
        if has_ended:
            return
        if (elapsed := time.monotonic() - started) > seconds:
            raise PermanentError("timeout", f"it took over {seconds:g} s")
        await asyncio.sleep(min(0.002 + elapsed / 4, _LONGEST_PAUSE))

"""Shows output that is too tall or too wide for the terminal in a pager."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import BinaryIO

from rgma.cli.shell.terminal import width
from rgma.model.errors import PermanentError

_STYLE = re.compile(r"\x1b\[[\d;]*m")
_COULD_NOT_RUN = (126, 127)
_MORE_THAN_A_SCREEN = 1 << 20


@contextmanager
def paged() -> Iterator[Callable[[bytes], object]]:
    """Output goes to a file first, so that the node never waits for a person to read."""
    try:
        with TemporaryFile() as file:
            yield file.write
            file.seek(0)
            if _fits(file.read(_MORE_THAN_A_SCREEN)) or not _page(file):
                file.seek(0)
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.buffer.flush()
    except OSError as error:
        raise PermanentError("disk_full", rf"Cannot page this: {error.strerror}. Try \pager off.") from None


def _fits(start: bytes) -> bool:
    screen = shutil.get_terminal_size()
    lines = _STYLE.sub("", start.decode(errors="replace")).split("\n")
    return len(lines) < screen.lines and all(width(line) <= screen.columns for line in lines)


def _page(file: BinaryIO) -> bool:
    """False if there is no pager."""
    if not (command := os.environ.get("PAGER", shutil.which("less"))):
        return False
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    environment = os.environ | {"LESS": os.environ.get("LESS", "-SX") + " -R"}
    previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the pager.
    try:
        return subprocess.call(command, shell=True, stdin=file, env=environment) not in _COULD_NOT_RUN
    finally:
        signal.signal(signal.SIGINT, previous)

"""Two requests to the kernel that the standard library has no name for."""

import ctypes
import os

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child, and not init's."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def signal_at_parents_death(number: int) -> None:
    _prctl(_SET_PDEATHSIG, number)


def _prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

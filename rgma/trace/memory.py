"""Another process's memory, which may change at any moment and in any way.

Whatever is to be checked is copied first, or it could change between the check and its use.
"""

import ctypes
import fcntl
import mmap
import os
import weakref
from functools import cache

import numpy as np

from rgma.trace.layout import HEADER_BYTES, MOST_SLOTS, LossWord, ring_bytes
from rgma.trace.library import load

# Python's own mmap would keep a descriptor open for each ring.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Damaged(Exception):
    """A process shared something that the tracing library would never have written."""


@cache
def _memfd_device() -> int:
    with open(os.memfd_create("rgma-probe"), "rb") as probe:
        return os.fstat(probe.fileno()).st_dev


def _checked_size(descriptor: int) -> int:
    """A page that can vanish would kill this process with SIGBUS: one past a shrunken end, or a huge one."""
    try:
        seals = fcntl.fcntl(descriptor, fcntl.F_GET_SEALS)
    except OSError:
        seals = 0
    if not seals & fcntl.F_SEAL_SHRINK or (status := os.fstat(descriptor)).st_dev != _memfd_device():
        raise Damaged("it sent something other than a sealed memfd")
    if not HEADER_BYTES <= status.st_size <= ring_bytes(MOST_SLOTS):
        raise Damaged(f"it sent a memfd of {status.st_size} bytes")
    return status.st_size


class Memory:
    def __init__(self, descriptor: int) -> None:
        size = _checked_size(descriptor)
        self.address = _libc.mmap(
            None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0
        )
        if self.address == -1:
            raise Damaged(f"its memory cannot be mapped: {os.strerror(ctypes.get_errno())}")
        mapping = (ctypes.c_char * size).from_address(self.address)
        weakref.finalize(mapping, _libc.munmap, self.address, size).atexit = False
        self.bytes = np.frombuffer(memoryview(mapping), np.uint8)
        self._library = load(keep_gil=True)

    def __getitem__(self, word: int) -> int:
        value: int = self._library.rgma_trace_acquire(self.address + word)
        return value

    def __setitem__(self, word: int, value: int) -> None:
        self._library.rgma_trace_release(self.address + word, value)

    def take_losses(self) -> int:
        """How many events have been lost since this was last asked, by any reader."""
        count, reported = self[LossWord.COUNT], self[LossWord.REPORTED]
        if not 0 <= reported <= count:
            raise Damaged(f"its count of lost events went from {reported} to {count}")
        if count > reported:
            self[LossWord.REPORTED] = count
        return count - reported

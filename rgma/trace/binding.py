"""The calls of rgma_trace.h, for Python programs."""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar, overload

from rgma.model.errors import PermanentError
from rgma.trace import arguments
from rgma.trace.library import load

P = ParamSpec("P")
T = TypeVar("T")


def _declare(name: str, format: str = "") -> int:
    if "\0" in name + format:
        raise PermanentError("invalid_value", f"The name or format of {name!r} has a NUL character.")
    return int(load().rgma_trace_event(name.encode(errors="replace"), format.encode(errors="replace")))


class Region:
    """A context manager and a decorator. Threads may share one, and it may be entered recursively."""

    def __init__(self, name: str) -> None:
        self._id = _declare(name)
        self._enter, self._exit = load().rgma_trace_write_enter, load().rgma_trace_write_exit

    def __enter__(self) -> None:
        self._enter(self._id)

    def __exit__(self, *_: object) -> None:
        self._exit(self._id)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        pausing = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(test(function) for test in pausing):
            raise TypeError(
                f"{function!r} can pause, and a thread's regions must nest. "
                "Put `with region(...)` around the parts between its pauses."
            )
        enter, leave, region_id = self._enter, self._exit, self._id

        @wraps(function)
        def traced(*args: P.args, **kwargs: P.kwargs) -> T:
            enter(region_id)
            try:
                return function(*args, **kwargs)
            finally:
                leave(region_id)

        return traced


@overload
def region(name: str, /) -> Region: ...
@overload
def region(function: Callable[P, T], /) -> Callable[P, T]: ...
def region(subject: str | Callable[P, T], /) -> Region | Callable[P, T]:
    """`with region("solve")`, `@region("solve")`, or `@region` for the function's own name."""
    return Region(subject) if isinstance(subject, str) else Region(subject.__qualname__)(subject)


def counter(name: str) -> Callable[[float], None]:
    """Returns a function that records a value of this counter."""
    counter_id, write = _declare(name), load().rgma_trace_write_count

    def count(value: float) -> None:
        write(counter_id, float(value))

    return count


def event(name: str, format: str = "") -> Callable[..., None]:
    """Returns a function that records this event, with the arguments of its printf format."""
    wanted = arguments.count_in(format)
    event_id, write = _declare(name, format), load().rgma_trace_emit_packed

    def emit(*values: object) -> None:
        if len(values) != wanted:
            raise TypeError(f"Event {name} takes {wanted} arguments, not {len(values)}: {format!r}")
        packed = arguments.pack(values)
        write(event_id, packed, len(packed))

    return emit


def send(peer: int, tag: int, size: int) -> None:
    load().rgma_trace_send(peer, tag, size)


def receive(peer: int, tag: int, size: int) -> None:
    load().rgma_trace_receive(peer, tag, size)


def multicast(peers: Sequence[int], tag: int, size: int) -> None:
    load().rgma_trace_multicast((ctypes.c_int * len(peers))(*peers), len(peers), tag, size)


def collective(root: int | None, size: int) -> None:
    load().rgma_trace_collective(-1 if root is None else root, size)


def process_start(rank: int) -> None:
    load().rgma_trace_process_start(rank)


def process_exit(status: int) -> None:
    load().rgma_trace_process_exit(status)


def is_on() -> bool:
    """True until the first event has found out whether there is a reader."""
    return bool(ctypes.POINTER(ctypes.c_uint64).in_dll(load(), "rgma_trace_switch")[0])

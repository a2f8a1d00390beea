"""Tracing. These names trace a Python program; `reader` collects traces, and `launch` starts traced jobs."""

from rgma.trace.arguments import message
from rgma.trace.binding import (
    collective,
    counter,
    event,
    is_on,
    multicast,
    process_exit,
    process_start,
    receive,
    region,
    send,
)

__all__ = [
    "collective",
    "counter",
    "event",
    "is_on",
    "message",
    "multicast",
    "process_exit",
    "process_start",
    "receive",
    "region",
    "send",
]

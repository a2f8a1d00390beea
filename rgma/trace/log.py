"""A stored trace's user events, as lines of text."""

from collections.abc import Iterator

from rgma.trace.arguments import message
from rgma.trace.stored import THIS_JOB, Row, StoredTrace

_EVENTS = f"""
    SELECT strftime(time, '%Y-%m-%dT%H:%M:%S.%nZ') AS moment, host, pid, rank, name, format, arguments, count
    FROM monitor.trace_events WHERE {THIS_JOB} AND kind = 'event' ORDER BY time, host, pid, thread"""


def log(trace: StoredTrace) -> Iterator[list[str]]:
    """In batches, so that memory does not grow with the trace."""
    for batch in trace.batches(_EVENTS):
        yield list(map(_line, batch.to_pylist()))


def _line(event: Row) -> str:
    process = f"pid {event['pid']}" if event["rank"] is None else f"rank {event['rank']}"
    if event["count"] is None:
        text = message(event["format"] or "", event["arguments"]).removesuffix("\n")
    else:
        text = f"(a summary of {event['count']:,})"
    return f"{event['moment']} {event['host']} {process} {event['name'] or '(unnamed)'}: {text}"

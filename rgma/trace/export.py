"""What the exports share: a job's events, thread by thread, with their regions properly nested.

The events go to a scratch file first, since a node should not hold a query open while Python writes each one.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa

from rgma.model.errors import PermanentError
from rgma.trace.stored import THIS_JOB, StoredTrace, TracedProcess

_ROWS_AT_ONCE = 8192
_COLUMNS = """pid, coalesce(thread, 0) AS thread, epoch_ns(time) AS time, kind,
    coalesce(name, '(unnamed)') AS name, depth, peer, tag, communicator, bytes, value, count,
    format, arguments"""
_SINGLE_EVENTS = f"""monitor.trace_events
    WHERE {THIS_JOB} AND host = $3 AND pid IS NOT NULL AND time IS NOT NULL
    AND (count IS NULL OR kind = 'lost')"""
_EVENTS = f"""
    SELECT {_COLUMNS}, NULL AS place FROM {_SINGLE_EVENTS} AND kind NOT IN ('send', 'multicast', 'receive')
    UNION ALL
    SELECT {_COLUMNS},
      row_number() OVER (PARTITION BY pid, peer, communicator, tag, kind = 'receive' ORDER BY sequence)
    FROM {_SINGLE_EVENTS} AND kind IN ('send', 'multicast', 'receive')
    ORDER BY pid, thread, time"""


class Event(NamedTuple):
    pid: int
    thread: int  # Events of the whole process are with its first thread's.
    time: int
    kind: str
    name: str
    depth: int | None = None
    peer: int | None = None
    tag: int | None = None
    communicator: int | None = None
    size: int | None = None
    value: float | None = None
    lost: int | None = None
    format: str | None = None
    arguments: bytes | None = None
    place: int | None = None  # Of a message, among those of its channel.


class Thread(NamedTuple):
    process: TracedProcess
    number: int
    events: Iterator[Event]


@dataclass(frozen=True)
class Export:
    trace: StoredTrace
    processes: list[TracedProcess]
    threads: Iterator[Thread]  # Each must be read before the next.


def export(trace: StoredTrace, write: Callable[[Export, Path], None], path: Path) -> list[TracedProcess]:
    """The file or folder appears whole, or not at all. Gives the processes that are in it."""
    if path.exists():
        raise PermanentError("conflict", f"{path} exists. Remove it, or choose another --output.")
    try:
        with TemporaryDirectory(prefix=".rgma-export-", dir=path.parent) as folder:
            files = {host: Path(folder, str(number)) for number, host in enumerate(trace.hosts)}
            for host, file in files.items():
                _save(trace.batches(_EVENTS, host), file)
            processes = trace.processes()  # After the events, so that it has all of theirs.
            write(Export(trace, processes, _threads(files, processes)), Path(folder, "whole"))
            shutil.move(Path(folder, "whole"), path)
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot write {path}: {error.strerror or error}.") from None
    return processes


def _save(batches: Iterator[pa.RecordBatch], file: Path) -> None:
    if (first := next(batches, None)) is not None:
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with (
            pa.OSFile(str(file), "wb") as sink,
            pa.ipc.new_stream(sink, first.schema, options=options) as writer,
        ):
            writer.write(first)
            for batch in batches:
                writer.write(batch)


def _saved(file: Path) -> Iterator[Event]:
    if file.exists():
        with pa.OSFile(str(file)) as source:
            for batch in pa.ipc.open_stream(source):
                for start in range(0, len(batch), _ROWS_AT_ONCE):
                    columns = (column.to_pylist() for column in batch.slice(start, _ROWS_AT_ONCE).columns)
                    yield from map(Event._make, zip(*columns, strict=True))


def _threads(files: dict[str, Path], processes: list[TracedProcess]) -> Iterator[Thread]:
    known = {(process.host, process.pid): process for process in processes}
    for host, file in files.items():
        for (pid, number), events in groupby(_saved(file), lambda event: (event.pid, event.thread)):
            if process := known.get((host, pid)):  # Unless it has expired meanwhile.
                yield Thread(process, number, _nested(events))


def _nested(events: Iterable[Event]) -> Iterator[Event]:
    """Drops an exit whose enter is missing, and adds one when a thread is seen to have left a region."""
    entered: list[Event] = []
    for event in events:
        if event.kind not in ("enter", "exit"):
            yield event
            continue
        depth = event.depth or 0
        while entered and (entered[-1].depth or 0) >= depth:
            left = entered.pop()
            is_matched = event.kind == "exit" and (left.depth, left.name) == (event.depth, event.name)
            yield (
                event
                if is_matched
                else Event(left.pid, left.thread, event.time, "exit", left.name, left.depth)
            )
        if event.kind == "enter":
            entered.append(event)
            yield event

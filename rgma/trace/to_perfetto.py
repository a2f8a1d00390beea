"""Writes a trace for Perfetto: a track for each thread and counter, and an arrow for each message."""

from pathlib import Path
from typing import Any, BinaryIO

import xxhash
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from rgma.trace.arguments import message
from rgma.trace.export import Event, Export, Thread
from rgma.trace.stored import TracedProcess

_PACKETS_AT_ONCE = 4096
_DETAILS = ("peer", "tag", "communicator", "size", "lost")


def write(export: Export, path: Path) -> None:
    with path.open("wb") as file:
        writer = _Writer(file, export.processes)
        for thread in export.threads:
            writer.add(thread)
        writer.flush()


class _Writer:
    def __init__(self, file: BinaryIO, processes: list[TracedProcess]) -> None:
        self._file, self._trace = file, Trace()
        self._tracks: dict[object, int] = {}
        for number, process in enumerate(processes, 1):
            track = self._describe(process)
            # Two hosts may have the same pid, which Perfetto would take for one process.
            track.process.pid, track.process.process_name = number, process.label

    def add(self, thread: Thread) -> None:
        process = thread.process
        track = self._track(process, f"thread {thread.number}")
        for event in thread.events:
            if event.kind == "counter":
                self._count(process, event)
                continue
            made = self._event(track, event.time)
            if event.kind == "exit":
                made.type = TrackEvent.TYPE_SLICE_END
                continue
            made.type = TrackEvent.TYPE_SLICE_BEGIN if event.kind == "enter" else TrackEvent.TYPE_INSTANT
            made.name = _title(event)
            for detail in _DETAILS:
                if (value := getattr(event, detail)) is not None:
                    made.debug_annotations.add(name=detail, int_value=value)
            if event.format is not None:
                made.debug_annotations.add(name="text", string_value=message(event.format, event.arguments))
            if event.place and process.is_whole and process.is_distinct:
                made.flow_ids.append(_flow(process, event))

    def flush(self) -> None:
        """Traces that follow each other in a file are one trace."""
        self._file.write(self._trace.SerializeToString())
        self._trace = Trace()

    def _count(self, process: TracedProcess, event: Event) -> None:
        made = self._event(self._track(process, event.name, is_counter=True), event.time)
        made.type, made.double_counter_value = TrackEvent.TYPE_COUNTER, event.value or 0

    def _event(self, track: int, time: int) -> Any:
        if len(self._trace.packet) >= _PACKETS_AT_ONCE:
            self.flush()
        event = self._trace.packet.add(timestamp=time, trusted_packet_sequence_id=1).track_event
        event.track_uuid = track
        return event

    def _track(self, process: TracedProcess, name: str, *, is_counter: bool = False) -> int:
        if (key := (process, name, is_counter)) not in self._tracks:
            track = self._describe(key)
            track.parent_uuid, track.name = self._tracks[process], name
            if is_counter:
                track.counter.SetInParent()
        return self._tracks[key]

    def _describe(self, key: object) -> Any:
        track = self._trace.packet.add(trusted_packet_sequence_id=1).track_descriptor
        track.uuid = self._tracks[key] = len(self._tracks) + 1
        return track


def _title(event: Event) -> str:
    if event.kind in ("enter", "event"):
        return event.name
    return f"{event.kind}: {event.name}" if event.kind in ("mode", "end") else event.kind


def _flow(process: TracedProcess, event: Event) -> int:
    """The same at both ends of a message."""
    ends = (event.peer, process.rank) if event.kind == "receive" else (process.rank, event.peer)
    return xxhash.xxh3_64_intdigest(
        repr((process.run, ends, event.communicator, event.tag, event.place)).encode()
    )

"""Writes a trace as an OTF2 archive, for Vampir and the like. One thread's buffer is held at a time."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import _otf2
import otf2

from rgma.trace.export import Event, Export, Thread
from rgma.trace.stored import THIS_JOB, TracedProcess

_USES = f"""
    SELECT DISTINCT host, pid, communicator, peer FROM monitor.trace_events
    WHERE {THIS_JOB} AND kind IN ('send', 'multicast', 'receive', 'collective')"""
_NO_ROOT = _NO_TAG = 2**32 - 1


class _Communicator(NamedTuple):
    definition: Any
    places: dict[int | None, int]  # Of each world rank among its members.


def write(export: Export, path: Path) -> None:
    try:
        with otf2.writer.open(str(path), timer_resolution=10**9) as archive:
            writer = _Writer(archive, export)
            for thread in export.threads:
                writer.add(thread)
            writer.finish()
    except _otf2.Error as error:
        raise OSError(str(error)) from None


class _Writer:
    def __init__(self, archive: Any, export: Export) -> None:
        self._archive = archive
        self._definitions = definitions = archive.definitions
        self._region, self._metric = cache(self._define_region), cache(definitions.metric)
        self._lost = definitions.parameter("lost events", parameter_type=otf2.ParameterType.INT64)
        job = definitions.system_tree_node(export.trace.gid, class_name="job")
        self._groups = {
            process: definitions.location_group(
                process.label,
                system_tree_parent=definitions.system_tree_node(process.host, class_name="node", parent=job),
            )
            for process in export.processes
        }
        self._location = cache(self._define_location)
        self._communicators = self._define_communicators(export)

    def add(self, thread: Thread) -> None:
        with _writing(self._archive, self._location(thread.process, thread.number)) as out:
            entered: list[Event] = []
            time = 0
            for event in thread.events:
                if event.kind == "enter":
                    entered.append(event)
                    out.enter(event.time, self._region(event.name))
                elif event.kind == "exit":
                    out.leave(event.time, self._region(entered.pop().name))
                elif event.kind in ("send", "multicast", "receive", "collective"):
                    began = time if entered and entered[-1].time == time else event.time
                    self._communicate(out, thread.process, event, began)
                else:
                    self._note(out, event)
                time = event.time
            for event in reversed(entered):  # Readers want each region to end.
                out.leave(time, self._region(event.name))

    def finish(self) -> None:
        if first := self._archive._first_timestamp:  # The library would date the trace by its export.
            self._archive._realtime_timestamp = first / 1e9

    def _communicate(self, out: Any, process: TracedProcess, event: Event, began: int) -> None:
        communicator = self._communicators.get((process.run, event.communicator))
        if communicator is None or process.rank not in communicator.places:
            return
        peer, size = communicator.places.get(event.peer), event.size or 0
        if event.kind == "collective":
            if (operation := _operation(event.name)) is not None:
                root = _NO_ROOT if peer is None else peer
                out.mpi_collective_begin(began)
                out.mpi_collective_end(event.time, operation, communicator.definition, root, size, 0)
        elif peer is not None:
            record = out.mpi_recv if event.kind == "receive" else out.mpi_send
            record(
                event.time, peer, communicator.definition, _NO_TAG if event.tag is None else event.tag, size
            )

    def _note(self, out: Any, event: Event) -> None:
        # A user event's text is left out: the library would keep each distinct one in memory.
        if event.kind in ("counter", "event"):
            out.metric(event.time, self._metric(event.name), event.value or 0.0)
        elif event.kind == "lost":
            out.parameter_int(event.time, self._lost, event.lost or 0)
        elif event.kind == "mode":
            mode = otf2.MeasurementMode.ON if event.name == "on" else otf2.MeasurementMode.OFF
            out.measurement_on_off(event.time, mode)

    def _define_location(self, process: TracedProcess, thread: int) -> Any:
        return self._definitions.location(f"thread {thread}", group=self._groups[process])

    def _define_region(self, name: str) -> Any:
        paradigm = otf2.Paradigm.MPI if name.startswith("MPI_") else otf2.Paradigm.USER
        return self._definitions.region(name, paradigm=paradigm)

    def _define_communicators(self, export: Export) -> dict[tuple[int, int | None], _Communicator]:
        """A trace does not list a communicator's members, so they are the ranks that are seen to use it."""
        ranked = {(p.host, p.pid): p for p in export.processes if p.rank is not None and p.is_distinct}
        locations = {(p.run, p.rank): self._location(p, 0) for p in ranked.values()}
        members: dict[tuple[int, int | None], set[int | None]] = defaultdict(set)
        for run, rank in locations:
            members[run, 0].add(rank)
        for use in export.trace.rows(_USES):
            if process := ranked.get((use["host"], use["pid"])):
                ranks = (rank for rank in (process.rank, use["peer"]) if (process.run, rank) in locations)
                members[process.run, use["communicator"]].update(ranks)

        def group(name: str, type: Any, of: list[Any]) -> Any:
            return self._definitions.group(name, group_type=type, paradigm=otf2.Paradigm.MPI, members=of)

        group("ranks", otf2.GroupType.COMM_LOCATIONS, list(locations.values()))
        communicators = {}
        for (run, id), users in members.items():
            name = ("MPI_COMM_WORLD" if id == 0 else f"communicator {id}") + f" of run {run}" * (run > 1)
            ordered = sorted(users, key=lambda rank: rank or 0)
            own = group(name, otf2.GroupType.COMM_GROUP, [locations[run, rank] for rank in ordered])
            places = {rank: place for place, rank in enumerate(ordered)}
            communicators[run, id] = _Communicator(self._definitions.comm(name, own), places)
        return communicators


@contextmanager
def _writing(archive: Any, location: Any) -> Iterator[Any]:
    """Frees the location's buffer at once. The archive would keep them all, and close them at its end."""
    out = archive.event_writer_from_location(location)
    yield out
    close, out.close = out.close, lambda: None
    close()


@cache
def _operation(call: str) -> Any:
    """None for a call that OTF2 has no blocking collective for."""
    return getattr(otf2.CollectiveOp, call.removeprefix("MPI_").removeprefix("pvm_").upper(), None)

"""Where one workload is measured: its rows, the running systems, and results that several rows share."""

import os
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa

from loadtests.payloads import arrow_stream
from loadtests.systems.base import System
from loadtests.workload import Workload

S = TypeVar("S", bound=System)
T = TypeVar("T")


@dataclass
class _Instance:
    db: Any
    cleanup: ExitStack
    fill: Callable[..., Any] | None = None
    filled: Any = None


@dataclass
class Lab:
    scratch: Path
    workload: Workload
    trials: int  # How often a bulk load is repeated, and the fewest times that a read is.
    seconds: int  # How long a load generator runs.
    _instances: dict[type[System], _Instance] = field(default_factory=dict)
    _results: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def requests(self) -> list[bytes]:
        """All rows, as the Arrow streams that every system is sent."""
        return [arrow_stream(batch) for batch in self.workload.batches()]

    @cached_property
    def table(self) -> pa.Table:
        """The same rows, in the same memory, to work out the right answers from."""
        return pa.concat_tables(pa.ipc.open_stream(request).read_all() for request in self.requests)

    def once(self, measure: Callable[..., T], *arguments: Hashable) -> T:
        """`measure(lab, *arguments)`, run only the first time that it is asked for."""
        key = (measure, *arguments)
        if key not in self._results:
            self._results[key] = measure(self, *arguments)
        return self._results[key]

    def fresh(self, system: type[S], *, keyed: bool = True, workload: Workload | None = None) -> S:
        """A newly started system with an empty table. It replaces the last of its kind."""
        self._discard(system)
        cleanup = ExitStack()
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix=system.name, dir=self.scratch)))
        db = system(folder, workload or self.workload, keyed, cleanup)
        self._instances[system] = _Instance(db, cleanup)
        db.start()
        db.create()
        os.sync()  # Or its first fsync would pay for what others wrote.
        return db

    def filled(
        self, system: type[S], fill: Callable[["Lab", S], T], workload: Workload | None = None
    ) -> tuple[S, T]:
        """A system after `fill`, which must leave it at rest, and what that returned. Rows share it."""
        if system not in self._instances or self._instances[system].fill is not fill:
            db = self.fresh(system, workload=workload)
            self._instances[system].filled = fill(self, db)
            self._instances[system].fill = fill
        return self._instances[system].db, self._instances[system].filled

    def quieten(self) -> None:
        """Stop the systems that are not at rest: their background work would slow the next measure."""
        for system in [system for system, instance in self._instances.items() if instance.fill is None]:
            self._discard(system)

    def close(self) -> None:
        """Stop every system, even if stopping one fails."""
        with ExitStack() as stack:
            for system in self._instances:
                stack.callback(self._discard, system)

    def _discard(self, system: type[System]) -> None:
        if instance := self._instances.pop(system, None):
            instance.cleanup.close()

"""One job's trace, as a client reads it from the monitor's tables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from rgma.client.connection import Connection
from rgma.client.result import Coverage
from rgma.model.errors import PermanentError, quoted

Row = dict[str, Any]
THIS_JOB = "gid = $1 AND owner = $2"


class TracedProcess(NamedTuple):
    host: str
    pid: int
    rank: int | None
    run: int
    is_whole: bool  # Each of its events has a row of its own.
    is_distinct: bool

    @property
    def label(self) -> str:
        if self.rank is None:
            return f"process {self.pid} on {self.host}"
        return f"rank {self.rank}{f' of run {self.run}' * (self.run > 1)} on {self.host}"


class StoredTrace:
    def __init__(self, db: Connection, gid: str, owner: str | None = None, *, partial: bool = False) -> None:
        """Anyone may choose any id for a job, so an admin may have to say whose is meant."""
        self._db, self.gid, self._partial = db, gid, partial
        self.caveats: set[str] = set()
        self.is_partial = False
        sql = "SELECT DISTINCT owner, host FROM monitor.trace_events WHERE gid = $1 ORDER BY ALL"
        self._note(found := db.query(sql, [gid], partial=partial))
        places = [(whose, host) for whose, host in found if whose and host]
        owners = sorted({whose for whose, _ in places if owner in (None, whose)})
        if not owners:
            raise PermanentError(
                "not_found",
                f"There is no trace of job {quoted(gid)} that you may read. `rgma run --trace` records one.",
            )
        if len(owners) > 1:
            raise PermanentError(
                "invalid_request",
                f"Job {quoted(gid)} has traces of {', '.join(owners)}. Choose one with --owner.",
            )
        [self.owner] = owners
        self.hosts = [host for whose, host in places if whose == self.owner]

    def batches(self, sql: str, *more: str) -> Iterator[pa.RecordBatch]:
        """The query has `THIS_JOB`, and any more parameters from $3."""
        stream = self._db.stream(sql, [self.gid, self.owner, *more], partial=self._partial)
        self._note(stream)
        return stream.batches()

    def _note(self, reply: Coverage) -> None:
        self.caveats.update(filter(None, [reply.caveat]))
        self.is_partial |= bool(reply.missing)

    def rows(self, sql: str) -> list[Row]:
        return [row for batch in self.batches(sql) for row in batch.to_pylist()]

    def processes(self) -> list[TracedProcess]:
        rows = self.rows(
            "SELECT host, pid, rank, run, last_gap IS NULL AND NOT summarised AS is_whole, is_distinct "
            f"FROM monitor.trace_processes WHERE {THIS_JOB} ORDER BY run, rank, host, pid"
        )
        return [TracedProcess(**row) for row in rows]

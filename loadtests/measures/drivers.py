"""Each driver, in turns with the plain HTTP call that does the same work plus its libraries' own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import pyarrow as pa
import sqlalchemy
from adbc_driver_flightsql import dbapi as adbc

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.payloads import arrow_stream, sql_columns
from loadtests.systems.node import FlightNode
from rgma import dbapi


@dataclass(frozen=True)
class Job:
    node: FlightNode
    rows: pa.RecordBatch  # What a write stores in `sink`.
    source: str  # The FROM of a read, which has as many rows.

    @property
    def query(self) -> str:
        return f"SELECT * FROM {self.source}"

    def read(self) -> list[tuple[Any, ...]]:
        return _tuples(self.node.query(self.query))

    def write(self, rows: pa.RecordBatch) -> int:
        return self.node.bulk_into("sink", arrow_stream(rows))

    def write_tuples(self, tuples: list[tuple[Any, ...]]) -> int:
        columns = [[row[index] for row in tuples] for index in range(self.rows.num_columns)]
        return self.write(pa.record_batch(columns, schema=self.rows.schema))


Ways = tuple[Callable[[], int], Callable[[], int]]  # The driver's and the plain one. Each counts its rows.
Case = Callable[[Job], AbstractContextManager[Ways]]


def ours(case: Case, many: bool, lab: Lab, _: object) -> float:
    return lab.once(_compare, case, many)[0]


def plain(case: Case, many: bool, lab: Lab, _: object) -> float:
    return lab.once(_compare, case, many)[1]


def _compare(lab: Lab, case: Case, many: bool) -> list[float]:
    """One warm-up, then the lab's trials, and more of them until a fifth of its seconds are used."""
    count = lab.workload.rows // 10
    node, rows = lab.filled(FlightNode, _fill, replace(lab.workload, rows=count, keys=count))
    job = Job(node, rows, "load") if many else Job(node, rows[:1], f"load WHERE host = '{rows['host'][0]}'")
    node.execute("DROP TABLE IF EXISTS sink")
    node.execute(f"CREATE TABLE sink ({sql_columns(rows.schema, keyed=False)})")
    times: tuple[list[float], ...] = [], []
    with case(job) as ways:
        while len(times[0]) <= lab.trials or sum(times[0][1:]) < lab.seconds / 5:
            for way, taken in zip(ways, times, strict=True):
                start = perf_counter()
                found = way()
                taken.append(perf_counter() - start)
                expect("Rows", found, len(job.rows))
    node.merge()
    return [median(taken[1:]) for taken in times]


def _fill(_: Lab, node: FlightNode) -> pa.RecordBatch:
    rows = node.workload.batch(0, node.workload.rows)
    node.bulk(arrow_stream(rows))
    node.merge()
    return rows


def _tuples(rows: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))


@contextmanager
def dbapi_read(job: Job) -> Iterator[Ways]:
    with dbapi.connect(job.node.url, job.node.token) as db, db.cursor() as cursor:
        yield lambda: len(cursor.execute(job.query).fetchall()), lambda: len(job.read())


@contextmanager
def dbapi_write(job: Job) -> Iterator[Ways]:
    names, tuples = job.rows.schema.names, _tuples(job.rows)
    insert = f"INSERT INTO sink ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    with dbapi.connect(job.node.url, job.node.token) as db, db.cursor() as cursor:
        yield lambda: cursor.executemany(insert, tuples).rowcount, lambda: job.write_tuples(tuples)


class _FreeDriver:
    """Stores nothing and asks each query only once, so that the libraries above it are timed alone."""

    def __init__(self, db: dbapi.Connection) -> None:
        self._cursor = db.cursor()
        self._answers: dict[str, tuple[Any, list[Any]]] = {}

    def cursor(self) -> "_FreeDriver":
        return self

    def execute(self, sql: str, parameters: Any = None) -> None:
        if sql.startswith("INSERT"):
            return self.executemany(sql, [parameters])
        if sql not in self._answers:
            self._answers[sql] = self._cursor.execute(sql, parameters).description, self._cursor.fetchall()
        self.description, self._rows = self._answers[sql]
        self.rowcount = len(self._rows)

    def executemany(self, sql: str, rows: list[Any]) -> None:
        self.description, self.rowcount = None, len(rows)

    def fetchall(self) -> list[Any]:
        return self._rows

    def close(self) -> None: ...

    commit = close


@contextmanager
def _engines(node: FlightNode) -> Iterator[tuple[sqlalchemy.Engine, sqlalchemy.Engine]]:
    """A real one, and one over the free driver."""
    with dbapi.connect(node.url, node.token) as db:
        real = sqlalchemy.create_engine("rgma://", creator=lambda: db)
        yield real, sqlalchemy.create_engine("rgma://", creator=lambda: _FreeDriver(db))


@contextmanager
def pandas_read(job: Job) -> Iterator[Ways]:
    with _engines(job.node) as (real, free):
        yield (
            lambda: len(pd.read_sql(job.query, real)),
            lambda: min(len(job.read()), len(pd.read_sql(job.query, free))),
        )


@contextmanager
def pandas_write(job: Job) -> Iterator[Ways]:
    frame, tuples = job.rows.to_pandas(), _tuples(job.rows)

    def to_sql(engine: sqlalchemy.Engine) -> int:
        return frame.to_sql("sink", engine, if_exists="append", index=False)

    with _engines(job.node) as (real, free):
        yield lambda: to_sql(real), lambda: min(to_sql(free), job.write_tuples(tuples))


@contextmanager
def _flight_cursor(node: FlightNode) -> Iterator[adbc.Cursor]:
    token = {"adbc.flight.sql.authorization_header": f"Bearer {node.token}"}
    with adbc.connect(node.flight_url, token, autocommit=True) as db, db.cursor() as cursor:
        yield cursor


@contextmanager
def flight_read(job: Job) -> Iterator[Ways]:
    with _flight_cursor(job.node) as cursor:
        yield (
            lambda: len(cursor.execute(job.query).fetch_arrow_table()),
            lambda: len(job.node.query(job.query)),
        )


@contextmanager
def flight_write(job: Job) -> Iterator[Ways]:
    rows = pa.Table.from_batches(pa.table(job.rows).to_batches(65_536))  # ADBC sends 16 MB at most.
    with _flight_cursor(job.node) as cursor:
        yield lambda: cursor.adbc_ingest("sink", rows, mode="append"), lambda: job.write(job.rows)


@contextmanager
def metrics(job: Job) -> Iterator[Ways]:
    query = urlencode({"q": f"SELECT host, site, load1 FROM {job.source}"})
    yield (
        lambda: job.node.get(f"/metrics?{query}").count(b"\n") - 1,
        lambda: job.node.get(f"/sql?format=jsonl&{query}").count(b"\n"),
    )

"""Rows stored a second. Each measure starts a fresh system, and has its payloads ready before the clock."""

from collections.abc import Iterable
from statistics import median
from time import perf_counter

import pyarrow as pa
import pyarrow.compute as pc

import rgma
from loadtests.checks import BenchError, expect
from loadtests.lab import Lab
from loadtests.payloads import arrow_stream, sql_tuples
from loadtests.systems.base import Server, System
from loadtests.systems.node import Node

STATEMENT_ROWS = 1_000


def bulk_keyed(lab: Lab, system: type[System]) -> float:
    return _bulk(lab, system, keyed=True, merge=False)


def bulk_unkeyed(lab: Lab, system: type[System]) -> float:
    return _bulk(lab, system, keyed=False, merge=False)


def bulk_merged(lab: Lab, system: type[System]) -> float:
    return _bulk(lab, system, keyed=True, merge=True)


def _bulk(lab: Lab, system: type[System], *, keyed: bool, merge: bool) -> float:
    requests = lab.requests

    def trial() -> float:
        db = lab.fresh(system, keyed=keyed)
        before = warm_up(lab, db)
        start = perf_counter()
        send_all(requests, db)
        if merge:
            db.merge()
        seconds = perf_counter() - start
        expect_stored(db, lab.table, before)
        return lab.workload.rows / seconds

    return median(trial() for _ in range(lab.trials))


def insert_text(lab: Lab, system: type[Server]) -> float:
    """One connection. The first statement is the warm-up."""
    rows = a_tenth(lab)
    tuples = sql_tuples(rows)
    db = lab.fresh(system)
    statements = [db.insert(tuples[n : n + STATEMENT_ROWS]) for n in range(0, len(tuples), STATEMENT_ROWS)]
    db.execute(statements[0])
    start = perf_counter()
    for statement in statements:
        db.execute(statement)
    seconds = perf_counter() - start
    expect_stored(db, rows, before=STATEMENT_ROWS)
    return len(rows) / seconds


def insert_64(lab: Lab, system: type[Server]) -> float:
    return _one_row_inserts(lab, system, connections=64)


def insert_1(lab: Lab, system: type[Server]) -> float:
    return _one_row_inserts(lab, system, connections=1)


def _one_row_inserts(lab: Lab, system: type[Server], connections: int) -> float:
    db = lab.fresh(system)
    db.execute(db.insert(sql_tuples(lab.workload.batch(0, 1))))
    answered, rate = db.drive_inserts(connections, lab.seconds)
    stored = db.count(db.history) - 1
    # When time is up, each connection may have a row in flight.
    if not answered <= stored <= answered + connections:
        raise BenchError(f"{answered} rows were acknowledged, but {stored} are stored.")
    return rate


def producer(lab: Lab, system: type[Node]) -> float:
    rows = a_tenth(lab)
    dicts = rows.to_pylist()
    node = lab.fresh(system)
    with rgma.connect(node.url, token=node.token) as db, db.producer("load") as publisher:
        publisher.insert(dicts[0])
        publisher.flush()
        start = perf_counter()
        for row in dicts:
            publisher.insert(row)
        publisher.flush()
        seconds = perf_counter() - start
        expect_stored(node, rows, before=1)
    return len(rows) / seconds


def warm_up(lab: Lab, db: System) -> int:
    """Send a few rows, so that loading code is not timed. Returns how many."""
    rows = lab.table.slice(0, 1_000).to_batches()[0]
    db.bulk(arrow_stream(rows))
    return len(rows)


def send_all(requests: Iterable[bytes], db: System) -> None:
    for request in requests:
        db.bulk(request)


def expect_stored(db: System, rows: pa.Table, before: int = 0) -> None:
    """Check a table that was given `before` of these rows as a warm-up, and then all of them."""
    expect("Rows stored", db.count(db.history) - before, len(rows))
    if db.keyed:
        expect("Keys stored", db.count(db.latest), pc.count_distinct(rows["host"]).as_py())


def a_tenth(lab: Lab) -> pa.Table:
    """For the routes that take a row at a time, and are that much slower."""
    return pa.table(lab.workload.batch(0, max(STATEMENT_ROWS, lab.workload.rows // 10)))

"""A node's peak resident memory, each time in a new process, and how soon it is back after a restart."""

import time
from dataclasses import replace
from itertools import islice
from statistics import median
from typing import NamedTuple

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.payloads import arrow_pieces, arrow_stream, sql_tuples
from loadtests.systems.node import Node


class _Restart(NamedTuple):
    ready: float
    answered: float


def idle(lab: Lab, system: type[Node]) -> float:
    """After one INSERT and one query, so that code which loads on first use is counted."""
    node = lab.fresh(system)
    node.execute(node.insert(sql_tuples(lab.workload.batch(0, 1))))
    expect("Rows stored", node.count(node.history), 1)
    time.sleep(1)
    return node.peak_memory()


def taking(lab: Lab, system: type[Node]) -> float:
    _, peak = _tenfold(lab, system)
    return peak


def streaming(lab: Lab, system: type[Node]) -> float:
    node, _ = _tenfold(lab, system)
    node.stop()
    node.start()
    with node.stream(f"SELECT * FROM {node.history}") as batches:
        expect("Rows streamed", sum(map(len, batches)), node.workload.rows)
    return node.peak_memory()


def distinct_keys(lab: Lab, system: type[Node]) -> float:
    """Every row has a key of its own. They are taken, counted, looked up and merged."""
    workload = replace(lab.workload, keys=lab.workload.rows)
    node = lab.fresh(system, workload=workload)
    for batch in workload.batches():
        node.bulk(arrow_stream(batch))
    expect("Keys stored", node.count(node.latest), workload.keys)
    for host in workload.some_hosts(20):
        expect("The key found", node.query(node.lookup(host))["host"].to_pylist(), [host])
    node.merge()
    return node.peak_memory()


def restart(lab: Lab, system: type[Node]) -> float:
    return median(times.ready for times in lab.once(_restarts, system))


def first_answer(lab: Lab, system: type[Node]) -> float:
    return median(times.answered for times in lab.once(_restarts, system))


def _restarts(lab: Lab, system: type[Node]) -> list[_Restart]:
    """From launching the process, after a clean stop. The first query reads one host's whole history."""
    node, _ = _tenfold(lab, system)
    (host,) = node.workload.some_hosts(1)
    history = f"{node.history} WHERE host = '{host}'"
    stored = node.count(history)

    def trial() -> _Restart:
        node.stop()
        start = time.perf_counter()
        node.start()
        ready = time.perf_counter()
        rows = node.query(f"SELECT * FROM {history}")
        answered = time.perf_counter()
        expect(f"Rows of {host}", len(rows), stored)
        return _Restart(ready - start, answered - start)

    return [trial() for _ in range(lab.trials)]


def _tenfold(lab: Lab, system: type[Node]) -> tuple[Node, int]:
    """A node with ten times the workload's rows, and its peak memory while it took and merged them."""
    return lab.filled(system, _take, lab.workload.scaled(10))


def _take(_: Lab, node: Node) -> int:
    """Half of the rows come in ordinary requests, and the rest in a single streamed one."""
    batches = node.workload.batches()
    for batch in islice(batches, node.workload.rows // node.workload.request_rows // 2):
        node.bulk(arrow_stream(batch))
    node.bulk(arrow_pieces(batches))
    node.merge()
    peak = node.peak_memory()
    expect("Rows stored", node.count(node.history), node.workload.rows)
    return peak

"""Subscriptions: how soon one hears of a row, and what a thousand cost."""

import json
import sys
from pathlib import Path
from statistics import median
from subprocess import PIPE
from time import perf_counter

import pyarrow.compute as pc

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.measures.writes import expect_stored, send_all, warm_up
from loadtests.payloads import sql_tuples
from loadtests.processes import LOOPBACK, running
from loadtests.systems.base import Server
from loadtests.systems.node import Node

SUBSCRIBERS = 1_000
_READER = Path(__file__).with_name("subscriber_reader.py")


def latency(lab: Lab, system: type[Server]) -> float:
    """From sending a one-row INSERT until another connection has the row. The first tenth warm up."""
    rows = lab.workload.batch(0, 400 * lab.seconds)
    db = lab.fresh(system)
    times = []
    with db.subscription() as next_hosts:
        statements = [db.insert([row]) for row in sql_tuples(rows)]
        for statement, host in zip(statements, rows["host"].to_pylist(), strict=True):
            start = perf_counter()
            db.send(statement)
            heard = next_hosts()
            times.append(perf_counter() - start)
            db.await_reply()
            expect("The subscriber's row", heard, [host])
    return median(times[len(times) // 10 :])


def fan_out(lab: Lab, system: type[Node]) -> float:
    """The rate of keyed bulk ingest, until every subscriber has all the rows of its host."""
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(lab.table["host"]).to_pylist()}
    due = {host: counts[host] for host in lab.workload.some_hosts(SUBSCRIBERS)}
    return median(_fan_out_trial(lab, lab.fresh(system), due) for _ in range(lab.trials))


def _fan_out_trial(lab: Lab, node: Node, due: dict[str, int]) -> float:
    before = warm_up(lab, node)
    subscribers = [
        (node.raw_request(f"SUBSCRIBE {node.lookup(host)}".encode()).decode(), host, rows)
        for host, rows in due.items()
    ]
    command = [sys.executable, "-I", str(_READER), LOOPBACK, str(node.port)]
    with running(command, stdin=PIPE, stdout=PIPE, text=True) as reader:
        assert reader.stdout
        print(json.dumps(subscribers), file=reader.stdin, flush=True)
        expect("The subscribers", reader.stdout.readline().strip(), "live")
        start = perf_counter()
        send_all(lab.requests, node)
        expect("The subscribers", reader.stdout.readline().strip(), "complete")
        seconds = perf_counter() - start
    expect_stored(node, lab.table, before)
    return lab.workload.rows / seconds

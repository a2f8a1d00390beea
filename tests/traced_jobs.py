"""Drives rounds.c under `rgma run --trace`, or speaks to a node as that does."""

import json
import os

import pyarrow as pa
import pytest
from harness import RGMA
from observing import eventually

TRACED = "env", "PATH=", RGMA, "run", "--trace"  # With no mpicc to find, it compiles no wrappers.
EVENTS = "monitor.trace_events"
COUNT = f"SELECT count(*) FROM {EVENTS} WHERE gid = ?"
EXITS = "SELECT count(*) FROM monitor.trace_events WHERE gid = ? AND kind = 'exit' AND count IS NULL"
MODES = "SELECT name FROM monitor.trace_events WHERE gid = ? AND kind = 'mode' ORDER BY time"
STATE = "SELECT mode, reason FROM monitor.trace_hosts WHERE gid = ?"


def start(user, gid, program, environment=None):
    job = user.start(*TRACED, "--gid", gid, "--", program, environment=environment)
    work(job, 1)
    return job


def settings(caller):
    return {"RGMA_URL": caller.url, "RGMA_TOKEN": caller.token}


def work(job, rounds):
    print(rounds, file=job.stdin, flush=True)
    return float(job.stdout.readline() or pytest.fail(job.stderr.read()))


def finish(job):
    assert (job.communicate(timeout=60), job.returncode) == (("", ""), 0)


def control(caller, node, gid, value):
    id = os.urandom(4).hex()
    insert = (
        "INSERT INTO monitor.controls (host, action, target, value, id) VALUES ('*', 'trace_job', ?, ?, ?)"
    )
    caller.sql(insert, [gid, value, id])
    outcome = "SELECT state FROM monitor.control_results WHERE id = ? AND state <> 'running'"
    return eventually(lambda: node.rows(outcome, [id]))[0][0]


def forward(node, gid, rows=1):
    """As a wrapper on the node's host does."""
    report = {"id": "1" * 16, "gid": gid, "is_gid_inherited": False, "batch": None, "hostname": "w1"}
    report |= {"command": "x", "keeper": "", "pid": None, "started": 1e9}
    ticket = node.request("POST", "/services/monitor/begin_trace", json.dumps(report)).json()["ticket"]
    events = pa.table({"kind": pa.repeat("send", rows).dictionary_encode(), "rank": pa.arange(0, rows)})
    assert node.bulk(EVENTS, events, {"Rgma-Ticket": ticket}).json() == {"inserted": rows}

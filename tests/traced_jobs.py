"""Drives rounds.c under `rgma run --trace`."""

import os

import pytest
from harness import RGMA
from observing import eventually

TRACED = "env", "PATH=", RGMA, "run", "--trace"  # With no mpicc to find, it compiles no wrappers.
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

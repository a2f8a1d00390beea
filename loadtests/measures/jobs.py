"""What the job wrapper costs a job, and how soon a job is found."""

import compileall
import os
import random
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import pyarrow as pa

import rgma
from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.payloads import arrow_stream
from loadtests.systems.node import Node
from loadtests.workload import STANDARD

_JOBS, _HOSTS, _OWNERS = 1_000_000, 1000, 200
_JOBS_A_REQUEST = 100_000
_LOOK_UPS_A_SECOND = 20_000


def wrapper(lab: Lab, system: type[Node]) -> float:
    """From its start to its exit, by which time the job's record is on the node's disk."""
    db, runs = lab.fresh(system), 10 * lab.trials
    compileall.compile_dir(Path(rgma.__file__).parent, quiet=1)  # As installing a wheel does.
    wrapped = [Path(sys.executable).with_name("rgma"), "run", "--"]
    environment = os.environ | {"RGMA_URL": db.url, "RGMA_TOKEN": ""}

    def seconds(*command: object) -> float:
        start = perf_counter()
        subprocess.run([*map(str, command)], env=environment, check=True)
        return perf_counter() - start

    added = median(seconds(*wrapped, "true") - seconds("true") for _ in range(runs))
    expect("Jobs recorded", db.count("monitor.jobs WHERE state = 'done' AND verified"), runs)
    return added


def locate(lab: Lab, system: type[Node]) -> float:
    db, jobs = lab.fresh(system), max(_JOBS * lab.workload.rows // STANDARD.rows, _HOSTS)
    hosts = [f"n{number}" for number in range(_HOSTS)]
    _load(db, "job_monitors", node=hosts, site=["RAL"] * _HOSTS, url=[_url(host) for host in hosts])
    for start in range(0, jobs, _JOBS_A_REQUEST):
        numbers = range(start, min(start + _JOBS_A_REQUEST, jobs))
        gids, owners = [f"slurm:{n}" for n in numbers], [f"unix:user{n % _OWNERS}" for n in numbers]
        places = [hosts[n % _HOSTS] for n in numbers]
        _load(db, "job_hosts", gid=gids, owner=owners, host=places, node=places)
    db.merge()
    chosen = random.Random(0).choices(range(jobs), k=_LOOK_UPS_A_SECOND * lab.seconds)
    queries = [f"SELECT * FROM monitor.job_locations WHERE gid = 'slurm:{n}'" for n in chosen]
    for number, sql in zip(chosen[:20], queries, strict=False):
        expect(sql, db.query(sql)["url"].to_pylist(), [_url(hosts[number % _HOSTS])])
    return db.drive(map(str.encode, queries), connections=16, seconds=lab.seconds).per_second


def _url(host: str) -> str:
    return f"https://{host}.example.org:8484"


def _load(db: Node, table: str, **columns: list[str]) -> None:
    db.fetch(f"/bulk/monitor.{table}?format=arrow", arrow_stream(pa.record_batch(columns)))

"""`rgma load` and `/write`, against the `/bulk` call that carries the same rows.

`rgma load` is a process, so its peer is the least Python program that posts the file. Where ours has to
work out types, the peer has Arrow do so. Line protocol is set against the same rows as CSV.
"""

import io
import os
import subprocess
import sys
from collections.abc import Callable
from datetime import timedelta
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.measures.writes import a_tenth
from loadtests.systems.node import Node

_POST = """
import http.client, os, sys
connection = http.client.HTTPConnection(os.environ["RGMA_URL"].removeprefix("http://"), blocksize=1 << 20)
headers = {"Authorization": "Bearer " + os.environ["RGMA_TOKEN"]}
connection.request("POST", "/bulk/load?format=csv", open(sys.argv[1], "rb"), headers)
assert connection.getresponse().status == 200
"""
_INFER = "import sys, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1])"
_RGMA = Path(sys.executable).with_name("rgma")
_REQUESTS = 300


def load_one(lab: Lab, system: type[Node]) -> float:
    return _command(lab, system, _one(lab), lambda: [_RGMA, "load", "load"])


def post_one(lab: Lab, system: type[Node]) -> float:
    return _command(lab, system, _one(lab), lambda: [sys.executable, "-c", _POST])


def load(lab: Lab, system: type[Node]) -> float:
    return _command(lab, system, a_tenth(lab), lambda: [_RGMA, "load", "load"])


def post(lab: Lab, system: type[Node]) -> float:
    return _command(lab, system, a_tenth(lab), lambda: [sys.executable, "-c", _POST])


def load_new(lab: Lab, system: type[Node]) -> float:
    names = (f"new{number}" for number in count())
    return _command(lab, system, a_tenth(lab), lambda: [_RGMA, "load", next(names)], table="new0")


def infer_and_post(lab: Lab, system: type[Node]) -> float:
    return _command(lab, system, a_tenth(lab), lambda: [sys.executable, "-c", _INFER + _POST])


def write_one(lab: Lab, system: type[Node]) -> float:
    return _request(lab, system, _one(lab), "/write", _line_protocol, _REQUESTS)


def bulk_one(lab: Lab, system: type[Node]) -> float:
    return _request(lab, system, _one(lab), "/bulk/load?format=csv", _csv, _REQUESTS)


def write(lab: Lab, system: type[Node]) -> float:
    return _request(lab, system, a_tenth(lab), "/write", _line_protocol, lab.trials)


def bulk(lab: Lab, system: type[Node]) -> float:
    return _request(lab, system, a_tenth(lab), "/bulk/load?format=csv", _csv, lab.trials)


def _command(
    lab: Lab, system: type[Node], rows: pa.Table, command: Callable[[], list[str | Path]], table: str = "load"
) -> float:
    node, file = lab.fresh(system, keyed=False), lab.scratch / "rows.csv"
    file.write_bytes(_csv(rows))
    environment = os.environ | {"RGMA_URL": node.url, "RGMA_TOKEN": node.token}
    seconds = _median(lab.trials, lambda: subprocess.check_output([*command(), file], env=environment))
    expect("Rows stored", node.count(table), len(rows) * (lab.trials + 1 if table == "load" else 1))
    return seconds


def _request(
    lab: Lab, system: type[Node], rows: pa.Table, path: str, encode: Callable[[pa.Table], bytes], times: int
) -> float:
    """Each has later times, since the same points again would be taken for a retry."""
    node, index = lab.fresh(system, keyed=False), rows.schema.get_field_index("ts")
    shifted = (pc.add(rows["ts"], timedelta(days=number)) for number in range(times + 1))
    bodies = iter([encode(rows.set_column(index, "ts", ts)) for ts in shifted])
    seconds = _median(times, lambda: node.fetch(path, next(bodies)))
    expect("Rows stored", node.count("load"), len(rows) * (times + 1))
    return seconds


def _median(trials: int, run: Callable[[], object]) -> float:
    """After one warm-up."""
    times = []
    for _ in range(trials + 1):
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return median(times[1:])


def _one(lab: Lab) -> pa.Table:
    return pa.table(lab.workload.batch(0, 1))


def _csv(rows: pa.Table) -> bytes:
    arrow_csv.write_csv(rows, sink := io.BytesIO(), arrow_csv.WriteOptions(quoting_style="none"))
    return sink.getvalue()


def _line_protocol(rows: pa.Table) -> bytes:
    text = {name: rows[name].cast(pa.string()) for name in rows.column_names}
    time = rows["ts"].cast(pa.timestamp("ns")).cast(pa.int64()).cast(pa.string())
    tags = ["load,host=", text["host"], ",site=", text["site"]]
    fields = [" cpu=", text["cpu"], "i,jobs=", text["jobs"], "i,load1=", text["load1"]]
    return "\n".join(pc.binary_join_element_wise(*tags, *fields, " ", time, "").to_pylist()).encode()

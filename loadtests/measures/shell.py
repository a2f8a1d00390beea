"""`rgma-shell` as a process that writes to a pipe, against `/sql` and the parsing of its JSON."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.measures.writes import a_tenth
from loadtests.payloads import arrow_pieces
from loadtests.systems.node import Node

_ALL = "FROM history(load)"
_ONE = "FROM history(load) LIMIT 1"
_STATEMENTS = 300


def cold_start(lab: Lab, system: type[Node]) -> float:
    node, _ = lab.filled(system, _fill)
    return _seconds(5 * lab.trials, lambda: _shell(node, "-c", _ONE).count(b"(1 row)"), 1)


def one_row(lab: Lab, system: type[Node]) -> float:
    """Each statement of a script, which shares one start among them."""
    node, _ = lab.filled(system, _fill)
    script = f"{_ONE};" * _STATEMENTS
    return (
        _seconds(lab.trials, lambda: _shell(node, "-c", script).count(b"(1 row)"), _STATEMENTS) / _STATEMENTS
    )


def one_row_from_sql(lab: Lab, system: type[Node]) -> float:
    node, _ = lab.filled(system, _fill)
    return _seconds(_STATEMENTS, lambda: _parsed_rows(node, _ONE), 1)


def table(lab: Lab, system: type[Node]) -> float:
    node, rows = lab.filled(system, _fill)
    return _seconds(lab.trials, lambda: _shell(node, "-c", _ALL).count(b"\n") - 3, rows)


def json_from_sql(lab: Lab, system: type[Node]) -> float:
    node, rows = lab.filled(system, _fill)
    return _seconds(lab.trials, lambda: _parsed_rows(node, _ALL), rows)


def csv(lab: Lab, system: type[Node]) -> float:
    node, rows = lab.filled(system, _fill)
    return _seconds(lab.trials, lambda: _shell(node, "--format", "csv", "-c", _ALL).count(b"\n") - 1, rows)


def csv_from_sql(lab: Lab, system: type[Node]) -> float:
    node, rows = lab.filled(system, _fill)
    return _seconds(lab.trials, lambda: node.fetch("/sql?format=csv", _ALL.encode()).count(b"\n") - 1, rows)


def _fill(lab: Lab, node: Node) -> int:
    rows = a_tenth(lab)
    node.bulk(arrow_pieces(rows.to_batches()))
    node.merge()
    return len(rows)


def _seconds(trials: int, read: Callable[[], int], rows: int) -> float:
    """The median, after one warm-up."""
    times = []
    for _ in range(trials + 1):
        start = perf_counter()
        expect("Rows read", read(), rows)
        times.append(perf_counter() - start)
    return median(times[1:])


def _shell(node: Node, *arguments: str) -> bytes:
    environment = os.environ | {"RGMA_URL": node.url, "RGMA_TOKEN": node.token}
    return subprocess.check_output(
        [Path(sys.executable).with_name("rgma-shell"), *arguments], env=environment
    )


def _parsed_rows(node: Node, sql: str) -> int:
    return len(json.loads(node.fetch("/sql", sql.encode()))["rows"])

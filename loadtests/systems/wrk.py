"""wrk, the load generator for HTTP, as pgbench is for PostgreSQL."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import NamedTemporaryFile

from loadtests.checks import expect
from loadtests.processes import find_program, run
from loadtests.systems.base import Throughput

_SCRIPT = Path(__file__).with_suffix(".lua")


def drive(url: str, requests: Iterable[bytes], connections: int, seconds: int) -> Throughput:
    """Send the requests round and round. wrk reads them all before it starts its clock."""
    wrk = find_program("wrk", "Install it, for example with `apt install wrk`.")
    with NamedTemporaryFile() as file:
        file.writelines(request + b"\0" for request in requests)
        file.flush()
        load = ["--threads=1", f"--connections={connections}", f"--duration={seconds}"]
        report = run([wrk, *load, f"--script={_SCRIPT}", url, "--", file.name])
    answered, micros, refused, broken = map(int, report.splitlines()[-1].split())
    expect("Replies with an error status", refused, 0)
    expect("Socket errors and timeouts", broken, 0)
    return Throughput(answered, answered / micros * 1e6)

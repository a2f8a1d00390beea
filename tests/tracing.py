"""Builds programs, runs them under a reader, and gives SQL over what it read."""

import os
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from rgma.trace import library
from rgma.trace.events import SCHEMA
from rgma.trace.reader import Reader

PROGRAMS = Path(__file__).parent / "trace" / "programs"
FIXED_ADDRESSES = ["setarch", "--addr-no-randomize"]  # Older sanitizers fail on newer kernels' random ones.

# The k-th send of a channel meets the k-th receive that was posted for it.
MESSAGES = """
    WITH sends AS (
        SELECT *, row_number() OVER (PARTITION BY rank, peer, communicator, tag ORDER BY sequence) AS k
        FROM events WHERE kind IN ('send', 'multicast')
    ), receives AS (
        SELECT *, row_number() OVER (PARTITION BY rank, peer, communicator, tag ORDER BY sequence) AS k
        FROM events WHERE kind = 'receive'
    )
    SELECT s.rank AS sender, r.rank AS receiver, s.tag, s.communicator, s.bytes AS sent, r.bytes AS received,
           s.time AS sent_at, r.time AS received_at, s.name AS sent_by, r.name AS received_by, r.pid, r.thread
    FROM sends s FULL JOIN receives r
      ON (s.rank, s.peer, s.communicator, s.tag, s.k) = (r.peer, r.rank, r.communicator, r.tag, r.k)
"""

OPEN_CALLS = """
    SELECT rank, arg_max(name, time) AS name, arg_max_null(peer, time) AS peer, arg_max_null(tag, time) AS tag
    FROM events WHERE kind IN ('enter', 'exit')
    GROUP BY rank, pid, thread, depth HAVING arg_max(kind, time) = 'enter' ORDER BY rank, depth
"""


def build(source, output, *flags, compiler="cc"):
    subprocess.run([compiler, "-O1", PROGRAMS / source, *flags, "-o", output], check=True)
    return output


def library_flags():
    return [*library.compiler_flags(), *library.linker_flags(), "-pthread"]


def sanitized_library(folder, *flags):
    """Both of the libraries in one, built with these flags."""
    sources = [path for path in library.folder().glob("*.c") if not path.name.startswith("mpi_")]
    output = f"{folder}/libsanitized.so"
    strict = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-Wno-tsan", "-fno-sanitize-recover=all"]
    subprocess.run(
        ["cc", "-O1", "-g", "-shared", "-fPIC", *strict, *flags, *sources, "-o", output], check=True
    )
    return output


def environment(address, **settings):
    return (
        os.environ | {"RGMA_TRACE_SOCKET": address} | {f"RGMA_TRACE_{k}": str(v) for k, v in settings.items()}
    )


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


class Trace:
    """What a reader has read so far."""

    _database = None

    def __init__(self, reader):
        self.reader, self.batches = reader, []

    def read_all(self):
        for batch in self.reader:
            batch.events.validate(full=True)
            self.batches.append(batch)

    @property
    def events(self):
        return pa.concat_tables([SCHEMA.empty_table(), *(batch.events for batch in self.batches)])

    def sql(self, query):
        Trace._database = Trace._database or duckdb.connect(config={"threads": 1})
        Trace._database.register("events", self.events)
        Trace._database.execute(f"CREATE OR REPLACE TEMP VIEW messages AS {MESSAGES}")
        return Trace._database.execute(query).fetchall()

    def count(self, where):
        return self.sql(f"SELECT coalesce(sum(coalesce(count, 1)), 0) FROM events WHERE {where}")[0][0]


@contextmanager
def tracing(address=None, **options):
    """Reads in a thread. After the block, the trace has all that was written."""
    failures = []

    def read():
        try:
            trace.read_all()
        except Exception as error:
            failures.append(error)

    with Reader(address, **options) as reader:
        trace = Trace(reader)
        thread = threading.Thread(target=read)
        thread.start()
        try:
            yield trace
        finally:
            reader.stop()
            thread.join()
            if failures:
                raise failures[0]


def run(command, env, status=0):
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=100)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def traced(*command, status=0, **settings):
    with tracing() as trace:
        trace.done = run(command, environment(trace.reader.address, **settings), status)
    return trace

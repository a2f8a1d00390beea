"""Unmodified MPI and PVM programs with known messages give exactly those events."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from tracing import FIXED_ADDRESSES, OPEN_CALLS, build, eventually, run, sanitized_library, tracing

from rgma import PermanentError
from rgma.trace import mpi as wrapping
from rgma.trace.launch import traced_environment

RING = [(rank, (rank + 1) % 4) for rank in range(4)]
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_io": "romio321",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "PVM_ALLOW_ROOT": "1",
    # MPI and PVM themselves leak, and synchronise in ways that a sanitizer cannot see.
    "ASAN_OPTIONS": "detect_leaks=0",
    "TSAN_OPTIONS": "ignore_noninstrumented_modules=1:ignore_interceptors_accesses=1:detect_deadlocks=0",
}


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")


def isolated(*command):
    """With a network of its own, and no process that outlives it."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    namespaces = ["unshare", *user, "--net", "--pid", "--mount-proc", "--kill-child"]
    return [*namespaces, "sh", "-c", 'ip link set lo up && "$@"', "sh", *map(str, command)]


@contextmanager
def job(command, **settings):
    with TemporaryDirectory() as folder, tracing(f"{folder}/socket", patience=30) as trace:
        own = os.environ | SETTINGS | {"TMPDIR": folder, "PVM_TMP": folder} | settings
        yield (
            trace,
            traced_environment(trace.reader.address, list(map(str, command)), own, forward=list(SETTINGS)),
        )


def traced_job(*command, **settings):
    with job(command, **settings) as (trace, environment):
        trace.done = run(isolated(*command), environment)
    assert trace.count("kind = 'lost'") == 0
    return trace


@dataclass
class Mpi:
    name: str
    program: Path

    def launcher(self, ranks):
        return [f"mpirun.{self.name}", "-n", ranks]


@pytest.fixture(scope="module", params=["mpich", "openmpi"])
def mpi(request, tmp_path_factory):
    need(f"mpicc.{request.param}", "unshare", "ip")
    program = tmp_path_factory.mktemp("mpi") / "messages"
    return Mpi(
        request.param, build("messages.c", program, "-w", "-pthread", compiler=f"mpicc.{request.param}")
    )


@pytest.fixture(scope="module")
def everything(mpi):
    return traced_job(*mpi.launcher(4), mpi.program, mpi.program.with_name("output"))


def assert_known_messages(trace):
    wanted = Counter()
    for pair in RING:
        wanted.update((*pair, tag, 4 * tag) for tag in (1, 2, 3, 4, 20, 20, 20, 32, 33, 36))
        wanted.update((*pair, tag, 4 * size) for tag in range(10, 18) for size in range(100))
    for tag, pairs in {
        30: [(0, 2), (2, 0), (1, 3), (3, 1)],
        31: [(3, 2), (2, 1), (1, 3)],
        34: [(0, 3), (2, 1), (1, 2), (3, 0)],
        35: [(0, 2), (2, 1), (1, 3), (3, 0)],
        37: [(0, 0), (1, 1), (2, 2), (3, 3)],
        38: [(0, 2), (2, 0), (1, 3), (3, 1)],
    }.items():
        wanted.update((*pair, tag, 4 * tag) for pair in pairs)
    assert Counter(trace.sql("SELECT sender, receiver, tag, sent FROM messages")) == wanted
    assert trace.sql("SELECT * FROM messages WHERE sent <> received OR received_at < sent_at") == []


def test_each_message_is_matched_between_world_ranks(everything):
    assert_known_messages(everything)


def test_each_communicator_has_an_id_of_its_own(everything):
    ids = everything.sql("SELECT DISTINCT communicator FROM messages WHERE tag BETWEEN 30 AND 36")
    assert len(ids) == 8 and (0,) not in ids


def test_each_call_is_one_region_and_mpis_own_calls_are_none(everything):
    assert everything.count("kind = 'enter'") == everything.count("kind = 'exit' AND duration >= 0")
    assert everything.count("kind = 'enter' AND depth > 0") == 0
    assert everything.count("kind = 'enter' AND name IN ('MPI_Init_thread', 'MPI_File_write_at_all')") == 8
    assert everything.sql("SELECT rank FROM events WHERE kind = 'start' ORDER BY 1") == [
        (0,),
        (1,),
        (2,),
        (3,),
    ]


def test_collectives_have_their_root_and_each_ranks_share(everything):
    assert everything.sql(
        "SELECT name, any_value(peer), list(bytes ORDER BY rank) FROM events WHERE kind = 'collective' "
        "GROUP BY name ORDER BY name"
    ) == [
        ("MPI_Allreduce", None, [12] * 4),
        ("MPI_Alltoall", None, [32] * 4),
        ("MPI_Barrier", None, [0] * 4),
        ("MPI_Bcast", 2, [0, 0, 20, 0]),
        ("MPI_Gather", 1, [8] * 4),
        ("MPI_Iallgatherv", None, [4, 8, 12, 16]),
        ("MPI_Scatterv", 0, [40, 0, 0, 0]),
    ]


def test_threads_may_call_mpi_at_once(mpi):
    trace = traced_job(*mpi.launcher(2), mpi.program, "threads")
    assert trace.sql("SELECT count(*), count_if(sent = received), count(DISTINCT thread) FROM messages") == [
        (80, 80, 2)
    ]


def test_a_deadlock_shows_each_ranks_open_call(mpi):
    command = [*mpi.launcher(2), mpi.program, "deadlock"]
    with job(command) as (trace, environment), subprocess.Popen(isolated(*command), env=environment) as hung:
        try:
            eventually(lambda: trace.sql(OPEN_CALLS) == [(0, "MPI_Recv", 1, 7), (1, "MPI_Recv", 0, 7)])
        finally:
            hung.kill()


def test_a_late_sender_can_be_found_in_sql(mpi):
    trace = traced_job(*mpi.launcher(2), mpi.program, "late")
    assert trace.sql(
        "SELECT sender, receiver, m.tag FROM messages m "
        "ASOF JOIN (FROM events WHERE kind = 'enter') e ON (e.pid, e.thread) = (m.pid, m.thread) "
        "AND e.time <= m.received_at WHERE epoch_ns(sent_at) - epoch_ns(e.time) > 7e8"
    ) == [(1, 0, 2)]


@pytest.mark.parametrize("binding", [77, 90, 2008])
def test_fortran_is_traced_once(mpi, binding, tmp_path):
    need(f"mpif90.{mpi.name}", "gfortran")
    program = build(
        "messages.F90", tmp_path / "f", f"-DBINDING={binding}", "-w", compiler=f"mpif90.{mpi.name}"
    )
    trace = traced_job(*mpi.launcher(2), program)
    assert sorted(trace.sql("SELECT sender, receiver, tag, sent, received FROM messages")) == [
        *[(0, 1, 1, 40, 40)] * 5,
        (0, 1, 2, 8, 8),
    ]
    once = ["Init", "Comm_split", "Wait", "Allreduce", "Barrier", "Finalize"]
    assert dict(trace.sql("SELECT name[5:], count(*) FROM events WHERE kind = 'enter' GROUP BY 1")) == {
        **dict.fromkeys(once, 2),
        "Send": 5,
        "Recv": 5,
        "Isend": 1,
        "Irecv": 1,
    }


def test_mpi_in_a_plug_in_is_traced(mpi, tmp_path):
    flags = ["-w", "-shared", "-fPIC"]
    plug_in = build("messages.c", tmp_path / "plug_in.so", *flags, compiler=f"mpicc.{mpi.name}")
    script = f"from ctypes import *; CDLL({str(plug_in)!r}).main(2, (c_char_p * 3)(b'x', b'late'))"
    trace = traced_job(*mpi.launcher(2), sys.executable, "-c", script)
    assert trace.sql("SELECT count(*), count_if(sent = received) FROM messages") == [(6, 6)]


def test_wrappers_of_another_mpi_are_not_used(mpi):
    other = "mpicc.openmpi" if mpi.name == "mpich" else "mpicc.mpich"
    need(other)
    trace = traced_job(*mpi.launcher(1), mpi.program, "late", MPICC=other)
    assert trace.done.stderr.count("MPI calls are not traced") == 1 and not trace.batches


def test_ranks_on_other_hosts_are_traced(mpi, tmp_path):
    """The other hosts are this one, reached by a stand-in for ssh that passes on no environment."""
    ssh = tmp_path / "remote"
    ssh.write_text(
        '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nshift\n'
        'exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$(mktemp -d)" sh -c "$*"\n'
    )
    ssh.chmod(0o755)
    options = {
        "mpich": ["-launcher", "ssh", "-launcher-exec", ssh, "-localhost", "127.0.0.1", "-hosts", "one,two"],
        "openmpi": [
            "--mca",
            "plm_rsh_agent",
            ssh,
            "--mca",
            "btl",
            "self,tcp",
            "-x",
            "HOME",
            "--host",
            "one,two",
        ],
    }
    trace = traced_job(*mpi.launcher(2), *options[mpi.name], mpi.program, "late")
    assert trace.sql("SELECT count(*), count_if(sent = received) FROM messages") == [(6, 6)]


def sanitized_job(mpi, folder, sanitizers, ranks, scene):
    flags = f"-fsanitize={sanitizers}"
    compiler = folder / "mpicc"
    compiler.write_text(f'#!/bin/sh\nexec mpicc.{mpi.name} {flags} -fno-sanitize-recover=all "$@"\n')
    compiler.chmod(0o755)
    program = build("messages.c", folder / "messages", "-w", compiler=compiler)
    preloaded = f"LD_PRELOAD={sanitized_library(folder, flags)}"
    command = [*mpi.launcher(ranks), *FIXED_ADDRESSES, "env", preloaded, program, scene]
    return traced_job(*command, MPICC=str(compiler))


def test_the_wrappers_are_clean_under_sanitizers(mpi, tmp_path):
    assert_known_messages(sanitized_job(mpi, tmp_path, "address,undefined", 4, tmp_path / "output"))


@pytest.mark.parametrize("mpi", ["openmpi"], indirect=True)
def test_the_wrappers_have_no_races(mpi, tmp_path):
    assert sanitized_job(mpi, tmp_path, "thread", 2, "threads").count("kind = 'receive'") == 80


def test_wrappers_are_compiled_once_even_in_a_race_and_kept_private(tmp_path, monkeypatch):
    need("mpicc.mpich")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def compiled(_=None):
        [path] = wrapping.wrappers([], os.environ | {"MPICC": "mpicc.mpich"})
        return path, path.stat().st_ino

    with ThreadPoolExecutor() as pool:
        assert set(pool.map(compiled, range(2))) == {compiled()}
    assert len(list(wrapping.cache_folder().iterdir())) == 1
    wrapping.cache_folder().chmod(0o777)
    with pytest.raises(PermanentError, match="Other users can change"):
        compiled()


@pytest.mark.parametrize("sanitizers", ["", "-fsanitize=address,undefined"])
def test_pvm_tasks_are_traced_as_they_are_spawned(tmp_path, sanitizers):
    need("pvmd", "pvmgs", "unshare", "ip")
    program = build("tasks.c", tmp_path / "tasks", *sanitizers.split(), "-lgpvm3", "-lpvm3")
    preloaded = f"LD_PRELOAD={sanitized_library(tmp_path, sanitizers)}" if sanitizers else ""
    (tmp_path / "hosts").write_text(f"localhost ep={Path(shutil.which('pvmgs')).parent}\n")
    daemon = f"env -u LD_PRELOAD -u RGMA_TRACE_SOCKET pvmd -nlocalhost {tmp_path}/hosts >/dev/null &"
    ready = 'until [ -s "$PVM_TMP"/pvmd.$(id -u) ]; do sleep 0.05; done'
    script = f"{daemon} {ready}; {preloaded} {program} {program}"
    trace = traced_job("sh", "-c", script)
    [(master,)] = trace.sql("SELECT rank FROM events WHERE kind = 'enter' AND name = 'pvm_spawn'")
    assert trace.sql(
        f"SELECT sent_by, received_by, sender = {master}, tag, sent, received, count(*), "
        "count(DISTINCT receiver) FROM messages GROUP BY ALL ORDER BY tag"
    ) == [
        ("pvm_send", "pvm_recv", True, 1, 12, 12, 10, 2),
        ("pvm_mcast", "pvm_trecv", True, 2, 12, 12, 2, 2),
        ("pvm_bcast", "pvm_nrecv", True, 3, 12, 12, 2, 2),
        ("pvm_psend", "pvm_precv", False, 4, 20, 20, 2, 1),
    ]
    assert trace.count("kind = 'collective' AND name = 'pvm_reduce' AND bytes = 8") == 3
    assert trace.count("kind = 'enter' AND depth > 0") == 0

"""Unmodified MPI and PVM programs on two hosts, the second of which has all its clocks wrong."""

import shutil
from pathlib import Path

import lab
import pytest
from harness import JOIN_TOKEN, RGMA, NodeProcess, worker_token
from lab import LAB, eventually, script, sh
from observing import Subscriber
from tracing import MESSAGES, PROGRAMS

AHEAD = 3 * 10**9
WORK = LAB / "work"
HOST_DIR, REMOTE = WORK / "traced-host", WORK / "remote"
SETTINGS = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PVM_ALLOW_ROOT=1 UCX_TLS=tcp,self"
LAUNCHERS = {
    "mpich": f"-launcher ssh -launcher-exec {REMOTE} -iface eth0 -hosts n1,n2",
    "openmpi": f"--mca plm_rsh_agent {REMOTE} --mca btl self,tcp --mca mpi_yield_when_idle 1 --host n1,n2",
}


@pytest.fixture(scope="module")
def first(site):
    """The node of n1. That of n2, its worker, is where `remote` leads, which passes on no environment."""
    sh(f"mkdir -p {HOST_DIR} {HOST_DIR}-2 etc-2 pvm-2; cp /etc/hosts etc-2")
    lab.compile_program("fast_clock", "-shared", "-fPIC")
    sh(f"echo {WORK}/fast_clock >etc-2/ld.so.preload")
    inside = script(
        "inside",
        f"mount --bind {HOST_DIR}-2 {HOST_DIR}; mount -t overlay -o lowerdir={WORK}/etc-2:/etc none /etc\n"
        'exec "$@"',
    )
    second_host = script(
        "second",
        f"exec nsenter --net={LAB}/n2.net --uts={LAB}/n2.uts "
        f'unshare --mount --time --monotonic=5000 --boottime=7000 --fork {inside} "$@"',
    )
    script(
        "remote",
        'while [ "$1" != n2 ]; do shift; done; shift; [ "$1" = -n ] && shift\n'
        f'exec {second_host} env -i PATH="$PATH" HOME="$HOME" PVM_TMP={WORK}/pvm-2 {SETTINGS} sh -c "$*"',
    )

    def start(name, url, token, prefix, *arguments):
        node = NodeProcess(
            LAB / f"traced-{name}",
            "--allow-plain-http",
            *arguments,
            command=(*lab.on("n1"), *prefix, RGMA),
            environment={
                "RGMA_JOIN_TOKEN": token,
                "RGMA_HOST_DIR": str(HOST_DIR),
                "XDG_STATE_HOME": str(LAB / f"state-{name}"),
            },
        )
        node.url = url
        return node.start()

    first = start("n1", "http://10.77.0.1:8485", JOIN_TOKEN, [])
    second = start("n2", "http://127.0.0.1:8485", worker_token(first), [second_host], "--join", first.url)
    yield first
    for node in (first, second):  # They end with the namespaces.
        assert "Traceback" not in node.log.read_text(), node.log.read_text()


def traced(gid, command):
    own = f"RGMA_HOST_DIR={HOST_DIR} RGMA_URL=unix:{HOST_DIR}/node.sock"
    return sh(f"{SETTINGS} {own} rgma run --gid {gid} --trace -- {command}")


def messages(node, gid, columns):
    events = "SELECT * FROM monitor.trace_events WHERE gid = ?"
    return node.rows(f"WITH events AS ({events}) SELECT {columns} FROM ({MESSAGES})", [gid])


def assert_one_time_line(node, gid):
    clocks = "SELECT host, clock_offset, clock_error FROM monitor.trace_hosts WHERE gid = ? ORDER BY host"
    own, (host, offset, error) = eventually(lambda: (rows := node.rows(clocks, [gid]))[1:] and rows)
    assert (own, host) == (["n1", 0, 0], "n2")
    assert abs(offset + AHEAD) <= error < 10**8
    [[quickest]] = messages(node, gid, "min(epoch_ns(received_at) - epoch_ns(sent_at))")
    assert quickest >= -error
    hosts = "SELECT DISTINCT host, owner FROM monitor.{} WHERE gid = ? ORDER BY host"
    for table in ("trace_events", "job_locations"):
        assert node.rows(hosts.format(table), [gid]) == [["n1", "unix:root"], ["n2", "unix:root"]]


@pytest.mark.parametrize("mpi", LAUNCHERS)
def test_mpi_ranks_share_a_gid_and_a_time_line(first, mpi):
    sh(f"mpicc.{mpi} -w -pthread -o {mpi} {PROGRAMS}/messages.c")
    sends = "SELECT host FROM monitor.trace_events WHERE gid = ? AND kind = 'send'"
    gid = f"https://lb.example:9000/{mpi}=="
    with Subscriber(first, sends, [gid]) as subscriber:
        traced(gid, f"mpirun.{mpi} -n 2 {LAUNCHERS[mpi]} {WORK}/{mpi} late")
        assert messages(first, gid, "count(*), count_if(sent = received)") == [[6, 6]]
        assert sorted(subscriber.values(6)) == ["n1"] * 3 + ["n2"] * 3
    assert_one_time_line(first, gid)


def test_pvm_tasks_share_a_gid_and_a_time_line(first):
    sh(f"cc -o traced-tasks {PROGRAMS}/tasks.c -lgpvm3 -lpvm3")
    options = f"ep={Path(shutil.which('pvmgs')).parent} dx={shutil.which('pvmd')}"
    (WORK / "pvm-hosts").write_text(f"n1 {options}\nn2 {options}\n")
    job = script(
        "pvm-job",
        f"PVM_RSH={REMOTE} pvmd -nn1 {WORK}/pvm-hosts >/dev/null &\n"
        'until [ -s "$PVM_TMP"/pvmd.0 ]; do sleep 0.05; done\n'
        "for try in $(seq 200); do echo conf | LD_PRELOAD= pvm | grep -q n2 && break; sleep 0.1; done\n"
        f"{WORK}/traced-tasks {WORK}/traced-tasks",
    )
    traced("pvm", job)
    assert messages(first, "pvm", "count(*), count_if(sent = received)") == [[16, 16]]
    assert_one_time_line(first, "pvm")

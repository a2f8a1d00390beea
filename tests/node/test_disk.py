"""A full disk, damaged files, and expiry."""

import subprocess
from itertools import count
from pathlib import Path

import pytest
from harness import RGMA, NodeProcess
from observing import Subscriber, eventually, files, listed_files, numbered, refusal


@pytest.fixture
def cramped_node(tmp_path):
    """A node on a 24 MB file system, which exists only in a mount namespace of its own."""
    disk = tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && read -r line'
    try:
        holder = subprocess.Popen(
            ["unshare", "-Urm", "sh", "-c", script, disk], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
    except FileNotFoundError:
        pytest.skip("A small file system needs unshare.")
    with holder:
        enter = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        if not holder.stdout.readline() or subprocess.run([*enter, "true"]).returncode:
            pytest.skip("This system lets no user mount a tmpfs in a namespace.")
        node = NodeProcess(disk / "data", command=(*enter, RGMA))
        node.data, node.log = Path(f"/proc/{holder.pid}/root{node.data}"), tmp_path / "node.log"
        with node:
            yield node


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        for _ in range(1000):
            file.write(bytes(1 << 16))


@pytest.mark.parametrize("end", [NodeProcess.kill, NodeProcess.stop])
def test_a_full_disk_refuses_writes_and_loses_none(cramped_node, end):
    node, ballast = cramped_node, cramped_node.data.parent / "ballast"
    node.sql("CREATE TABLE t (k TEXT PRIMARY KEY, n BIGINT)")
    node.load("t", numbered(0, 100_000))

    def insert(n):
        return node.post(f"INSERT INTO t VALUES ('h{n % 100}', {n})", headers={"Rgma-Sequence": f"w:{n}"})

    def check(total):
        assert node.rows("SELECT count(*), count(DISTINCT n), max(n) FROM history(t)") == [
            [total, total, total - 1]
        ]
        assert node.rows("SELECT n FROM t ORDER BY n") == [[n] for n in range(total - 100, total)]

    assert insert(100_000).status == 200
    fill(ballast)
    total = next(n for n in count(100_001) if insert(n).status != 200)
    for reply in (
        insert(total),
        node.bulk("t", numbered(0, 10)),
        node.bulk("t", numbered(0, 200_000)),
        node.request("POST", "/bulk/t?format=csv", iter([b"k,n\n", b"a,1\n"])),
        node.post("DELETE FROM history(t) WHERE n = 5"),
        node.post("CREATE TABLE u (n INTEGER)"),
        node.post("CHECKPOINT"),
    ):
        assert refusal(reply) == (507, "disk_full")
        assert reply.error["retry"] and reply.headers["Retry-After"]
    check(total)
    ballast.unlink()
    assert insert(total).status == 200
    fill(ballast)
    end(node)
    ballast.unlink()
    node.start()
    check(total + 1)
    node.sql("CREATE TABLE u (n INTEGER)")
    node.sql("CHECKPOINT")
    check(total + 1)


def test_a_damaged_or_missing_segment_is_named(own_node):
    node, segments = own_node, {}
    for table in ("flipped", "missing", "sound"):
        node.sql(f"CREATE TABLE {table} (k TEXT, n BIGINT)")
        node.load(table, numbered(0, 5000))
        node.sql("CHECKPOINT")
        [segments[table]] = set(files(node)) - set(segments.values())
    node.stop()
    backups = {path: path.read_bytes() for path in segments.values()}
    damaged = bytearray(backups[segments["flipped"]])
    damaged[len(damaged) // 3] ^= 4
    segments["flipped"].write_bytes(damaged)
    segments["missing"].unlink()
    node.start()
    for table in ("flipped", "missing"):
        node.sql(f"INSERT INTO {table} VALUES ('new', 0)")
        for sql in ("SELECT * FROM {}", "SELECT sum(n) FROM {}", "DELETE FROM {} WHERE n = 1"):
            reply = node.post(sql.format(table))
            assert refusal(reply) == (500, "corrupt") and segments[table].name in reply.error["message"]
        with Subscriber(node, f"SELECT n FROM history({table})") as feed:
            rows, error = feed.until_error()
        assert rows == [] and segments[table].name in error["message"]
    assert node.value("SELECT count(n) FROM sound") == 5000
    for table in ("flipped", "missing"):
        segments[table].write_bytes(backups[segments[table]])
        assert node.value(f"SELECT count(n) FROM {table}") == 5001


def test_a_damaged_latest_view_is_named(own_node):
    own_node.sql("CREATE TABLE t (k TEXT PRIMARY KEY, n BIGINT)")
    own_node.load("t", numbered(0, 500))
    own_node.sql("CHECKPOINT")
    own_node.stop()
    [view] = files(own_node, "latest-*")
    view.write_bytes(view.read_bytes()[:-1])
    own_node.start()
    for sql in ("SELECT * FROM t", "SELECT n FROM t WHERE k = 'h1'", "SELECT sum(n) FROM t"):
        assert view.name in own_node.post(sql).error["message"]


def test_a_segment_that_vanishes_under_a_running_node_is_named(node, create):
    t = create("(k TEXT, n BIGINT)")
    node.load(t, numbered(0, 5000))
    node.sql("CHECKPOINT")
    assert node.value(f"SELECT max(n) FROM {t}") == 4999
    with Subscriber(node, f"SELECT n FROM {t}") as feed:
        [segment] = (node.data / "segments" / feed.log).iterdir()
    segment.unlink()
    reply = node.post(f"SELECT sum(n) FROM {t}")
    assert refusal(reply) == (500, "corrupt") and segment.name in reply.error["message"]


def test_expiry_deletes_files_and_the_latest_view_survives(own_node):
    node = own_node
    node.sql("CREATE TABLE t (k TEXT PRIMARY KEY, n BIGINT) WITH (history = '1 second')")
    node.sql("CREATE TABLE brief (k TEXT PRIMARY KEY, n BIGINT) WITH (latest = '1 second')")
    node.sql("INSERT INTO brief VALUES ('a', 1)")
    node.load("t", numbered(0, 200_000))
    [fresh] = files(node, "fresh-*")
    node.sql("INSERT INTO t VALUES ('h0', -1)")
    node.sql("DELETE FROM t WHERE k = 'h1'")
    eventually(lambda: not fresh.exists() and not node.value("SELECT count(*) FROM history(t)"))
    for _ in range(2):
        assert node.rows("SELECT n FROM t ORDER BY n") == [[n] for n in (-1, *range(199_902, 200_000))]
        assert node.rows("SELECT * FROM history(t)") == node.rows("SELECT * FROM brief") == []
        assert node.rows("SELECT * FROM history(brief)") == [["a", 1]]
        node.kill()
        node.start()
    assert files(node) == files(node, "latest-*") == listed_files(node)
    node.sql("DROP TABLE t")
    eventually(lambda: not files(node))

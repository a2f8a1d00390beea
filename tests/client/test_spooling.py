import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice

import pyarrow as pa
import pytest

import rgma
from rgma.client import local
from rgma.client.batch import Batch
from rgma.client.locator import Destination
from rgma.client.orphans import spool_folders
from rgma.client.spool import Manifest, Spool
from rgma.model.formats import Format


def leave_spool(at, table, *parts):
    with rgma.connect(at.url, at.token) as db, db.producer(table) as producer:
        for rows in parts:
            producer.insert_many(rows)
            assert producer.flush() is False


def counts(db, table):
    return db.query(f"SELECT count(*), count(DISTINCT n) FROM {table}").fetchall()[0]


def test_a_spooled_frame_loses_only_the_row_with_a_far_year(db, create, relay):
    table = create("(n INTEGER, day DATE)")
    relay.go_away()
    with rgma.connect(relay.url, relay.token) as away, away.producer(table) as producer:
        producer.insert_many(pa.table({"n": [1, 2], "day": pa.array([0, 10**7], pa.date32())}))
        relay.come_back()
        with pytest.raises(rgma.PermanentError, match=r"refused 1 row.*column day"):
            producer.flush()
    assert db.query(f"SELECT n FROM {table}").fetchall() == [(1,)]


def test_a_producer_may_begin_before_its_node_and_table(own_node, eventually):
    own_node.stop()
    with rgma.connect() as db, db.producer("t") as producer:
        producer.insert({"n": 0})
        producer.insert({"n": 1, "ts": datetime(2020, 1, 1)})
        producer.insert_many(pa.table({"n": [2]}))
        inserted = datetime.now(UTC).replace(tzinfo=None)
        eventually(lambda: any(local.spools_dir().glob("*.spool/*.batch")))
        own_node.start()
        db.execute("CREATE TABLE t (n INTEGER, ts TIMESTAMP) WITH (time = ts)")
        rows = list(islice(db.subscribe("SELECT n, ts FROM history(t)"), 3))
    assert [n for n, _ in rows] == [0, 1, 2]
    assert datetime(2020, 1, 1) == rows[1][1] < rows[0][1] <= rows[2][1] <= inserted
    assert not spool_folders()


def test_a_spool_is_private_and_the_next_client_sends_it_in_order(create, relay):
    table = create("(n INTEGER)")
    relay.go_away()
    leave_spool(relay, table, *([{"n": n}] for n in range(20)), pa.table({"n": [20]}), [{"n": 21}])
    (folder,) = spool_folders()
    assert folder.stat().st_mode & 0o777 == 0o700
    assert len(list(folder.glob("*.batch"))) == 4  # Small batches are joined, but never to the first.
    for path in folder.iterdir():
        assert path.stat().st_mode & 0o777 == 0o600
        assert relay.token.encode() not in path.read_bytes()
    relay.come_back()
    with rgma.connect(relay.url, relay.token) as db:
        assert list(islice(db.subscribe(f"SELECT n FROM history({table})"), 22)) == [(n,) for n in range(22)]


def test_a_spool_goes_only_to_its_node_as_its_caller(db, node, create, relay, run, monkeypatch):
    table = create("(n INTEGER)")
    relay.go_away()
    leave_spool(relay, table, [{"n": 1}, {"n": "bad"}])
    assert "Cannot reach" in run("rgma", "flush", at=node).err
    relay.come_back()
    rgma.connect(node.url, node.token).close()
    monkeypatch.setenv("RGMA_TOKEN", "another")
    done = run("rgma", "flush")
    assert (done.returncode, counts(db, table)) == (1, (0, 0))
    assert "the token that the producer used" in done.err
    done = run("rgma", "flush", at=relay)
    assert (done.returncode, done.out, counts(db, table)) == (1, f"Sent 1 row to {table}.\n", (1, 1))
    assert "refused 1 row" in done.err
    assert run("rgma", "flush").out == "No spool is waiting.\n"


def test_a_batch_whose_reply_was_lost_is_stored_once_by_racing_senders(db, create, relay, run):
    table = create("(n INTEGER)")
    relay.writes_to_leave_unanswered, relay.away_after_loss = 1, True
    leave_spool(relay, table, [{"n": 0}], [{"n": 1}], [{"n": 2}])
    assert counts(db, table) == (1, 1)
    relay.come_back()
    with ThreadPoolExecutor(3) as pool:
        assert [done.returncode for done in pool.map(lambda _: run("rgma", "flush", at=relay), range(3))] == [
            0
        ] * 3
    assert counts(db, table) == (3, 3)


def test_senders_may_be_killed_at_any_moment(db, create, relay, run):
    table = create("(n INTEGER)")
    relay.go_away()
    leave_spool(relay, table, *(pa.table({"n": [n]}) for n in range(60)))
    relay.come_back()
    subscription, chance = db.subscribe(f"SELECT n FROM {table}"), random.Random(1)
    environment = os.environ | {"RGMA_URL": relay.url, "RGMA_TOKEN": relay.token}
    for _ in range(4):
        if (stored := counts(db, table)[0]) == 60:
            break
        with subprocess.Popen([sys.executable, "-m", "rgma.cli", "flush"], env=environment) as sender:
            target = min(59, stored + chance.randrange(8))
            next(n for (n,) in subscription if n >= target)
            sender.send_signal(signal.SIGKILL)
    assert run("rgma", "flush", at=relay).returncode == 0
    assert counts(db, table) == (60, 60)


def test_a_live_producers_spool_is_left_alone(db, create, relay, run):
    table = create("(n INTEGER)")
    relay.go_away()
    with rgma.connect(relay.url, relay.token) as away, away.producer(table) as producer:
        producer.insert({"n": 1})
        assert producer.flush() is False
        assert run("rgma", "flush", at=relay).out == "No spool is waiting.\n"
        relay.come_back()
    assert counts(db, table) == (1, 1)


def test_a_full_spool_refuses_new_rows_and_loses_none(db, create, relay):
    table, accepted = create("(n INTEGER, filler TEXT)"), 0
    with rgma.connect(relay.url, relay.token) as away, away.producer(table, spool_limit=5 << 20) as producer:
        relay.go_away()
        with pytest.raises(rgma.TemporaryError, match="at its limit"):
            for n in range(1000):
                producer.insert({"n": n, "filler": "x" * 100_000})
                accepted += 1
        assert accepted < 500
        with pytest.raises(rgma.TemporaryError, match="at its limit"):
            producer.flush()
        relay.come_back()
    assert counts(db, table) == (accepted, accepted)


@pytest.mark.parametrize("change", ["join", "split"])
def test_a_crash_while_batches_are_rearranged_leaves_each_row_once(change):
    def batch(number, *lines):
        return Batch(number, len(lines), Format.JSONL, b"".join(lines), True)

    spool = Spool.create(Manifest("w", "t", None, Destination(None, None, None)))
    spool.append(batch(1, b"a\n", b"b\n"))
    spool.append(batch(3, b"c\n"))
    before = {path: path.read_bytes() for path in spool.folder.glob("*.batch")}
    if change == "join":
        spool.append(batch(4, b"d\n"))
    else:
        spool.replace_first([batch(1, b"a\n"), batch(2, b"b\n")])
    for path, data in before.items():  # As if the old files had not yet been removed.
        path.write_bytes(data)
    spool.close()
    recovered, bodies = Spool.adopt(spool.folder), []
    while recovered:
        bodies.append(recovered.first().body)
        recovered.replace_first([])
    recovered.close()
    assert bodies == [b"a\nb\n", b"c\nd\n" if change == "join" else b"c\n"]
    assert not spool_folders()

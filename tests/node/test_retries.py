"""Rgma-Sequence."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ARROW, arrow_bytes
from observing import eventually, numbered, refusal, send_raw


def sent(node, sql, sequence):
    return node.post(sql, headers={"Rgma-Sequence": sequence})


def stored(node, table):
    return node.value(f"SELECT count(*) FROM history({table})")


def test_a_repeat_stores_nothing_and_other_reuse_is_refused(node, create):
    t = create()
    insert = f"INSERT INTO {t} VALUES ('a', 1), ('b', 2)"
    assert [sent(node, insert, f"{t}:5").json() for _ in range(3)] == [{"inserted": 2}] * 3
    assert refusal(sent(node, insert, f"{t}:4")) == (409, "sequence_conflict")
    assert refusal(sent(node, insert.replace("'a'", "'c'"), f"{t}:5")) == (409, "sequence_conflict")
    assert stored(node, t) == 2
    assert sent(node, insert, f"{t}:9").status == sent(node, insert, f"{t}.other:5").status == 200
    assert stored(node, t) == 6


def test_a_refused_write_keeps_its_number(node, create):
    t = create()
    assert refusal(sent(node, f"INSERT INTO {t} VALUES ('a', 1.6)", f"{t}:1")) == (400, "invalid_value")
    assert sent(node, f"INSERT INTO {t} VALUES ('a', 2)", f"{t}:1").json() == {"inserted": 1}


@pytest.mark.parametrize(
    "sequence", ["w", "w:", ":1", "w:-1", "w:1.5", "a b:1", "w" * 129 + ":1", "w:" + "9" * 30]
)
def test_a_malformed_sequence_is_refused(node, create, sequence):
    t = create()
    assert refusal(sent(node, f"INSERT INTO {t} VALUES ('a', 1)", sequence)) == (400, "invalid_request")
    assert stored(node, t) == 0


@pytest.mark.parametrize("size", [1, 200_000])
def test_repeats_at_the_same_time_store_once(node, create, size):
    t, rows = create(), numbered(0, size)
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda _: node.bulk(t, rows, {"Rgma-Sequence": f"{t}:1"}).json(), range(6))
    assert list(replies) == [{"inserted": size}] * 6
    assert stored(node, t) == size


def test_a_bulk_repeat_must_have_the_same_rows_and_table(node, create):
    t, other = create(), create()
    header = {"Rgma-Sequence": f"{t}:1"}
    assert node.bulk(t, numbered(0, 10), header).status == 200
    assert refusal(node.bulk(t, numbered(1, 11), header)) == (409, "sequence_conflict")
    assert refusal(node.bulk(other, numbered(0, 10), header)) == (409, "sequence_conflict")
    assert (stored(node, t), stored(node, other)) == (10, 0)


@pytest.mark.parametrize("waits", [True, False], ids=["after the commit", "at once"])
def test_a_write_whose_reply_is_lost_is_stored_once(node, create, waits):
    t, rows = create(), numbered(0, 100_000)
    header = {"Rgma-Sequence": f"{t}:1"}
    with send_raw(node, f"/bulk/{t}", arrow_bytes(rows), {"Content-Type": ARROW, **header}):
        eventually(lambda: not waits or stored(node, t))
    assert node.bulk(t, rows, header).json() == {"inserted": 100_000}
    assert stored(node, t) == 100_000


@pytest.mark.parametrize(("target", "deleted"), [("{}", 1), ("history({})", 2), ("{} AS t", 1)])
def test_a_repeated_delete_spares_newer_rows(node, create, target, deleted):
    t = create()
    node.sql(f"INSERT INTO {t} VALUES ('a', 1), ('a', 2)")
    delete = f"DELETE FROM {target.format(t)} WHERE k = 'a'"
    assert sent(node, delete, f"{t}:1").json() == {"deleted": deleted}
    node.sql(f"INSERT INTO {t} VALUES ('a', 3)")
    assert sent(node, delete, f"{t}:1").json() == {"deleted": deleted}
    assert node.rows(f"SELECT * FROM {t}") == [["a", 3]]


@pytest.mark.parametrize("target", ["{}", "history({})"])
def test_a_delete_of_nothing_is_remembered_too(node, create, target):
    t = create()
    delete = f"DELETE FROM {target.format(t)} WHERE k = 'a'"
    assert sent(node, delete, f"{t}:1").json() == {"deleted": 0}
    node.sql(f"INSERT INTO {t} VALUES ('a', 3)")
    assert sent(node, delete, f"{t}:1").json() == {"deleted": 0}


def test_repeats_are_known_after_a_restart_and_a_drop(own_node):
    node = own_node
    node.sql("CREATE TABLE t (k TEXT, n BIGINT)")
    writes = [
        lambda: sent(node, "INSERT INTO t VALUES ('a', 1)", "values:2"),
        lambda: node.bulk("t", numbered(0, 100_000), {"Rgma-Sequence": "bulk:2"}),
        lambda: sent(node, "INSERT INTO t SELECT * FROM t WHERE n < 5", "select:2"),
        lambda: sent(node, "DELETE FROM t WHERE n = 7", "delete:2"),
    ]
    first = [write().json() for write in writes]
    assert first == [{"inserted": 1}, {"inserted": 100_000}, {"inserted": 6}, {"deleted": 1}]
    node.kill()
    node.start()
    assert [write().json() for write in writes] == first
    assert stored(node, "t") == 100_006
    assert refusal(sent(node, "INSERT INTO t VALUES ('a', 1)", "values:1")) == (409, "sequence_conflict")
    node.sql("DROP TABLE t")
    assert [write().json() for write in writes] == first

"""How long rows and resources last, at one node and at two."""

import pyarrow.parquet as pq
from harness import Federation, NodeProcess
from old_client import SECONDARY, OldClient, eventually


def rows_on_disk(node):
    node.sql("CHECKPOINT")
    return sum(pq.read_metadata(file).num_rows for file in node.data.glob("segments/*/merged-*"))


def test_each_store_has_its_own_latest_rows(old, node):
    table = old.table()
    first, second, neither = old.producer(table), old.producer(table), old.producer(table, isLatest="false")
    first.insert(table, "(1, 'first')")
    second.insert(table, "(1, 'second')")
    neither.insert(table, "(1, 'neither')", "(2, 'neither')")
    node.sql(f"CHECKPOINT {table}")
    assert node.rows(f"SELECT note FROM {table}") == [["second"]]
    assert old.rows(f"SELECT note FROM default.{table}", producerConnections=first.connection) == [["first"]]
    assert old.rows(f"SELECT note FROM history({table})", producerConnections=first.connection) == [["first"]]
    second.insert(table, "(1, 'brief')", lrpSec=1)
    eventually(lambda: node.rows(f"SELECT note FROM {table}") == [["first"]])


def test_a_secondary_keeps_what_its_primaries_do_not(old):
    table = old.table()
    primary = old.producer(table, isHistory="false", isLatest="false")
    primary.insert(table, "(1, 'before')")
    secondary = old.producer(table, SECONDARY, isHistory="false", logicalName="kept")
    primary.insert(table, "(2, 'a')", "(2, 'b')")
    assert old.rows(f"SELECT note FROM default.{table}") == [["b"]]
    assert "No producer" in old.query(f"SELECT note FROM default.{table}", "history").message
    secondary.call("close")
    primary.insert(table, "(3, 'between')")
    primary.call("destroy")
    assert old.rows(f"SELECT note FROM default.{table}") == []
    old.producer(table, SECONDARY, logicalName="kept")
    assert old.rows(f"SELECT note FROM default.{table}", "history") == [["a"], ["b"], ["between"]]


def test_a_restart_loses_resources_but_no_rows(tmp_path):
    with NodeProcess(tmp_path / "data", config="[limits]\nlatest_memory_mb = 0.001") as node:
        old = OldClient(node)
        table = old.table()
        named, unnamed = old.producer(table, logicalName="book"), old.producer(table)
        for producer, note in ((unnamed, "unnamed"), (named, "named")):
            producer.insert(table, *(f"({n}, '{note}')" for n in range(200)))
            assert node.rows(f"SELECT DISTINCT note FROM {table}") == [[note]]
        node.sql("CHECKPOINT")
        named.call("destroy")
        node.kill()
        node.start()
        assert unnamed.call("getLatestRetentionPeriod", tableName=f"default.{table}").tag == "u"
        assert node.rows(f"SELECT note FROM {table} WHERE id = 7") == [["unnamed"]]
        assert old.call("RGMAService/listTupleStores").rows == [["book", "true", "true"]]
        old.producer(table, logicalName="book").call("close")
        assert node.rows(f"SELECT note FROM {table} WHERE id = 7") == [["named"]]
        old.call("RGMAService/dropTupleStore", logicalName="book")
        assert rows_on_disk(node) == 200


def test_silent_resources_end_and_expired_rows_go(tmp_path):
    with NodeProcess(tmp_path / "data", config="[rgma6]\ntermination_seconds = 2\npurge_seconds = 1") as node:
        old = OldClient(node)
        table = old.table()
        old.consumer(f"SELECT id FROM default.{table}", "continuous")
        lasting, brief = old.producer(table), old.producer(table, hrp=0)
        lasting.insert(table, "(1, 'lasting')", lrpSec=1)
        brief.insert(table, "(2, 'brief')", lrpSec=1)
        brief.insert(table, "(3, 'still latest')")
        assert len(old.schema("getProperty", name="resources").rows) == 3
        eventually(lambda: not old.schema("getProperty", name="resources").rows)
        eventually(lambda: node.rows(f"SELECT id FROM history({table}) ORDER BY id") == [[1], [3]])
        assert node.rows(f"SELECT id FROM {table}") == [[3]]
        assert [row[1] for row in old.registry(table)] == [lasting.id]


def test_two_nodes_are_one_database(tmp_path):
    with Federation(tmp_path) as nodes:
        here, there = OldClient(nodes.add("here")), OldClient(nodes.add("there"))
        table = there.table()
        select = f"SELECT id, note FROM default.{table}"
        live, secondary = here.consumer(select, "continuous"), here.producer(table, SECONDARY, "WHERE id = 1")
        near, far = here.producer(table), there.producer(table)
        only_far = here.consumer(select, "continuous", producerConnections=far.connection)
        near.insert(table, "(1, 'near')", "(2, 'near')")
        far.insert(table, "(1, 'far')", "(3, 'far')")
        assert len(live.take(4).rows) == 4
        assert only_far.take(2).rows == [["1", "far"], ["3", "far"]]
        listed = {f"{id} {url}" for url, id, *_ in here.registry(table)}
        assert listed == {producer.connection for producer in (near, far, secondary)}
        assert here.rows(select) == there.rows(select) == [["1", "far"], ["2", "near"], ["3", "far"]]
        assert there.rows(select, producerConnections=near.connection) == [["1", "near"], ["2", "near"]]
        assert there.rows(select, "history", producerConnections=secondary.connection) == [
            ["1", "far"],
            ["1", "near"],
        ]
        assert all(row[3] for row in here.rows(f"SELECT * FROM default.{table}"))

        far.call("destroy")
        assert here.rows(select) == [["1", "far"], ["2", "near"]]
        secondary.call("destroy")
        eventually(lambda: there.node.rows(f"SELECT note FROM history({table})") == [["near"], ["near"]])

        there.node.stop()
        answer = here.query(select, "history")
        assert len(answer.rows) == 2 and "node there is away" in answer.message
        assert here.node.post(f"FROM {table}").status == 503


def test_an_archive_keeps_a_destroyed_producers_rows(old, node):
    table = old.table()
    node.sql(f"CREATE ARCHIVE {table}_copy ON {table}")
    producer = old.producer(table)
    producer.insert(table, "(1, 'a')", "(1, 'b')")
    eventually(lambda: node.value(f"SELECT lag FROM rgma.archives WHERE name = '{table}_copy'") == 0)
    producer.call("destroy")
    answer = old.query(f"SELECT note FROM default.{table} ORDER BY note", "history")
    assert (answer.rows, answer.message, old.rows(f"FROM {table}")) == ([["a"], ["b"]], "", [])


def test_a_purge_brings_back_no_replaced_row(tmp_path):
    with NodeProcess(tmp_path / "data", config="[rgma6]\npurge_seconds = 1") as node:
        old = OldClient(node)
        producer = old.producer(table := old.table(), hrp=0)
        producer.insert(table, "(1, 'replaced')", "(2, 'lasting')")
        producer.insert(table, "(1, 'brief')", lrpSec=1)
        eventually(lambda: node.rows(f"SELECT note FROM history({table})") == [["lasting"]])
        assert node.rows(f"SELECT note FROM {table}") == [["lasting"]]


def test_a_directed_query_sees_no_retired_key(old, node):
    producer = old.producer(table := old.table())
    producer.insert(table, "(1, 'retired')", "(2, 'kept')")
    node.sql(f"DELETE FROM {table} WHERE id = 1")
    assert old.rows(f"SELECT note FROM default.{table}", producerConnections=producer.connection) == [
        ["kept"]
    ]

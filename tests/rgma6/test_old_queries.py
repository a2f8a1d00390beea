"""Rows that both protocols share, `SELECT *`, views and rules."""

import pyarrow as pa
import pytest
from old_client import eventually


def test_rows_are_shared_both_ways(old, node):
    table = old.table()
    producer = old.producer(table)
    producer.insert(table, "(1, 'xml')", "(2, 'xml')")
    node.sql(f"INSERT INTO {table} VALUES (2, 'sql'), (3, 'sql')")
    node.load(table, pa.table({"id": [4], "note": ["arrow"]}))
    producer.insert(table, "(3, 'xml')")
    assert node.arrow(f"FROM {table} ORDER BY id")["note"].to_pylist() == ["xml", "sql", "xml", "arrow"]
    assert node.rows(f"SELECT note FROM {table} WHERE id = 3") == [["xml"]]
    assert old.rows(f"SELECT id, note FROM default.{table} WHERE id > 1") == [
        ["2", "sql"],
        ["3", "xml"],
        ["4", "arrow"],
    ]
    node.sql(f"DELETE FROM {table} WHERE id = 1")
    assert old.rows(f"SELECT count(*) FROM default.{table}") == [["3"]]
    producer.call("destroy")
    assert node.rows(f"SELECT note FROM {table} ORDER BY id") == [["sql"], ["sql"], ["arrow"]]
    answer = old.query(f"SELECT count(*) FROM default.{table}", "history")
    assert (answer.rows, answer.message) == ([["3"]], "")


def test_a_table_from_sql_is_described_in_the_old_types(old, node):
    node.sql(
        "CREATE TABLE modern (k BIGINT PRIMARY KEY, up BOOLEAN, ts TIMESTAMP_NS, s TEXT) WITH (time = ts)"
    )
    types = [row[2] for row in old.schema("getTableDefinition", tableName="modern").rows]
    assert types[:4] == ["DOUBLE", "VARCHAR", "TIMESTAMP", "VARCHAR"]
    assert old.schema("getAuthorizationRules", tableName="modern").rows == [
        [":[DN]='owner':RW"],
        ["[DN]='owner':RW"],
    ]
    rows = [f"({n + 2**40}, TRUE)" for n in range(200)]
    old.producer("modern").insert("modern", *rows, columns="k, up")
    select = "SELECT min(k), bool_and(up), max(epoch(RgmaLRT) - epoch(ts))::INTEGER FROM modern"
    assert old.rows(select) == [[str(2**40), "true", "600"]]


@pytest.mark.parametrize("type", ["latest", "history", "continuous"])
def test_a_star_has_the_metadata(old, type):
    table = old.table()
    old.producer(table).insert(table, "(1, 'a')")
    [row] = old.consumer(f"SELECT * FROM default.{table}", type, timeIntervalSec=60).take(1).rows
    assert len(row) == 6 and row[:2] == ["1", "a"] and row[2] < row[3] and row[5] == "127.0.0.1"


def test_one_time_queries_take_all_of_sql(old):
    one, two = old.table(), old.table("k INTEGER PRIMARY KEY")
    old.producer(one).insert(one, "(1, 'a')", "(1, 'b')", "(2, 'c')")
    old.producer(two).insert(two, "(1)", columns="k")
    [row] = old.rows(f"SELECT * FROM default.{one} JOIN default.{two} t ON id = t.k")
    assert (len(row), row[1], row[6]) == (11, "b", "1")
    select = f"WITH x AS (FROM {one}) SELECT DISTINCT note FROM x WHERE id IN (SELECT k FROM {two})"
    assert old.rows(select, "history") == [["a"], ["b"]]


def test_a_column_may_be_called_what_duckdb_reserves(old):
    table = old.table("End INTEGER PRIMARY KEY, offset INTEGER")
    old.producer(table).insert(table, "(1, 2)", columns="End, offset")
    assert old.rows(f"SELECT offset, End FROM default.{table} WHERE end = 1") == [["2", "1"]]


def test_an_interval_leaves_out_older_rows(old):
    table = old.table()
    consumer, producer = old.consumer(f"SELECT id FROM default.{table}", "continuous"), old.producer(table)
    producer.insert(table, "(1, '2020-01-01 00:00:00')", columns="id, RgmaTimestamp", lrpSec=2**31 - 1)
    producer.insert(table, "(2, 'now')")
    assert consumer.take(1).rows == [["2"]]
    for type in ("latest", "history"):
        assert old.rows(f"SELECT id FROM default.{table}", type) == [["1"], ["2"]]
        assert old.rows(f"SELECT id FROM default.{table}", type, timeIntervalSec=60) == [["2"]]
    assert (
        "less history" in old.query(f"SELECT id FROM default.{table}", "history", timeIntervalSec=601).message
    )


@pytest.mark.parametrize("where", ["id = 1 OR id = 2", "id IN (1)", "id > -1", "note IS NULL", "id + 1 = 2"])
def test_a_continuous_query_must_be_simple(old, where):
    select = f"SELECT id FROM default.{old.table()} WHERE {where}"
    assert (
        "unsigned literals"
        in old.call("ConsumerServlet/createConsumer", select=select, queryType="continuous").message
    )


def test_a_view_has_its_own_rules_and_hides_columns(old):
    table = old.table("id INTEGER PRIMARY KEY, note VARCHAR(9), wage REAL", rules=["::W"])
    view, rules = f"{table}_view", ["WHERE id < 3::R"]
    statement = f"CREATE VIEW {view} AS SELECT note, id FROM {table}"
    assert old.schema("createView", createViewStatement=statement, viewAuthz=rules).value == "true"
    assert old.schema("createView", createViewStatement=statement, viewAuthz=rules).value == "false"
    live = old.consumer(f"SELECT * FROM default.{view}", "continuous")
    old.producer(table).insert(table, "(3, 'c', 1)", "(1, 'a', 1)", "(1, 'b', 2)", columns="id, note, wage")
    both = [["a", "1"], ["b", "1"]]
    assert old.rows(f"SELECT * FROM default.{table}") == []
    assert old.rows(f"SELECT * FROM default.{view}") == both[1:]
    assert old.rows(f"SELECT * FROM default.{view}", "history") == both
    assert live.take(2).rows == both
    assert (
        old.consumer(f"SELECT * FROM default.{view}", "continuous", timeIntervalSec=60).take(2).rows == both
    )
    for type in ("latest", "continuous"):
        parameters = {"select": f"SELECT wage FROM default.{view}", "queryType": type, "timeIntervalSec": 60}
        assert old.call("ConsumerServlet/createConsumer", **parameters).tag == "p"

    def alter(action, name, kind="view", of=view):
        return old.schema("alter", tableOrView=kind, tableName=of, action=action, name=name)

    assert [alter("add", "wage").value, alter("add", "wage").value, alter("drop", "note").value] == [
        "true",
        "false",
        "true",
    ]
    assert old.rows(f"SELECT * FROM default.{view}") == [["1", "2.0"]]
    assert alter("drop", "wage", "table", table).tag == "p"
    assert old.schema("dropTable", tableName=table).value == "true"
    assert [view] not in old.schema("getAllTables").rows


def test_two_tables_may_have_an_index_of_one_name(old):
    for table in (old.table(), old.table()):
        assert (
            old.schema("createIndex", createIndexStatement=f"CREATE INDEX same ON {table} (note)").value
            == "true"
        )
        assert old.schema("getTableIndexes", tableName=table).rows == [["same", "note"]]
    assert old.schema("alter", tableOrView="table", tableName=table, action="drop", name="note").tag == "p"
    assert old.schema("dropIndex", tableName=table, indexName="same").value == "true"


def test_dropping_a_table_ends_its_producers_and_consumers(old):
    table = old.table()
    producer = old.producer(table, logicalName="dropped")
    consumer = old.consumer(f"SELECT id FROM default.{table}", "continuous")
    old.schema("dropTable", tableName=table)
    assert producer.call("insert", insert=f"INSERT INTO default.{table} (id) VALUES (1)").tag == "u"
    assert old.call("RGMAService/dropTupleStore", logicalName="dropped").value == "OK"
    eventually(lambda: consumer.call("pop", maxCount=1).tag == "t")
    assert consumer.call("pop", maxCount=1).tag == "u"

"""Queries over the shared processes hub, a and b."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from federating import ask, history, lacks, publish, steps, values
from harness import frozen
from observing import Subscriber, eventually, refusal, send_raw


def test_a_filter_applies_after_the_latest_row_is_chosen(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('k', 9)", "v > 5")
    publish(b, t, "('k', 1)", "v <= 5")
    for node in grid:
        assert node.rows(f"FROM {t} WHERE v > 5") == []
        assert node.rows(f"SELECT count(*), sum(v) FROM {t}") == [[1, 1]]
    assert hub.sql(f"DELETE FROM {t} WHERE v > 5") == {"deleted": 0}
    assert hub.sql(f"DELETE FROM {t} WHERE v = 1") == {"deleted": 1}
    assert (a.rows(f"FROM {t}"), history(a, t)) == ([], [1, 9])


def test_the_newest_timestamp_wins_on_whichever_node(grid, create):
    hub, a, b = grid
    t = create("(k TEXT PRIMARY KEY, v INT, ts TIMESTAMP) WITH (time = ts)")
    for node, v in zip((a, b, a, b), (1, 2, 5, 4), strict=True):
        publish(node, t, f"('k', {v}, '2026-01-0{v}')")
    assert (hub.value(f"SELECT v FROM {t}"), history(hub, t)) == (5, [1, 2, 4, 5])


def test_odd_numbers_are_picked_alike_by_every_query_type(grid, create):
    hub, a, b = grid
    t = create("(k TEXT PRIMARY KEY, v DOUBLE)")
    b.sql(f"CREATE ARCHIVE {t}_copy ON {t} WHERE v > 1")
    with Subscriber(hub, f"SELECT k FROM {t} WHERE v > 1") as subscriber:
        publish(a, t, "('a', 1), ('b', 'NaN'), ('c', 'Infinity')")
        assert subscriber.values(2) == ["b", "c"]
    for source in (t, f"history({t})"):
        assert hub.rows(f"FROM {source} WHERE v > 1 ORDER BY k") == [["b", "NaN"], ["c", "Infinity"]]


def test_another_definition_is_refused_and_the_first_runs_on(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('a', 1)")
    error = b.post(f"CREATE TABLE {t} (k TEXT PRIMARY KEY, v BIGINT, extra INT)").error
    assert error["code"] == "conflict" and "extra" in error["message"]
    publish(a, t, "('a', 2)")
    assert history(hub, t) == [1, 2]


def test_nodes_may_define_at_once(grid):
    def define(node):
        node.sql("CREATE SCHEMA racing")
        for number in range(5):
            node.sql(f"CREATE TABLE racing.t{number} (v INT)")
            publish(node, f"racing.t{number}", "(1)")

    with ThreadPoolExecutor() as pool:
        list(pool.map(define, grid))
    assert [history(grid[1], f"racing.t{number}") for number in range(5)] == [[1, 1, 1]] * 5
    grid[2].sql("DROP SCHEMA racing CASCADE")


def test_changes_of_other_tables_disturb_no_reader(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('a', 1)")
    publish(hub, t, "('hub', 2)")
    b.sql(f"CREATE MATERIALIZED VIEW {t}_sum AS SELECT sum(v) FROM {t}")

    def churn():
        for _ in range(40):
            a.sql(f"CREATE TABLE {t}_other (v INT)")
            hub.sql(f"DROP TABLE {t}_other")
            time.sleep(0.02)

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        while not churning.done():
            for node in grid:
                assert node.value(f"FROM {t}_sum") == node.value(f"SELECT sum(v) FROM {t}") == 3
                with Subscriber(node, f"SELECT v FROM history({t})") as subscriber:
                    assert sorted(subscriber.values(2)) == [1, 2]
        churning.result()


def test_a_roll_up_may_be_dropped_while_it_waits_for_a_source(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('a', 1)")
    hub.sql(f"CREATE MATERIALIZED VIEW {t}_sum AS SELECT sum(v) FROM {t}")
    assert b.value(f"FROM {t}_sum") == 1
    with ThreadPoolExecutor() as pool, frozen(a):
        asking = pool.submit(b.post, f"FROM {t}_sum")
        sql = f"FROM rgma.queries WHERE node = 'hub' AND sql LIKE '%{t}_sum%' AND state = 'running'"
        eventually(lambda: asking.done() or len(hub.rows(sql)) > 1)
        hub.sql(f"DROP MATERIALIZED VIEW {t}_sum")
        reply = asking.result(15)
    assert reply.status == 404 or reply.json()["rows"] == [[1]]
    eventually(lambda: hub.post(f"FROM {t}").status == 200)


def test_vdbs_keep_tables_of_one_name_apart(grid):
    hub, a, b = grid
    for node, vdb, v in [(a, "atlas", 1), (b, "cms", 2)]:
        node.sql(f"CREATE SCHEMA {vdb}")
        node.sql(f"CREATE TABLE {vdb}.jobs (k TEXT PRIMARY KEY, v INT)")
        publish(node, f"{vdb}.jobs", f"('k', {v})")
    assert hub.rows("FROM atlas.jobs a JOIN cms.jobs c USING (k)") == [["k", 1, 2]]
    b.sql("DROP SCHEMA atlas CASCADE")
    assert a.post("FROM atlas.jobs").status == 404
    assert a.rows("FROM cms.jobs") == [["k", 2]]
    a.sql("DROP SCHEMA cms CASCADE")


def test_a_query_can_be_directed(grid, create):
    hub, a, b = grid
    t = create()
    a.post(f"INSERT INTO {t} VALUES ('k', 1)", headers=a.declare("meter", t))
    publish(a, t, "('k', 2)")
    publish(b, t, "('k', 3)")
    for archive in (None, f"CREATE ARCHIVE {t}_copy ON {t}"):
        if archive:
            hub.sql(archive)
        for producers, found in [("a", [1, 2]), ("a/meter", [1]), ("a/meter,b", [1, 3]), ("hub", [])]:
            for node in (hub, a):
                latest, versions = (
                    ask(node, f"SELECT v FROM {source} ORDER BY v", f"producers={producers}")[0]
                    for source in (t, f"history({t})")
                )
                assert (latest, versions) == ([[v] for v in found[-1:]], [[v] for v in found])
    assert refusal(hub.post(f"FROM {t}", query="producers=nobody")) == (404, "not_found")


def test_the_system_tables_cover_every_node(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('a', 1)", "k = 'a'")
    assert b.rows("SELECT name, site, url, parent, state FROM rgma.nodes ORDER BY 1") == [
        ["a", "A", a.url, "hub", "up"],
        ["b", "B", b.url, "hub", "up"],
        ["hub", "HUB", hub.url, None, "up"],
    ]
    mine = f"WHERE table_name LIKE '%{t}'"
    assert b.rows(f"SELECT node, predicate, row_count FROM rgma.producers {mine}") == [["a", "k = 'a'", 1]]
    assert b.rows(f"SELECT node, kind FROM rgma.holdings {mine}") == [["a", "stored"]]
    with Subscriber(hub, f"FROM {t}"), Subscriber(a, f"FROM {t}"):
        assert values(b, f"SELECT node FROM rgma.consumers {mine} ORDER BY 1") == ["a", "hub"]


def test_explain_tells_who_is_asked(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('a', 1), ('a', 2)", "k = 'a'")
    publish(b, t, "('b', 3)", "k = 'b'")
    one = steps(hub, f"EXPLAIN FROM {t} WHERE k = 'b'")
    assert (one["forward"], one["skip"]) == ({"b"}, {"a", "hub"})
    sql = f"SELECT sum(v) FROM history({t})"
    assert steps(hub, f"EXPLAIN {sql}")["ask"] == {"a", "b"}
    asks = [row for row in hub.rows(f"EXPLAIN ANALYZE {sql}") if row[0] == "ask"]
    assert sorted((node, rows, size > 0, seconds > 0) for _, node, _, rows, size, seconds in asks) == [
        ("a", 1, True, True),
        ("b", 1, True, True),
    ]


@pytest.mark.parametrize("how", ["hang up", "timeout"])
def test_cancellation_reaches_every_node(grid, create, how):
    hub, a, b = grid
    t = create("(v BIGINT)")
    for node in (a, b):
        node.sql(f"INSERT INTO {t} FROM range(100000)")
    slow = f"SELECT sum(levenshtein(repeat(v::TEXT, 40), repeat('ab', 1000))) FROM {t}"

    def running():
        sql = (
            "SELECT node FROM rgma.queries WHERE state = 'running' AND sql LIKE ? AND sql NOT LIKE '%rgma.q%'"
        )
        return sorted(node for [node] in hub.rows(sql, [f"%levenshtein%{t}%"]))

    if how == "timeout":
        assert refusal(hub.post(slow, query="timeout=2")) == (408, "timeout")
    else:
        with send_raw(hub, "/sql", slow.encode()):
            eventually(lambda: running() == ["a", "b", "hub"])
    eventually(lambda: not running())
    ended = hub.rows("SELECT node, state FROM rgma.queries WHERE sql LIKE ?", [f"%levenshtein%{t}%"])
    assert dict(ended) == {
        "a": "cancelled",
        "b": "cancelled",
        "hub": "failed" if how == "timeout" else "cancelled",
    }


def test_an_on_demand_producer_answers_a_query_from_another_node(grid, create):
    hub, a, b = grid
    t = create()
    publish(hub, t, "('stored', 1)")
    with a.open("POST", f"/on-demand/{t}", json.dumps({"where": "k <> 'stored'"})) as stream:
        assert json.loads(stream.readline())["key"] == ["k"]

        def request():
            while not (line := json.loads(stream.readline())):
                pass
            return f"/answers/{line['request']}", line["filter"]

        with ThreadPoolExecutor() as pool:
            asking = pool.submit(b.rows, f"FROM {t} WHERE k IN ('stored', 'x') ORDER BY k")
            path, filter = request()
            assert ["in", "k", "stored", "x"] in (filter, *filter)
            assert a.request("POST", f"{path}?format=csv", "k,v\nx,2\ny,3\n").status == 200
            assert asking.result() == [["stored", 1], ["x", 2]]

            asking = pool.submit(b.post, f"FROM {t}")
            a.request("POST", f"{request()[0]}?error=unplugged")
            assert "unplugged" in asking.result().error["message"]
        assert b.rows(f"FROM {t} WHERE k = 'stored'") == [["stored", 1]] and history(b, t) == [1]
        assert lacks(b, f"FROM {t}", "timeout=1") == ["a"]
    eventually(lambda: b.value(f"SELECT count(*) FROM rgma.holdings WHERE table_name LIKE '%{t}'") == 1)
    assert ask(b, f"FROM {t}") == ([["stored", 1]], [], [])

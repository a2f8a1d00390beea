"""Subscriptions to rows that are published at other nodes."""

from federating import lacks, publish
from harness import stopped
from observing import Subscriber, eventually, memory_mb, numbered

TABLE = "CREATE TABLE t (k TEXT PRIMARY KEY, v INT) WITH (history = '1 hour')"


def test_a_later_node_is_followed_from_its_first_row(nodes):
    hub, a = nodes.of("hub", "a")
    hub.sql(TABLE)
    with Subscriber(a, "SELECT v FROM t") as live:
        cursor = live.cursor
        publish(nodes.add("late"), "t", "('a', 1), ('a', 2)")
        assert live.values(2) == [1, 2]
    with Subscriber(hub, "SELECT v FROM t", cursor=cursor) as elsewhere:
        assert elsewhere.values(2) == [1, 2]


def test_a_holding_that_widens_is_followed(nodes):
    hub, a = nodes.of("hub", "a")
    hub.sql(TABLE)
    publish(a, "t", "('other', 1)", "k = 'other'")
    nodes.clock.advance("2 hours")
    a.sql("CHECKPOINT")
    select = "SELECT v FROM t WHERE k = 'wanted'"
    with Subscriber(hub, select) as live:
        cursor = live.cursor
        publish(a, "t", "('wanted', 2), ('other', 3), ('wanted', 4)")
        assert live.values(2) == [2, 4]
    with Subscriber(hub, select, cursor=cursor) as resumed:
        assert resumed.values(2) == [2, 4]
    nodes.clock.advance("2 hours")
    a.sql("CHECKPOINT")
    with Subscriber(hub, select, cursor=cursor) as resumed:
        assert resumed.until_error()[1]["code"] == "cursor_expired"


def test_either_end_may_restart(nodes):
    hub, a, b = nodes.of("hub", "a", "b")
    hub.sql(TABLE)
    publish(a, "t", "('a', 0)")
    with Subscriber(b, "SELECT v FROM t") as subscriber:
        publish(a, "t", "('a', 1)")
        assert subscriber.values(1) == [1]
        with stopped(a):
            assert subscriber.until_missing(["a"]) == []
            publish(hub, "t", "('hub', 2)")
            assert subscriber.until_missing(["a"]) == [[2]]
        publish(a, "t", "('a', 3)")
        assert subscriber.values(1) == [3]
        with stopped(b):
            assert subscriber.until_error()[1]["retry"]
            publish(a, "t", "('a', 4)")
    with Subscriber(b, "SELECT v FROM t", cursor=subscriber.cursor) as resumed:
        publish(a, "t", "('a', 5)")
        assert resumed.values(2) == [4, 5]


def test_it_starts_without_a_node_only_if_told_to(nodes):
    hub, a = nodes.of("hub", "a")
    hub.sql(TABLE)
    publish(a, "t", "('a', 1)")
    nodes.clock.advance("1 second")
    a.stop()
    assert lacks(hub, "SUBSCRIBE SELECT v FROM t") == ["a"]
    with (
        Subscriber(hub, "SELECT v FROM t", partial="true") as live,
        Subscriber(hub, "SELECT v FROM history(t)", partial="true") as replay,
    ):
        assert live.until_missing(["a"]) == []
        cursor = live.cursor
        publish(a.start(), "t", "('a', 2)")
        assert (live.values(1), replay.values(2)) == ([2], [1, 2])
    with Subscriber(a, "SELECT v FROM t", cursor=cursor) as resumed:
        publish(a, "t", "('a', 3)")
        assert resumed.values(2) == [2, 3]


def test_a_stream_is_joined_to_latest_rows_of_other_nodes(grid, create):
    hub, a, b = grid
    t, limits = create(), create()
    publish(b, limits, "('x', 10)")
    with Subscriber(hub, f"SELECT t.v, l.v FROM {t} t JOIN {limits} l USING (k) WHERE t.v > l.v") as alarms:
        publish(a, t, "('x', 5), ('y', 50), ('x', 11)")
        assert alarms.rows(1) == [[11, 10]]
        publish(a, limits, "('x', 20)")
        publish(b, t, "('x', 15), ('x', 21)")
        assert alarms.rows(1) == [[21, 20]]


def test_it_can_be_directed(grid, create):
    hub, a, b = grid
    t = create()
    with Subscriber(hub, f"SELECT v FROM {t}", producers="b") as subscriber:
        for v, node in enumerate((hub, a, b, a, b)):
            publish(node, t, f"('k', {v})")
        assert subscriber.values(2) == [2, 4]


def test_it_outlives_a_change_of_other_columns(grid, create):
    hub, a, b = grid
    t = create()
    publish(a, t, "('k', 0)")
    with Subscriber(b, f"SELECT v FROM {t}") as subscriber:
        hub.sql(f"ALTER TABLE {t} ADD extra INT")
        publish(a, t, "('k', 1, 1)")
        assert subscriber.values(1) == [1]
        hub.sql(f"ALTER TABLE {t} DROP v")
        assert subscriber.until_error()[1]["code"] == "conflict"


def test_a_subscriber_that_stops_reading_costs_no_memory_and_loses_nothing(grid, create):
    hub, a, _ = grid
    t, rows = create("(k TEXT, n BIGINT)"), 30_000
    with Subscriber(hub, f"SELECT n, k FROM {t}") as slow:
        a.load(t, numbered(0, 1))
        assert slow.rows(1) == [[0, "h0"]]
        before = memory_mb(hub)
        a.sql(f"INSERT INTO {t} SELECT repeat('x', 4000) || range, range FROM range({rows}) ORDER BY range")
        with Subscriber(hub, f"SELECT n, length(k) FROM history({t}) WHERE n = {rows - 1}") as quick:
            quick.rows(1)
        assert memory_mb(hub) - before < 80  # The rows are 120 MB.
        assert [n for n, _ in slow.rows(rows)] == list(range(rows))
    eventually(lambda: hub.rows("FROM rgma.consumers") == [])

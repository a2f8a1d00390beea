import asyncio
import json
import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

import rgma
from rgma.client.rows import Checker

LOAD = "(host TEXT PRIMARY KEY, site VARCHAR(3), jobs INTEGER)"


def utc_now():
    return datetime.now(UTC).replace(tzinfo=None)


def kept_rows(error):
    path = Path(re.search(r"kept in (\S+)\. ", str(error))[1])
    assert path.stat().st_mode & 0o777 == 0o600
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_rows_arrive_without_a_flush_and_the_producer_is_listed(db, create, eventually):
    table = create(LOAD)
    listed = f"SELECT count(*) FROM rgma.producers p WHERE p::VARCHAR LIKE '%{table}%'"
    with db.producer(table) as producer:
        producer.insert({"HOST": "n1"})
        eventually(lambda: db.query(f"SELECT * FROM {table}").fetchall() == [("n1", None, None)], seconds=2)
        assert db.query(listed).fetchall() == [(1,)]
    assert db.query(listed).fetchall() == [(0,)]
    with pytest.raises(rgma.PermanentError, match="closed"):
        producer.insert({"host": "n2"})


@pytest.mark.parametrize(("options", "stamp"), [("", "RgmaTimestamp"), ("WITH (time = ts)", "ts")])
def test_a_row_is_stamped_at_insert_unless_it_has_its_own_time(db, create, options, stamp):
    table, own = create(f"(n INTEGER, ts TIMESTAMP) {options}"), datetime(2020, 1, 1)
    with db.producer(table) as producer:
        before = utc_now()
        producer.insert({"n": 1})
        producer.insert_many(pa.table({"n": [2]}))
        after = utc_now()
        producer.insert({"n": 3, stamp: own})
        producer.insert({"n": 4, "rgmatimestamp": "2020-01-01 02:00+02:00"})
    first, second, *given = [time for (time,) in db.query(f"SELECT {stamp} FROM {table} ORDER BY n")]
    assert before <= first <= second <= after
    assert given == [own, own]


def test_a_bad_row_raises_at_once_and_harms_no_other(db, create):
    table = create(LOAD)
    good = {"host": "n1", "site": "RAL"}
    with db.producer(table, where="site = 'RAL'") as producer:
        producer.insert(good)
        for row, message in [
            ({**good, "jobs": 1.6}, "1.6 does not fit column jobs"),
            ({**good, "jobs": 2**31}, "does not fit column jobs"),
            ({**good, "host": "\ud800"}, "does not fit column host"),
            ({**good, "site": "CERN"}, "4 characters"),
            ({**good, "site": "FZK"}, "site is 'FZK', but this producer declared site = 'RAL'"),
            ({**good, "job": 1}, "Did you mean jobs"),
            ({"site": "RAL"}, "host .* needs a value"),
            (["n1", "RAL", 1], "A row is a dict"),
        ]:
            with pytest.raises(rgma.PermanentError, match=message):
                producer.insert(row)
        for bad in [{**good, "site": "FZK"}, {**good, "site": "CERN"}]:
            for rows in [[good, bad], pd.DataFrame([good, bad])]:
                with pytest.raises(rgma.PermanentError) as raised:
                    producer.insert_many(rows)
                assert raised.value.row == 1
    assert db.query(f"SELECT host FROM history({table})").fetchall() == [("n1",)]


def test_a_missing_table_is_reported_at_once(db):
    with pytest.raises(rgma.PermanentError, match="no_such_table"):
        db.producer("no_such_table")


TYPES = [
    "BOOLEAN",
    "SMALLINT",
    "BIGINT",
    "REAL",
    "DOUBLE",
    "DECIMAL(5,2)",
    "VARCHAR(3)",
    "BLOB",
    "DATE",
    "TIMESTAMP",
]
ANYTHING = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(),
    st.text(max_size=4),
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(timezones=st.none() | st.just(UTC) | st.timezones()),
)


@pytest.mark.parametrize("column_type", TYPES)
def test_the_quick_check_agrees_with_the_careful_one(column_type):
    columns = [{"name": "v", "type": column_type, "not_null": False}]
    checker = Checker({"table": "t", "time": None, "columns": columns, "predicate": None}, None)

    def stored(make_line, value):
        try:
            return repr(checker.table.column("v").coerce(json.loads(make_line({"v": value})).get("v")))
        except rgma.PermanentError as error:
            return str(error)

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(ANYTHING)
    def check(value):
        assert stored(checker.line, value) == stored(checker.careful_line, value)

    check()


def test_frames_of_each_library(db, create):
    table, day = create("(host TEXT, jobs INTEGER, seen TIMESTAMP)"), datetime(2027, 1, 1)
    frame = pd.DataFrame({"host": ["a", "b"], "jobs": [1, None], "seen": [day, None]}, index=[7, 3])
    arrow = pa.table({"host": ["a", "b"], "jobs": [1, None], "seen": [day, None]})
    frames = [frame, frame.set_index("host"), frame.astype({"host": "category"}), pl.from_arrow(arrow)]
    frames += [arrow, arrow.to_batches()[0], arrow.to_reader(1), iter(arrow.to_pylist())]
    with db.producer(table) as producer:
        for rows in [*frames, frame[:0], []]:
            producer.insert_many(rows)
    counted = db.query(f"SELECT *, count(*) FROM {table} GROUP BY ALL ORDER BY host").fetchall()
    assert counted == [("a", 1, day, len(frames)), ("b", None, None, len(frames))]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_iterator_is_queued_as_it_yields(db, node, create, eventually, is_async):
    table, moments = create("(n INTEGER)"), []

    def stored():
        return db.query(f"SELECT n, RgmaTimestamp FROM {table} ORDER BY n").fetchall()

    def readings():
        row = {}
        for row["n"] in range(3):
            moments.append(utc_now())
            yield row
        moments.append(utc_now())
        eventually(lambda: len(stored()) == 3, seconds=3)
        yield {"n": 3}
        raise OSError("The sensor is gone.")

    async def publish():
        async with rgma.connect_async(node.url, node.token) as other, other.producer(table) as producer:
            await producer.insert_many(readings())

    with pytest.raises(OSError, match="sensor"), db.producer(table) as producer:
        asyncio.run(publish()) if is_async else producer.insert_many(readings())
    assert [n for n, _ in stored()] == [0, 1, 2, 3]
    assert all(moments[n] <= stamp <= moments[n + 1] for n, stamp in stored()[:3])


def test_an_iterator_stops_at_its_bad_row(db, create):
    table, rows = create("(n INTEGER)"), iter([{"n": 0}, {"n": 1}, {"n": "two"}, {"n": 3}])
    with db.producer(table) as producer:
        with pytest.raises(rgma.PermanentError, match="Row 3: 'two'"):
            producer.insert_many(rows)
        producer.insert_many(tqdm(rows, disable=True))  # It has `__len__`, but no length.
    assert db.query(f"SELECT n FROM {table} ORDER BY n").fetchall() == [(0,), (1,), (3,)]


def test_order_is_kept_across_dicts_and_frames(db, create):
    table = create("(n INTEGER)")
    subscription = db.subscribe(f"SELECT n FROM {table}")
    with db.producer(table) as producer:
        producer.insert({"n": 0})
        producer.insert_many(pa.table({"n": [1, 2]}))
        producer.insert({"n": 3})
    assert [next(subscription) for _ in range(4)] == [(0,), (1,), (2,), (3,)]


def test_a_table_may_be_altered_under_a_producer(db, create):
    table = create(LOAD)
    with db.producer(table) as producer:
        producer.insert({"host": "n1"})
        db.execute(f"ALTER TABLE {table} ADD COLUMN rack TEXT")
        producer.insert({"host": "n2", "rack": "r7"})
        db.execute(f"ALTER TABLE {table} DROP COLUMN jobs")
        producer.insert({"host": "n3"})
    rows = db.query(f"SELECT host, rack FROM {table} ORDER BY host").fetchall()
    assert rows == [("n1", None), ("n2", "r7"), ("n3", None)]


@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_rows_that_only_the_node_refuses_are_kept_and_the_rest_go_in(db, create, form):
    table, future = create("(n INTEGER PRIMARY KEY)"), utc_now() + timedelta(days=1)
    rows = [{"n": n, "RgmaTimestamp": future if n % 7 == 3 else utc_now()} for n in range(20)]
    with db.producer(table) as producer:
        producer.insert_many(form(rows))
        with pytest.raises(rgma.PermanentError, match="refused 3 rows") as raised:
            producer.flush()
    assert [row["n"] for row in kept_rows(raised.value)] == [3, 10, 17]
    stored = db.query(f"SELECT n FROM history({table}) ORDER BY n").fetchall()
    assert stored == [(n,) for n in range(20) if n % 7 != 3]


def test_rows_for_a_dropped_column_or_table_are_kept(db, create):
    table = create(LOAD)
    with db.producer(table) as producer:
        db.execute(f"ALTER TABLE {table} DROP COLUMN jobs")
        producer.insert_many([{"host": "n1", "jobs": 1}, {"host": "n2"}])
        with pytest.raises(rgma.PermanentError, match=r"refused 1 row.*jobs"):
            producer.flush()
        assert db.query(f"SELECT host FROM {table}").fetchall() == [("n2",)]
        db.execute(f"DROP TABLE {table}")
        producer.insert({"host": "n3"})
        with pytest.raises(rgma.PermanentError, match="refused 1 row") as raised:
            producer.flush()
    assert [row["host"] for row in kept_rows(raised.value)] == ["n1", "n3"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_children_share_a_producer(db, create):
    table = create("(n INTEGER)")
    with db.producer(table) as producer:

        def insert(part):
            for n in range(part * 30_000, (part + 1) * 30_000):
                producer.insert({"n": n})

        insert(0)
        child = multiprocessing.get_context("fork").Process(target=insert, args=(1,))  # It never flushes.
        child.start()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(insert, [2, 3, 4]))
        child.join()
    assert db.query(f"SELECT count(*), count(DISTINCT n) FROM {table}").fetchall() == [(150_000, 150_000)]


def test_exit_flushes(db, node, create, run):
    table = create("(n INTEGER)")
    done = run("python", "-c", f"import rgma; rgma.connect().producer('{table}').insert({{'n': 1}})", at=node)
    assert (done.returncode, done.err) == (0, "")
    assert db.query(f"SELECT n FROM {table}").fetchall() == [(1,)]

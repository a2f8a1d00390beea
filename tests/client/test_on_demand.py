import asyncio
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import rgma

ONE_AND_TWO = pa.table({"n": [1, 2]})


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: [{"n": 1}, {"N": 2}], [1, 2]),
        (lambda n=2: ({"n": each + 1} for each in range(n)), [1, 2]),
        (lambda: pd.DataFrame({"n": [1, 2]}), [1, 2]),
        (lambda: ONE_AND_TWO.to_reader(max_chunksize=1), [1, 2]),
        (lambda: iter([ONE_AND_TWO, [{"n": 3}], {"n": 4}]), [1, 2, 3, 4]),
        (list, []),
        (lambda: pd.DataFrame(), []),
    ],
)
def test_a_function_gives_rows_in_any_form(db, create, function, expected):
    table = create("(n INTEGER)")
    assert db.on_demand(table)(function) is function
    assert [n for (n,) in db.query(f"SELECT n FROM {table} ORDER BY n")] == expected


def test_filters_have_python_values_and_leave_out_the_rest(db, create):
    table, seen = create("(s TEXT, n INTEGER, d DECIMAL(4,2), ts TIMESTAMP, day DATE, up BOOLEAN)"), []

    @db.on_demand(table)
    def rows(filters):
        seen.append(sorted(filters))
        return [{"s": "a", "n": 1}, {"s": "b", "n": 2}, {"s": "c", "n": 3}]

    for condition, filters, count in [
        ("true", [], 3),
        ("n <> 1 AND s IN ('a', 'b')", [("n", "!=", 1), ("s", "in", ["a", "b"])], 1),
        ("(n = 1 OR s = 'b') AND up IS NULL", [("up", "is null", None)], 2),
        ("n NOT IN (1, 2) AND s IS NOT NULL", [("n", "not in", [1, 2]), ("s", "is not null", None)], 1),
        ("d <= 1.25 AND up = false", [("d", "<=", Decimal("1.25")), ("up", "=", False)], 0),
        (
            "day > '2027-01-02' AND ts < '2027-01-02 03:04:05'",
            [("day", ">", date(2027, 1, 2)), ("ts", "<", datetime(2027, 1, 2, 3, 4, 5))],
            0,
        ),
    ]:
        assert db.query(f"SELECT * FROM {table} WHERE {condition}").rowcount == count
        assert repr(seen.pop()) == repr(filters)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: getattr(0, "😀" * 10_000), "AttributeError: .*😀"),
        (lambda: None, "returned None"),
        (lambda: {"n": 1}, "A row is a dict"),
        (lambda: [{"n": 1}, {"n": "two"}], "Row 2: 'two' does not fit"),
        (lambda: pa.table({"n": [-1]}), "declared n > 0"),
    ],
)
def test_a_fault_in_the_function_fails_the_query(db, create, function, message):
    table = create("(n INTEGER)")
    db.on_demand(table, where="n > 0")(function)
    with pytest.raises(rgma.PermanentError, match=message):
        db.query(f"SELECT n FROM {table}")


def test_what_cannot_work_raises_at_the_decorator(db, create):
    table = create("(n INTEGER)")

    async def waiting():
        return []

    for arguments, function, message in [
        (["no_such_table"], list, "no_such_table"),
        ([table, "m = 1"], list, "no column 'm'"),
        ([table], lambda a, b: [], r"not \(a, b\)"),
        ([table], waiting, "connect_async"),
    ]:
        with pytest.raises(rgma.PermanentError, match=message):
            db.on_demand(*arguments)(function)


def test_calls_overlap(db, create):
    table, together = create("(n INTEGER)"), threading.Barrier(2, timeout=5)
    db.on_demand(table)(lambda: [{"n": together.wait()}])
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(db.query, [f"SELECT n FROM {table}"] * 2)
    assert sorted(row for result in results for row in result) == [(0,), (1,)]


def test_a_new_column_can_be_used_at_once(db, create):
    table, row = create("(n INTEGER)"), {"n": 1}
    db.on_demand(table)(lambda filters: [row])
    db.execute(f"ALTER TABLE {table} ADD COLUMN s TEXT")
    row["s"] = "new"
    assert db.query(f"SELECT * FROM {table} WHERE s = 'new'").fetchall() == [(1, "new")]


def test_it_outlasts_a_restart_and_ends_with_its_connection(own_node, eventually):
    own_node.sql("CREATE TABLE t (n INTEGER)")
    with rgma.connect() as db:
        db.on_demand("t")(lambda: [{"n": 1}])
        own_node.kill()
        own_node.start()
        eventually(lambda: own_node.rows("SELECT n FROM t") == [[1]])
    assert own_node.rows("SELECT n FROM t") == []
    eventually(lambda: all(thread.name != "rgma-on-demand" for thread in threading.enumerate()))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_cannot_end_it(db, create):
    table = create("(n INTEGER)")
    db.on_demand(table)(lambda: [{"n": 1}])
    child = multiprocessing.get_context("fork").Process(target=db.close)
    child.start()
    child.join()
    assert (child.exitcode, db.query(f"SELECT n FROM {table}").fetchall()) == (0, [(1,)])


def test_a_forked_child_does_not_keep_it_declared(db, node, create):
    table = create("(n INTEGER)")
    program = f"""import os, rgma, sys
rgma.connect().on_demand("{table}")(lambda: [])
if os.fork() == 0:
    print(flush=True)
    sys.stdin.read()"""
    environment = os.environ | {"RGMA_URL": node.url, "RGMA_TOKEN": node.token}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as parent:
        parent.stdout.readline()
        assert parent.wait() == 0
        assert db.query(f"SELECT n FROM {table}", timeout=2).fetchall() == []


def test_asyncio_takes_every_kind_of_function(node, create):
    table = create("(n INTEGER)")

    async def scenario():
        async with rgma.connect_async(node.url, node.token) as db:

            async def returning(filters):
                return [{"n": (await db.query("SELECT ? + 1", [filters[0][2]])).fetchall()[0][0]}]

            async def yielding():
                yield {"n": 2}

            async def failing():
                raise OSError("no sensor")

            sql = f"SELECT n FROM {table} WHERE n > 0 ORDER BY n"
            for function in (returning, yielding, lambda: [{"n": 3}]):
                await db.on_demand(table, function)
            async with db.on_demand(table, failing):
                with pytest.raises(rgma.PermanentError, match="no sensor"):
                    await db.query(sql)
            return (await db.query(sql)).fetchall()

    assert asyncio.run(scenario()) == [(1,), (2,), (3,)]
    assert node.rows(f"SELECT n FROM {table}") == []

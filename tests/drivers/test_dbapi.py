"""PEP 249, and results as other libraries and notebooks take them."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import lxml.html
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rgma
from rgma import dbapi


@pytest.fixture
def cursor(node):
    with dbapi.connect(node.url, node.token) as connection, connection.cursor() as cursor:
        yield cursor


def test_a_cursor_describes_and_fetches(cursor):
    cursor.execute("SELECT range AS n, ? AS s, 1.50 AS d, DATE '2027-01-02' AS day FROM range(5)", ["it's ?"])
    assert [column[1] for column in cursor.description] == [
        *[dbapi.NUMBER, dbapi.STRING, dbapi.NUMBER],
        "DATE",
    ]
    assert cursor.description[3][1] == dbapi.DATETIME != cursor.description[0][1]
    assert cursor.description[2] == ("d", "DECIMAL(3,2)", None, None, 3, 2, None)
    assert cursor.rowcount == 5
    assert cursor.fetchone() == (0, "it's ?", Decimal("1.50"), date(2027, 1, 2))
    assert [len(cursor.fetchmany()), len(cursor.fetchmany(2)), len(list(cursor))] == [1, 2, 1]
    assert (cursor.fetchone(), cursor.fetchall()) == (None, [])


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("BIGINT", [2**53 + 1, None]),
        ("DOUBLE", [1, 0.1, float("inf")]),
        ("DECIMAL(38, 2)", [Decimal("0.10"), 10**30]),
        ("TEXT", ["", "a\0'\"\n", None]),
        ("BLOB", [b"\\x00\xff", bytearray(b"a")]),
        ("TIMESTAMP", [datetime(2027, 1, 2, 3, tzinfo=timezone(timedelta(hours=2))), datetime(2027, 1, 2)]),
        ("TIMESTAMP", [date(2027, 1, 2), datetime(2027, 1, 2, 3, 4, 5, 6), pd.NaT]),
        ("TIMESTAMP_NS", [pd.Timestamp("2027-01-02 03:04:05.123456789")]),
    ],
)
def test_executemany_stores_what_execute_does(cursor, name, type, values):
    cursor.execute(f"CREATE TABLE {name} (n INTEGER, v {type})")
    for row in enumerate(values):
        cursor.execute(f"INSERT INTO {name} VALUES (?, ?)", row)
    singly = cursor.execute(f"FROM {name} ORDER BY n").fetchall()
    for form in ("VALUES (?, ?)", '(N, "v") values(?,?);', "VALUES (? + 0, ?)"):
        cursor.execute(f"DELETE FROM {name}")
        assert cursor.executemany(f"INSERT INTO {name} {form}", enumerate(values)).rowcount == len(values)
        assert cursor.execute(f"FROM {name} ORDER BY n").fetchall() == singly


def test_executemany_stores_all_rows_or_none(cursor, name):
    cursor.execute(f"CREATE TABLE {name} (a INTEGER, b INTEGER)")
    for rows, error in [([(1, 2), (3, 1.5)], dbapi.DataError), ([(1, 2), (3, 4, 5)], dbapi.ProgrammingError)]:
        with pytest.raises(error, match="Row 2"):
            cursor.executemany(f"INSERT INTO {name} VALUES (?, ?)", rows)
    assert cursor.execute(f"FROM {name}").fetchall() == []
    with pytest.raises(dbapi.DataError, match="row 2 failed, after those before it took effect"):
        cursor.executemany(f"INSERT INTO {name} VALUES (0, ?)", [(1,), (1.5,)])


def test_errors_have_the_standard_classes(cursor, name):
    for sql, error in [
        ("SELEC 1", dbapi.ProgrammingError),
        ("FROM nowhere", dbapi.ProgrammingError),
        ("UPDATE t SET a = 1", dbapi.NotSupportedError),
    ]:
        with pytest.raises(error) as raised:
            cursor.execute(sql)
        assert isinstance(raised.value.__cause__, rgma.RgmaError)
    with pytest.raises(dbapi.DataError, match="infinity"):
        cursor.execute("SELECT DATE 'infinity'").fetchall()
    cursor.connection.rollback()
    with pytest.raises(dbapi.ProgrammingError, match="no rows to fetch"):
        cursor.execute(f"CREATE TABLE {name} (a INTEGER)").fetchall()
    with pytest.raises(dbapi.NotSupportedError, match="committed as it ran"):
        cursor.connection.rollback()
    cursor.connection.close()
    with pytest.raises(dbapi.InterfaceError, match="closed"):
        cursor.execute("SELECT 1")


def test_results_and_streams_are_arrow_streams(node):
    with rgma.connect(node.url, node.token) as db:
        result = db.query("FROM range(3)")
        assert pl.DataFrame(result)["range"].to_list() == pa.table(result)["range"].to_pylist() == [0, 1, 2]
        assert duckdb.sql("SELECT sum(range) FROM result").fetchall() == [(3,)]
        assert len(pa.table(db.stream("FROM range(300000)"))) == 300_000


def test_a_notebook_shows_text_as_text(node):
    text = "<script>alert(1)</script> &amp; $x$"
    with rgma.connect(node.url, node.token) as db:
        result = db.query(
            "SELECT ? AS \"<b>\", 9007199254740993, NULL, DATE 'infinity' FROM range(60)", [text]
        )
    table = lxml.html.fromstring(result._repr_html_())
    assert not table.xpath("//script | //b")
    cells = [cell.text_content() for cell in table.xpath("//tbody/tr[1]/td")]
    assert cells == [text, "9007199254740993", "NULL", "infinity"]
    assert table.xpath("//th/text()")[0] == "<b>"
    assert table.findtext("caption") == "The first 50 of 60 rows."

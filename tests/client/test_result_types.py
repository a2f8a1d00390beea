"""Values that Arrow, Python or pandas do not hold as they come."""

import asyncio
from datetime import date, datetime

import pandas as pd
import pytest

import rgma

LARGEST = f"{2**128 - 1}::UHUGEINT"
VALUES = {
    LARGEST: 2**128 - 1,
    "5::HUGEINT": 5,
    f"'{-(10**50)}'::BIGNUM": -(10**50),
    "'0101'::BIT": "0101",
    f"[[{LARGEST}, NULL], NULL]": [[2**128 - 1, None], None],
    "[300::UHUGEINT]::UHUGEINT[1]": [300],
    f"{{'a, (b': {LARGEST}, e: ')'::ENUM(')', ','), c: ['1'::BIT]}}": {
        "a, (b": 2**128 - 1,
        "e": ")",
        "c": ["1"],
    },
    f"MAP {{{LARGEST}: '01'::BIT}}": [(2**128 - 1, "01")],
    "[9007199254740993, NULL]": [2**53 + 1, None],
    "DATE '9999-12-31'": date.max,
    "[TIMESTAMP '0001-01-01', TIMESTAMP '9999-12-31 23:59:59.999999']": [datetime.min, datetime.max],
}


@pytest.fixture
def table(db, create):
    table = create("(n INTEGER)")
    db.execute(f"INSERT INTO {table} VALUES (1)")
    return table


@pytest.fixture
def readers(db, node):
    """Each way to the Python values of a query's first row."""

    async def stream(sql):
        async with rgma.connect_async(node.url, node.token) as other:
            return [row async for row in other.stream(sql)]

    return [
        lambda sql: db.query(sql).fetchall()[0],
        lambda sql: next(iter(db.stream(sql))),
        lambda sql: asyncio.run(stream(sql))[0],
        lambda sql: next(db.subscribe(sql)),
        lambda sql: tuple(db.query(sql).to_pandas().iloc[0]),
    ]


@pytest.mark.parametrize("value", VALUES)
def test_values_are_exact(readers, table, value):
    for read in readers:
        row = read(f"SELECT {value} AS v, CASE WHEN n = 0 THEN {value} END AS v FROM history({table})")
        assert repr(row) == repr((VALUES[value], None))


def test_unions_and_lists_of_bignum(db):
    result = db.query(f"SELECT union_value(a := {LARGEST}), [300::BIGNUM]")
    assert result.fetchall() == [tuple(result.to_pandas().iloc[0])] == [(2**128 - 1, [300])]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("'infinity'::DATE", "infinity"),
        ("'-infinity'::TIMESTAMP", "-infinity"),
        ("'infinity'::TIMESTAMP_NS", "infinity"),
        ("'infinity'::TIMESTAMPTZ", "infinity"),
        ("[NULL, DATE '12000-01-01']", "+12000-01-01"),
        ("TIMESTAMP '10000-01-01'", "+10000-01-01T00:00:00"),
        ("TIME '24:00:00'", "24:00:00"),
    ],
)
def test_a_time_that_python_lacks_is_an_error_that_names_it(readers, table, value, shown):
    for read in readers:
        with pytest.raises(rgma.PermanentError) as raised:
            read(f"SELECT n, {value} AS due FROM history({table})")
        assert f"Column due has {shown}," in str(raised.value)


def test_arrow_gives_no_uhugeint_as_a_negative_number(db, node):
    async def batches(sql):
        async with rgma.connect_async(node.url, node.token) as other:
            return [batch async for batch in other.stream(sql).batches()]

    for read in [
        lambda sql: db.query(sql).to_arrow(),
        lambda sql: next(db.stream(sql).batches()),
        lambda sql: asyncio.run(batches(sql))[0],
    ]:
        assert read("SELECT 5::UHUGEINT AS v").to_pydict() == {"v": [5]}
        for value in [LARGEST, f"[{LARGEST}]"]:
            with pytest.raises(rgma.PermanentError, match=f"Column v has {2**128 - 1}"):
                read(f"SELECT {value} AS v")


def test_pandas_keeps_integers_beside_nulls(db, create):
    table = create("(k INTEGER, n BIGINT)")
    db.execute(f"INSERT INTO {table} VALUES (1, 9007199254740993), (2, NULL)")
    sql = f"SELECT k, n, n::UBIGINT AS n FROM {table} ORDER BY k"
    frame = db.query(sql).to_pandas()
    assert list(map(str, frame.dtypes)) == ["int32", "Int64", "UInt64"]
    assert [list(row) for row in frame.itertuples(index=False)] == [
        [1, 2**53 + 1, 2**53 + 1],
        [2, pd.NA, pd.NA],
    ]

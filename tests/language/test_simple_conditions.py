"""A condition that becomes a predicate picks the rows that DuckDB picks, by batch and by row."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgma.bulk.types import arrow_type
from rgma.language.conditions import Conditions, NotSimpleError, parse_with_sqlglot
from rgma.language.literals import Typed, parameter_literal, text_literal
from rgma.language.mask import mask
from rgma.model.predicate import matches
from rgma.model.table import Column
from rgma.model.types import NUMBERS, ColumnType

FLOATS = [
    "NaN",
    "Infinity",
    "-Infinity",
    "0",
    "-0.0",
    "1",
    "0.1",
    "0.3",
    "-1.5",
    "16777216",
    "1e30",
    "1234.567",
]
TEXTS = ["", "a", "A", "a ", "ab", "1", "01", "it's", "é", "\uffff", "😀"]
STAMPS = ["1969-12-31 23:59:59.999999", "2020-01-01", "2020-01-01 00:00:00.000001", "2020-01-01T12:00:00Z"]
VALUES = {
    "BOOLEAN": ["true", "false"],
    "SMALLINT": ["-32768", "-1", "0", "1", "2", "32767"],
    "INTEGER": ["-2147483648", "-1", "0", "1", "2", "16777217", "2147483647"],
    "BIGINT": [
        "-9223372036854775808",
        "0",
        "1",
        "9007199254740992",
        "9007199254740993",
        "9223372036854775807",
    ],
    "REAL": FLOATS,
    "DOUBLE": [*FLOATS, "9007199254740992", "0.30000000000000004", "0.10000000149011612"],
    "DECIMAL(5,2)": ["-999.99", "-1.5", "0", "0.1", "1", "1.01", "2"],
    "DECIMAL(38,10)": ["-1.5", "0", "0.0000000001", "1", "1234567890123456789012345678.0123456789"],
    "CHAR(4)": TEXTS,
    "VARCHAR": [*TEXTS, "a\\", "longer than twelve bytes", "longer than twelve bytes too"],
    "BLOB": ["", "a", "ab", r"\x00", r"\x7F", r"\x80", r"\xFF"],
    "DATE": ["0001-01-01", "1969-12-31", "2020-01-01", "2020-01-02", "9999-12-31"],
    "TIME": ["00:00:00", "12:00", "12:00:00.000001", "23:59:59.999999"],
    "TIMESTAMP": STAMPS,
    "TIMESTAMP_NS": [*STAMPS, "2020-01-01 00:00:00.000000001"],
}
# Constants that a column cannot hold exactly, or that DuckDB casts in a way of its own.
AWKWARD_NUMBERS = ["1.5", "1.005", "1.0", "-0.0", "1e0", "32768", "16777217", "0.1", "'1.5'", "true", "NULL"]
AWKWARD_TEXTS = [
    "NULL",
    "'2020-01-01 12:00:00'",
    "'2020-01-01 00:00:00.0000005'",
    "'12:00:00.0000005'",
    "'1'",
]


def condition(random, constant, depth):
    if depth and random.random() < 0.4:
        left, right = condition(random, constant, depth - 1), condition(random, constant, depth - 1)
        return random.choice([f"{left} AND {right}", f"({left} OR {right})", f"NOT ({left})", f"NOT {left}"])
    op, negated = random.choice(["=", "<>", "!=", "<", "<=", ">", ">="]), random.choice(["", "NOT "])
    a, b = constant(), constant()
    return random.choice(
        [
            f"v {op} {a}",
            f"{a} {op} t.V",
            f"v {negated}IN ({a}, {b})",
            f"v {negated}BETWEEN {a} AND {b}",
            f"v IS {negated}NULL",
        ]
    )


@pytest.mark.parametrize("type_name", VALUES)
def test_predicates_pick_the_rows_that_duckdb_picks(type_name):
    column = Column("c1", "v", ColumnType.parse(type_name))
    is_bare = column.type.kind in NUMBERS or type_name == "BOOLEAN"
    stored = [None, *map(column.coerce, VALUES[type_name])]
    array = pa.array(stored, arrow_type(column.type))
    duck = duckdb.connect(config={"threads": 1})
    duck.from_arrow(pa.table({"n": range(len(stored)), "v": array})).create("t")

    literals = [*map(text_literal, VALUES[type_name]), *(AWKWARD_NUMBERS if is_bare else AWKWARD_TEXTS)]
    literals += [
        text for text in VALUES[type_name] if is_bare and text.strip("-") not in ("NaN", "Infinity")
    ] * 2
    parameters = [*VALUES[type_name], *(Typed(column.type, value) for value in stored)]
    parameters += [0, 1, -1, 0.1, 1.0, -0.0, 2**53 + 1, float("nan"), True] * is_bare
    compared = []

    @settings(max_examples=10)
    @given(st.randoms(use_true_random=True))
    def check(random):
        for _ in range(15):
            given = [random.choice(parameters), random.choice(parameters)]
            sql = condition(
                random, lambda: random.choice(random.choice([literals, literals, ["$1", "$2"]])), 2
            )
            try:
                predicate = Conditions({"v": column}, "t", given).predicate(parse_with_sqlglot(sql))
            except NotSimpleError:
                continue
            sql = sql.replace("$1", parameter_literal(given[0])).replace("$2", parameter_literal(given[1]))
            expected = [n for (n,) in duck.execute(f"SELECT n FROM t WHERE {sql} ORDER BY n").fetchall()]
            assert np.flatnonzero(mask(predicate, lambda *_: array, len(array))).tolist() == expected, sql
            assert [n for n, value in enumerate(stored) if matches(predicate, {"c1": value})] == expected, sql
            compared.append(sql)

    check()
    assert len(compared) > 20

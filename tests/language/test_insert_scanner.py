"""The fast reader of INSERT gives just what the token parser gives, or declines."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rgma.language.inserts import scan_insert
from rgma.language.parser import parse_tokens

SPACE = st.sampled_from(["", "", " ", "\n", "\t ", "\r\n"])
TEXT = st.text("a1 ',()\\;\"?$-/*\né", max_size=6).map(lambda text: "'" + text.replace("'", "''") + "'")
BARE = st.sampled_from(
    ["0", "-1", "+2", "007", "1.5", "-.5", "5.", "1e3", "1.5E-3", "true", "FALSE", "NULL", "null"]
)
HEADS = ["INSERT INTO t", "insert  into V.t", ' INSERT\nINTO "my values"', "INSERT INTO default.values_"]
NOISE = [
    *"'\"(),;?\\.-+e1 \0\x0b\x1c\xa0",
    "--",
    "/*",
    "*/",
    "/**/",
    "''",
    "$1",
    "NULL",
    " VALUES ",
    "x'",
    "_",
    "٣",
]


@st.composite
def inserts(draw):
    def listed(items):
        return ",".join(draw(SPACE) + item + draw(SPACE) for item in items)

    width = draw(st.integers(1, 5))
    columns = f"({listed(f'c{number}' for number in range(width))})" if draw(st.booleans()) else " "
    rows = draw(st.lists(st.lists(TEXT | BARE, min_size=width, max_size=width), min_size=1, max_size=3))
    values = listed(f"({listed(row)})" for row in rows)
    return f"{draw(st.sampled_from(HEADS))}{columns}VALUES{values}{draw(st.sampled_from(['', ';', ' ; ']))}"


def comparable(insert):
    return insert._replace(cells=[(list(values), first) for values, first in insert.cells])


@settings(max_examples=150)
@given(inserts())
@example("INSERT INTO t VALUES ('a', 1, NULL, 'a')")
def test_plain_inserts_are_scanned_as_they_are_parsed(sql):
    assert comparable(scan_insert(sql)) == comparable(parse_tokens(sql))


@settings(max_examples=60)
@given(inserts(), st.randoms(use_true_random=True))
def test_a_damaged_insert_is_declined_or_read_alike(sql, random):
    for _ in range(60):
        at = random.randrange(len(sql) + 1)
        damaged = sql[:at] + random.choice(["", *NOISE]) + sql[at + random.randrange(2) :]
        if scanned := scan_insert(damaged):
            assert comparable(scanned) == comparable(parse_tokens(damaged)), damaged


@pytest.mark.parametrize(
    "values",
    [
        "(1 + 1)",
        "(?)",
        "(now())",
        "(1), (1, 2)",
        "(1) (2)",
        "(1); DROP TABLE t",
        "('a' 'b')",
        "(1) RETURNING *",
        "()",
    ],
)
def test_anything_but_literals_is_left_to_the_parser(values):
    assert scan_insert(f"INSERT INTO t VALUES {values}") is None

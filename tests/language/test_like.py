"""LIKE in a rule picks the same rows on every route."""

from itertools import product

import duckdb
import pyarrow as pa

from rgma.language.literals import predicate_sql
from rgma.language.mask import mask
from rgma.model.predicate import Compare, matches
from rgma.model.table import Column
from rgma.model.types import ColumnType, Kind

COLUMN = Column("c", "c", ColumnType(Kind.VARCHAR))
TEXTS = ["".join(marks) for length in range(3) for marks in product("aAé%_\\*?[.\n", repeat=length)]


def test_one_row_many_rows_and_duckdb_agree():
    values, duck = [*TEXTS, None], duckdb.connect()
    column = pa.array(values, pa.string())
    duck.execute("CREATE TABLE t AS SELECT unnest(?) AS c", [values])
    for pattern, op in product(TEXTS, ("like", "not like")):
        predicate = Compare(COLUMN, op, pattern)
        expected = [
            bool(found) for (found,) in duck.sql(f"SELECT {predicate_sql(predicate)} FROM t").fetchall()
        ]
        assert [matches(predicate, {"c": value}) for value in values] == expected, pattern
        assert mask(predicate, lambda *_: column, len(values)).tolist() == expected, pattern

"""What fits a column, and what its type is called."""

from decimal import Decimal
from fractions import Fraction

import pytest

from rgma.model.errors import PermanentError
from rgma.model.types import ColumnType
from rgma.model.values import as_text, coercer


@pytest.mark.parametrize(
    ("sql", "value", "text"),
    [
        ("INT", " +1e3", "1000"),
        ("BIGINT", "9007199254740993.0", "9007199254740993"),
        ("DOUBLE", Decimal("-Infinity"), "-inf"),
        ("DECIMAL(5,2)", 0.1, "0.10"),
        ("VARCHAR(2)", "é😀", "é😀"),
        ("BLOB", b"a\\\0", "a\\x5C\\x00"),
        ("BOOL", "Yes", "True"),
        ("TIME", "00:30+01:00", "23:30:00"),
        ("TIMESTAMP", "2026-10-25 02:30+02:00", "2026-10-25T00:30:00"),
        ("TIMESTAMP(9)", "1969-12-31 23:59:59.999999999", "1969-12-31T23:59:59.999999999"),
    ],
)
def test_a_value_fits_and_its_text_reads_back(sql, value, text):
    column_type = ColumnType.parse(sql)
    stored = coercer(column_type)(value)
    assert as_text(stored, column_type) == text
    assert coercer(column_type)(text) == stored


@pytest.mark.parametrize(
    ("sql", "value", "reason"),
    [
        ("INT", 1.6, "whole number"),
        ("INT", True, "not a number"),
        ("SMALLINT", 32768, "outside"),
        ("REAL", 1e39, "too large"),
        ("DOUBLE", "1e999", "too large"),
        ("DOUBLE", Fraction(1, 3), "not a decimal"),
        ("DECIMAL(3,1)", "0.05", "1 after"),
        ("VARCHAR(3)", "abcdef", "6 characters"),
        ("DATE", "2026-01-01 12:00", "time of day"),
        ("TIMESTAMP", "2026-01-01 12:00+01:60", "write it as"),
        ("TIMESTAMP", "2026-01-01 12:00:00.0000001", "nanoseconds"),
        ("TIMESTAMP_NS", "2300-01-01", "outside"),
    ],
)
def test_a_misfit_is_refused_with_the_reason(sql, value, reason):
    with pytest.raises(ValueError, match=reason):
        coercer(ColumnType.parse(sql))(value)


def test_type_names():
    names = ["double  precision", "numeric", "character varying (5)"]
    assert [str(ColumnType.parse(name)) for name in names] == ["DOUBLE", "DECIMAL(18,3)", "VARCHAR(5)"]
    for name in ["INT(3)", "VARCHAR(0)", "DECIMAL(39)", "DECIMAL(2,3)"]:
        with pytest.raises(PermanentError, match="not a size"):
            ColumnType.parse(name)

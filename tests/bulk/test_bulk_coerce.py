"""Arrow's kernels must agree with `Column.coerce`."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgma.bulk.coerce import coerce_array, coerce_values
from rgma.bulk.types import arrow_type
from rgma.model.errors import PermanentError
from rgma.model.table import Column
from rgma.model.types import ColumnType

TYPES = "BOOL SMALLINT BIGINT REAL DOUBLE DECIMAL(5,2) DECIMAL(38,38) DECIMAL(38,0) VARCHAR(3) BLOB DATE TIME"
COLUMNS = [Column("c", "v", ColumnType.parse(name)) for name in [*TYPES.split(), "TIMESTAMP", "TIMESTAMP_NS"]]
COLUMNS.append(Column("c", "v", ColumnType.parse("TEXT"), not_null=True))


def spelled(*parts):
    return st.tuples(*(st.sampled_from(part.split("|")) for part in parts)).map("".join)


CLOCK = ("00|23|24", "|:00|:30:59|:00:60|:00:00.5|:00:00.123456789", "||Z|+01|-02:30|+0160| UTC")
SOURCES = [
    (
        pa.string(),
        spelled("||-|+| ", "0|1|007|32768|0x1|inf|NaN|true|", "||.|.0|.5|.125", "||e2|e39|e999|e00001"),
    ),
    (pa.large_string(), spelled("0000|0001|1677|2026|9999", "-01-01|-12-31|-02-30", " |T", *CLOCK)),
    (pa.string_view(), spelled(*CLOCK) | st.dates().map(str)),
    (pa.string(), st.text("aé😀\\x0", max_size=4)),
    (pa.large_binary(), st.binary(max_size=3)),
    (pa.bool_(), st.booleans()),
    (pa.int64(), st.integers(-2, 2) | st.integers(-(2**63), 2**63 - 1)),
    (pa.float64(), st.floats() | st.sampled_from([1.6, 2.0**63, -0.0, 3.4028235e38])),
    (pa.float32(), st.floats(width=32)),
    (pa.decimal128(20, 3), st.integers(-(10**19), 10**19).map(lambda n: Decimal(n).scaleb(-3))),
    (pa.timestamp("us"), st.datetimes()),
    (pa.date32(), st.dates()),
    (pa.time64("us"), st.times()),
]


def outcome(coerce, *arguments):
    try:
        array = coerce(*arguments)
    except PermanentError as error:
        return error.code, error.row
    return array.type, array.cast(pa.binary() if array.type == pa.binary() else pa.string()).to_pylist()


def by_the_model(values, column):
    return pa.array([column.coerce(value, row) for row, value in enumerate(values)], arrow_type(column.type))


@pytest.mark.parametrize(("arrow", "scalars"), SOURCES, ids=[str(arrow) for arrow, _ in SOURCES])
@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(data=st.data())
def test_every_route_agrees_with_the_model(arrow, scalars, data):
    values = data.draw(st.lists(scalars, min_size=1, max_size=2)) + [None] * data.draw(st.booleans())
    array = pa.array(values * 12, arrow)
    for column in COLUMNS:
        expected = outcome(by_the_model, values * 12, column)
        assert outcome(coerce_values, values * 12, column) == expected
        assert outcome(coerce_array, array, column) == expected
        assert outcome(coerce_array, pa.chunked_array([array[:1], array[1:]]), column) == expected
        assert outcome(coerce_array, array.dictionary_encode(), column) == expected


def test_zones_and_units_are_converted():
    column = Column("c", "v", ColumnType.parse("TIMESTAMP"))
    mixed = ["2026-10-25 02:30+02:00", "2026-10-25 02:30+01:00", "2026-10-25 02:30"]
    assert [t.hour for t in coerce_array(pa.array(mixed), column).to_pylist()] == [0, 1, 2]
    assert coerce_array(pa.array([1], pa.timestamp("s", "Asia/Tokyo")), column)[0].value == 10**6
    for unit, ticks in [("ns", 1), ("us", 2**63 - 1), ("s", 2**62)]:
        assert outcome(coerce_array, pa.array([0, ticks], pa.timestamp(unit)), column) == ("invalid_value", 1)


@pytest.mark.parametrize(
    ("arrow", "ticks", "column", "text"),
    [
        (pa.timestamp("us"), 2**63 - 1, "TIMESTAMP", "infinity"),
        (pa.timestamp("ns"), 1 - 2**63, "TIMESTAMP_NS", "-infinity"),
        (pa.timestamp("ns", "Asia/Tokyo"), 1, "TIMESTAMP", "1970-01-01T00:00:00.000000001Z"),
        (pa.date32(), 2**31 - 1, "DATE", "infinity"),
        (pa.date32(), 3_000_000, "DATE", "+10183-09-21"),
        (pa.date64(), 86_400_000, "TEXT", "1970-01-02"),
        (pa.date64(), 86_400_000 * 3_000_000, "DATE", "+10183-09-21"),
    ],
)
def test_a_refused_time_is_quoted_as_its_text(arrow, ticks, column, text):
    with pytest.raises(PermanentError) as raised:
        coerce_array(pa.array([None, ticks], arrow), Column("c", "v", ColumnType.parse(column)))
    assert str(raised.value).startswith(f"Row 2: '{text}' does not fit column v ")


def test_invalid_arrow_is_refused():
    offsets = pa.py_buffer(np.array([0, 9, 2], np.int32))
    for array, expected in [
        (pa.array([b"a", b"\xff", b"b"]).view(pa.string()), ("invalid_data", 1)),
        (pa.DictionaryArray.from_arrays([0, 0, 7], ["a"], safe=False), ("invalid_data", 2)),
        (pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")]), ("invalid_data", 0)),
        (pa.array([["a"]]), ("invalid_value", None)),
    ]:
        assert outcome(coerce_array, array, COLUMNS[-1]) == expected


def test_the_view_of_a_null_is_never_followed():
    words = pa.py_buffer(np.array([1, ord("a"), 0, 0, -(10**9), 0, 7, 7], np.int32))
    array = pa.Array.from_buffers(pa.string_view(), 2, [pa.py_buffer(b"\x01"), words])
    assert coerce_array(array, Column("c", "v", ColumnType.parse("TEXT"))).to_pylist() == ["a", None]

"""Reading each input format: good, damaged and explosive."""

import random
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rgma.bulk.decode import decode
from rgma.bulk.encode import encode
from rgma.model.errors import PermanentError
from rgma.model.formats import Format
from rgma.model.table import Column, Name, Table
from rgma.model.types import ColumnType

TYPES = {"k": "TEXT", "n": "BIGINT", "d": "DECIMAL(30,20)", "x": "DOUBLE"}
TABLE = Table("1", Name("default", "t"), tuple(Column(n, n, ColumnType.parse(t)) for n, t in TYPES.items()))
TEXTS = ["0870", "", None, 'a "b",\r\nc', "\ufeffé", "=1+1", " x ", "NULL", '\\":']
ROWS = pa.record_batch({"k": TEXTS * 20, "n": range(180)})
MB = 1 << 20


def load(data, format, limit=MB):
    return [row for b in decode(pa.BufferReader(data), Format(format), TABLE, limit) for row in b.to_pylist()]


def ipc(batch, new=pa.ipc.new_stream, compression=None):
    sink = pa.BufferOutputStream()
    with new(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write(batch)
    return sink.getvalue().to_pybytes()


def parquet(batch, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(batch), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("format", ["csv", "jsonl", "arrow", "parquet"])
@pytest.mark.parametrize("names", [["k"], ["k", "n"]])
def test_what_we_write_loads_back_wherever_it_is_cut(format, names):
    batch = ROWS.select(names)
    for limit in [MB, *([20_000] if format == "parquet" else [41, 64])]:
        assert load(encode(Format(format), batch), format, limit) == batch.to_pylist()


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf K , N\r\n\r\n0870,1\r\n",
        b'\n"k";"n"\n"0870";"1"',
        b"k\tn\r0870\t1.0\r",
        b"k,n,\n0870,1,\n",
        b"n, k\n  \n1, 0870\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert load(text, "csv") == [{"k": "0870", "n": 1}]


def test_json_numbers_are_exact_and_keys_may_differ():
    text = b'{"N":9007199254740993.0,"x":"-Infinity"}\n{"n":2,"d":0.12345678901234567891}'
    assert load(text, "jsonl") == [
        {"n": 9007199254740993, "x": -np.inf, "d": None},
        {"n": 2, "x": None, "d": Decimal("0.12345678901234567891")},
    ]


@pytest.mark.parametrize("limit", [24, MB])
@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("csv", b'k,n\n"a\nb",1\n\nc,1.6\n', "whole number. See line 5"),
        ("csv", b"k,n\na,1\nb\n", "Line 3 has 1 cell,"),
        ("csv", b'n,k\n1,a\n2,"b\n3,c\n', "Line 3 opens a quote"),
        ("csv", b'n,k\n1,a\n2,"b\n3,"c"\n', "Line 3 has a misplaced quote"),
        ("csv", b"k,n\na,1\n\xe9,2\n", "not UTF-8. See line 3"),
        ("jsonl", b'{"n":1}\n\n{"n":', "Line 3 is not one whole"),
        ("jsonl", b'{"n":1}\n{"n":1,"n":2}', "Line 2 .* twice"),
        ("jsonl", b'{"n":1}\n{"m":1}', "no column 'm'.* line 2"),
        ("jsonl", b'{"n":1}\n{"x":1e999}', "too large. See line 2"),
    ],
)
def test_a_fault_names_its_line_and_row(format, text, cause, limit):
    with pytest.raises(PermanentError, match=cause) as caught:
        load(text, format, limit)
    assert caught.value.row == 1


@pytest.mark.parametrize(
    ("format", "data"),
    [("arrow", ipc(ROWS)), ("arrow", ipc(ROWS, pa.ipc.new_file, "lz4")), ("parquet", parquet(ROWS))],
    ids=["stream", "file", "parquet"],
)
def test_damage_is_a_permanent_error(format, data):
    assert load(data, format) == ROWS.to_pylist()
    for size in range(0, len(data), 8):
        with pytest.raises(PermanentError, match="not valid"):
            load(data[:size], format)
    chance = random.Random(1)
    for _ in range(1000):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.randrange(256)
        with suppress(PermanentError):
            load(bytes(damaged), format)


def test_bombs_are_refused():
    long = pa.record_batch({"k": ["a" * 8 * MB]})
    repeated = pa.record_batch({"k": pa.DictionaryArray.from_arrays(np.zeros(10**5, np.int8), ["a" * 10**5])})
    run = pa.RunEndEncodedArray.from_arrays([10**4], ["a" * 10**4])
    for format, data in [
        ("arrow", ipc(long, compression="zstd")),
        ("arrow", ipc(long, pa.ipc.new_file, "lz4")),
        ("arrow", ipc(repeated)),
        ("arrow", ipc(pa.record_batch({"k": run}))),
        ("arrow", ipc(pa.record_batch({"k": pa.Array.from_buffers(pa.null(), 2**30, [None])}))),
        ("parquet", parquet(long, compression="zstd")),
        ("parquet", parquet(repeated, compression="zstd", store_schema=False)),
    ]:
        with pytest.raises(PermanentError, match="would unpack"):
            load(data, format)


@pytest.mark.parametrize(("format", "write"), [(Format.ARROW, ipc), (Format.PARQUET, parquet)])
def test_an_honest_large_batch_loads_in_slices(format, write, tmp_path):
    batch = pa.record_batch({"k": pa.array(np.arange(10**6)).cast(pa.string()), "n": np.arange(10**6)})
    (path := tmp_path / "rows").write_bytes(write(batch))
    with pa.OSFile(str(path)) as source:
        slices = list(decode(source, format, TABLE, 6 * MB))
    assert max(piece.nbytes for piece in slices) <= 6 * MB
    assert pa.concat_batches(slices) == batch

"""What old clients send, and what their parsers can take."""

import asyncio
import socket
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from old_client import read_answer

from rgma.catalog import tables
from rgma.catalog.schema import Schema
from rgma.language.parser import parse
from rgma.model.errors import RgmaError
from rgma.model.table import Name
from rgma.rgma6 import inserts
from rgma.rgma6.request import read_form

COLUMNS = "i INTEGER, d DOUBLE, v VARCHAR(9), day DATE, t TIME, ts TIMESTAMP"
TABLE = tables.define("t", Name("default", "t"), parse(f"CREATE TABLE t ({COLUMNS})"))
SCHEMA = Schema({}, {"default.t": TABLE}, {}, {}, {}, {})
LITERALS = [
    "1",
    "-07",
    "+3",
    "1.9",
    "-.5",
    "1.",
    "1e2",
    "NULL",
    "null",
    "''",
    "'a''b'",
    "'1'",
    "'a",
    "TRUE",
    "'x),('",
]
LITERALS += ["'2020-01-02'", "'01:02:03.5'", "'2020-01-02 01:02:03'", "'2020-01-02 01:02:03.123456789'"]


@given(
    st.lists(
        st.sampled_from(
            ["a", "=", "&", "+", " ", "%", "%41", "%3D", "%26", "%C3%A9", "é", "\n", "%00", "a=", "4", "_"]
        )
    )
)
def test_a_form_is_read_as_the_standard_library_reads_it(pieces):
    form = "".join(pieces)
    if "\ufffd" not in str(expected := parse_qs(form, keep_blank_values=True)):
        found = read_form(form.encode())
        assert {name: found[name] for name in found if name} == {
            name: expected[name] for name in expected if name
        }


@pytest.mark.parametrize("column", TABLE.by_name)
def test_both_readers_of_inserts_agree(column):
    for literal in LITERALS:
        sql = f"INSERT INTO default.t ({column}) VALUES ({literal})"
        runs, error = asyncio.run(inserts.runs([sql], SCHEMA.stored_table))
        if error:
            with pytest.raises(RgmaError):
                inserts.read_one(sql, SCHEMA.stored_table)
        else:
            [[fast]], [[plain]] = runs[0].values.values(), inserts.read_one(sql, SCHEMA.stored_table)[2]
            assert fast == plain or float(fast) == float(plain), sql


def test_literals_are_cut_as_the_original_cuts_them(old):
    table = old.table("id INTEGER PRIMARY KEY, t TIME(3), ts TIMESTAMP(9), v VARCHAR(3)")
    row = "(-1.9, '01:02:03.999', /* c */ '2020-01-02 01:02:03.120000999', '') ;"
    old.producer(table).insert(table, row, columns="id, t, ts, v")
    assert old.rows(f"SELECT id, t, ts, v FROM default.{table}") == [
        ["-1", "01:02:03", "2020-01-02 01:02:03.12", ""]
    ]


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("INSERT INTO {t} (id) VALUES (9)", "VDB"),
        ("INSERT INTO default.{t} VALUES (9, 'a')", "list its columns"),
        ("INSERT INTO default.{t} (id) VALUES (9), (10)", "one row"),
        ("INSERT INTO default.{t} (id) VALUES (4 + 5)", "literals"),
        ("INSERT INTO default.{t} (id, note) VALUES (99999999999, 'a')", "outside"),
        ("INSERT INTO default.{t} (id, note) VALUES (9, '" + "x" * 201 + "')", "201 characters"),
    ],
)
def test_a_long_list_keeps_the_rows_before_its_first_failure(old, statement, complaint):
    table = old.table()
    good = [f"INSERT INTO default.{table} (id, note) VALUES ({n}, 'a')" for n in range(300)]
    late = f"INSERT INTO default.{table} (id, note) VALUES (NULL, 'a')"
    answer = old.producer(table).call("insert", insert=[*good, statement.format(t=table), late, *good])
    assert (answer.tag, answer.succeeded) == ("p", 300) and complaint in answer.message
    assert old.node.value(f"SELECT count(*) FROM history({table})") == 300


def test_a_list_may_mix_tables_and_columns(old):
    one, two = old.table(), old.table()
    producer = old.producer(one)
    producer.call("declareTable", tableName=f"default.{two}", lrpSec=60)
    shapes = [
        f"{one} (id) VALUES ({{}})",
        f"{one} (NOTE, id) VALUES ('x', {{}})",
        f"{two} (id) VALUES ({{}})",
    ]
    statements = [f"INSERT INTO default.{shapes[n % 3].format(n)}" for n in range(30)]
    assert producer.call("insert", insert=statements).value == "OK"
    assert old.node.rows(f"FROM history({one})") == [
        [n, "x" if n % 3 else None] for n in range(30) if n % 3 < 2
    ]
    assert old.node.value(f"SELECT count(*) FROM {two}") == 10


def exchange(node, head, body=b""):
    url = urlsplit(node.url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as connection:
        connection.sendall(
            f"{head}\r\nHost: x\r\nConnection: close\r\nAuthorization: Bearer {node.token}\r\n\r\n".encode()
            + body
        )
        return b"".join(iter(lambda: connection.recv(65_536), b""))


def test_a_megabyte_of_inserts_fits_the_url_of_a_post_without_a_length(old):
    table = old.table()
    statements = [f"INSERT INTO default.{table} (id, note) VALUES ({n}, '{'/' * 55}')" for n in range(10_000)]
    query = urlencode({"connectionId": old.producer(table).id, "insert": statements}, doseq=True)
    assert sum(map(len, statements)) > 2**20
    reply = exchange(old.node, f"POST /R-GMA/PrimaryProducerServlet/insert?{query} HTTP/1.1")
    assert b"\r\nContent-Length: " in reply and reply.endswith(b"\r\n\r\n<r><v>OK</v><e/></r>")
    consumer = old.consumer(f"SELECT id FROM default.{table} ORDER BY id", "history")
    assert consumer.take().rows == [[str(n)] for n in range(10_000)]
    assert len(old.consumer(f"FROM {table}", "latest").take(1).rows) == 1000


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_javas_form_has_bare_spaces_and_accents(old, encoding):
    table = old.table()
    statement = f"INSERT INTO default.{table} (id, note) VALUES (1, 'né %2B %25;')"
    body = f"connectionId={old.producer(table).id}&insert={statement}"
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = old.node.request("POST", "/R-GMA/PrimaryProducerServlet/insert", body.encode(encoding), headers)
    assert read_answer(reply).value == "OK"
    assert old.node.rows(f"SELECT note FROM {table}") == [["né + %;"]]


def test_replies_have_only_the_five_entities_and_no_control_characters(old):
    select = "SELECT 'a' || chr(1) || chr(13) || '<é>&\"''' || chr(65535), NULL, ''"
    id = old.consumer(select, "latest").id
    reply = old.node.request("GET", f"/R-GMA/ConsumerServlet/pop?connectionId={id}&maxCount=9")
    assert reply.body.decode() == '<r c="3"><e/><v>a\r&lt;é&gt;&amp;&quot;&apos;</v><n/><v></v></r>'
    assert reply.headers["Content-Type"] == "text/xml; charset=UTF-8"


def test_a_refused_caller_is_told_in_xml(old):
    headers = {"Authorization": None}
    assert read_answer(old.node.request("GET", "/R-GMA/RGMAService/getVersion", headers=headers)).tag == "p"


@pytest.mark.parametrize(
    "columns",
    [
        "a INT PRIMARY KEY",
        "a INTEGER PRIMARY KEY, b REAL NOT NULL",
        "a VARCHAR PRIMARY KEY",
        '"a" REAL PRIMARY KEY',
    ],
)
def test_definitions_keep_to_the_old_grammar(old, columns):
    assert old.schema("createTable", createTableStatement=f"CREATE TABLE never ({columns})").tag == "p"


@pytest.mark.parametrize(
    "predicate", ["id = 1", "WHERE id > 1", "WHERE id = -1", "WHERE id = '1'", "WHERE (id = 1)"]
)
def test_predicates_keep_to_the_old_grammar(old, predicate):
    producer, other = old.producer(old.table()), old.table()
    assert (
        producer.call("declareTable", tableName=f"default.{other}", predicate=predicate, lrpSec=1).tag == "p"
    )
    good = "where id=1 and note='a = b'"
    assert producer.call("declareTable", tableName=f"default.{other}", predicate=good, lrpSec=1).value == "OK"


@pytest.mark.parametrize("column", ["comment", "show"])
def test_a_rule_or_predicate_may_start_with_a_column_named_as_a_statement(old, column):
    table = old.table(f"{column} INTEGER PRIMARY KEY", ["::W", f"WHERE {column} = 1::R"])
    old.producer(table, predicate=f"WHERE {column} = 1").insert(table, "(1)", columns=column)
    assert old.rows(f"SELECT {column} FROM default.{table}") == [["1"]]


def test_a_memory_stores_name_is_ignored(old):
    old.producer(old.table(), type="memory", logicalName="from_c")
    assert "from_c" not in str(old.call("RGMAService/listTupleStores").rows)

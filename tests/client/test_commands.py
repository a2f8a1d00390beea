import argparse
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rgma
from rgma.cli import main, shell
from rgma.cli.script import Splitter, split

SHELL = Path(sys.executable).with_name("rgma-shell")


def test_every_command_and_option_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    parsers = [main.build_parser(), shell.build_parser()]
    for parser in parsers:
        assert parser.prog in page
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
            elif not isinstance(action, argparse._HelpAction):
                assert all(option in page for option in action.option_strings)


def test_version(run):
    assert run("python", "-m", "rgma.cli", "--version").out == f"rgma {rgma.__version__}\n"


def test_commands_find_the_users_own_node(own_node, run):
    assert run("rgma", "token").out == f"{own_node.token}\n"
    assert run("rgma-shell", "-c", "SELECT 1 AS n", "--format", "csv").out.split() == ["n", "1"]
    for file, *flags in [("worker.token",), ("join.token", "--trusted")]:
        assert run("rgma", "token", "join", *flags).out.split() == (own_node.data / file).read_text().split()
    own_node.kill()
    assert run("rgma", "token", "--data", own_node.data).out == f"{own_node.token}\n"
    for done in [run("rgma", "token"), run("rgma-shell", "-c", "SELECT 1")]:
        assert (done.returncode, done.out) == (1, "")
        assert "rgma serve" in done.err


def test_load_takes_each_format_and_counts_keys(db, node, create, run, tmp_path):
    table = create("(k TEXT PRIMARY KEY, v INTEGER)")
    (tmp_path / "a.CSV").write_text("k,v\n0870,1\n0870,2\n")
    (tmp_path / "b.jsonl").write_text('{"k": "b", "v": 3}\n')
    pq.write_table(pa.table({"k": ["c"]}), tmp_path / "c.parquet")
    with pa.ipc.new_file(tmp_path / "d.arrow", pa.schema({"k": pa.string()})) as writer:
        writer.write(pa.table({"k": ["d"]}))
    files = [tmp_path / name for name in ["a.CSV", "b.jsonl", "c.parquet", "d.arrow"]]
    done = run("rgma", "load", table, *files, at=node)
    first, second, *_ = done.out.splitlines()
    assert (done.returncode, done.err) == (0, "")
    assert f"2 rows into {table}, with 1 distinct key." in first
    assert f"history({table})" in first and "history" not in second
    rows = db.query(f"SELECT * FROM {table} ORDER BY k").fetchall()
    assert rows == [("0870", 2), ("b", 3), ("c", None), ("d", None)]


@pytest.mark.parametrize("piped", [False, True])
def test_load_stores_a_file_once_when_the_reply_is_lost(db, create, relay, run, tmp_path, piped):
    table, path = create("(n INTEGER)"), tmp_path / "n.txt"
    path.write_text("n\n" + "1234567\n" * 300_000)
    relay.writes_to_leave_unanswered = 1
    done = run(
        "rgma", "load", table, "-" if piped else path, "--format", "csv", at=relay, input=path.read_bytes()
    )
    assert done.out.endswith(f"loaded 300,000 rows into {table}.\n")
    assert db.query(f"SELECT count(*) FROM {table}").fetchall() == [(300_000,)]


def test_load_names_what_is_wrong(db, node, create, run, tmp_path):
    table, good, bad = create("(n INTEGER)"), tmp_path / "good.csv", tmp_path / "bad.csv"
    good.write_text("n\n1\n")
    bad.write_text("n\n1\nseven\n" + "1\n" * 5_000_000)
    for arguments, message in [
        (["no_such_table", good], "no_such_table"),
        ([table, good, tmp_path / "absent.csv"], "absent.csv"),
        ([table, "-"], "--format"),
        ([table, bad], "bad.csv: Row 2: 'seven'"),
    ]:
        done = run("rgma", "load", *arguments, at=node)
        assert done.returncode == 1
        assert message in done.err
    assert db.query(f"SELECT count(*) FROM {table}").fetchall() == [(0,)]


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 'a;''b'",
        'SELECT 1 AS "a;""b"',
        r"SELECT e'a\';b'",
        r"SELECT date'\'",
        "SELECT $$a;b$$, $x$ $$; $x$, $1",
        "SELECT 1 -- it's; fine\r\n + 1",
        "SELECT /* a; /* b; */ c; */ 'x;\ny'",
    ],
)
def test_only_a_bare_semicolon_ends_a_statement(statement):
    script = f"-- first\r\n;{statement};;\n/* last */ SELECT 2\n"
    expected = [(statement, 2), ("SELECT 2\n", 3 + statement.count("\n"))]
    splitter = Splitter()
    by_line = [found for line in script.splitlines(keepends=True) for found in splitter.feed(line)]
    assert split(script) == by_line + splitter.finish() == expected


def test_an_unclosed_comment_is_not_skipped_in_silence():
    assert split("SELECT 1; -- done") == [("SELECT 1", 1)]
    assert split("SELECT 1; /* open; SELECT 2;")[1].sql == "/* open; SELECT 2;"


def test_a_table_shows_values_exactly_and_safely(node, run):
    sql = """SELECT 9007199254740993 AS big, 1.10 AS exact, '日本' AS wide, NULL AS none, 'NULL' AS word,
                    [true] AS list, chr(27) || '[2J' || chr(10) || chr(155) AS "control" """
    assert run("rgma-shell", "-c", sql, at=node).out.splitlines() == [
        "             big | exact | wide | none | word   | list   | control",
        "-----------------+-------+------+------+--------+--------+--------------",
        r"9007199254740993 |  1.10 | 日本 | NULL | 'NULL' | [true] | \x1b[2J\n\x9b",
        "(1 row)",
    ]


def test_a_script_stops_at_its_first_error(db, node, create, run, tmp_path):
    table, path = create("(s TEXT)"), tmp_path / "script.sql"
    lines = [f"\ufeffINSERT INTO {table} VALUES ('é;');", "-- next", "SELEKT 1;", f"DROP TABLE {table};"]
    path.write_bytes("\r\n".join(lines).encode())
    for done in [run("rgma-shell", "-f", path, at=node), run("rgma-shell", at=node, input=path.read_bytes())]:
        assert (done.returncode, done.out) == (1, "Inserted 1 row.\n")
        assert ", line 3: " in done.err
    assert db.query(f"SELECT s FROM {table}").fetchall() == [("é;",), ("é;",)]


def test_a_format_is_passed_through(node, create, run):
    table = create("(n INTEGER)")
    sql = f"INSERT INTO {table} VALUES (7); SELECT n FROM {table}"
    done = run("rgma-shell", "--format", "arrow", "--timeout", "5", "--partial", "-c", sql, at=node)
    assert pa.ipc.open_stream(done.stdout).read_all().to_pydict() == {"n": [7]}


def test_a_subscription_prints_rows_as_they_come(db, node, create):
    table = create("(host TEXT)")
    environment = os.environ | {"RGMA_URL": node.url, "RGMA_TOKEN": node.token}
    command = [SHELL, "-c", f"SUBSCRIBE SELECT host FROM {table}"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["host\n", "----\n"]
            db.execute(f"INSERT INTO {table} VALUES ('n1')")
            assert process.stdout.readline() == "n1\n"
        finally:
            process.send_signal(signal.SIGTERM)


def test_the_prompt_goes_on_after_an_error(node):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"SELEKT;\nSELECT 6 *\n7 AS answer;\nquit\n")
    environment = os.environ | {"RGMA_URL": node.url, "RGMA_TOKEN": node.token}
    done = subprocess.run(
        [SHELL], stdin=terminal, env=environment, capture_output=True, text=True, timeout=30
    )
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 0
    assert done.stderr
    assert "rgma> rgma>    -> answer\n------\n    42\n" in done.stdout

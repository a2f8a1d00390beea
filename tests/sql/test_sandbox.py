"""SQL reaches tables and nothing else. Every file and port that these queries name is the test's own."""

import socket

import pytest
from harness import NodeProcess

SECRET = "not-for-sql"
REFUSALS = {"unsupported", "unknown_table", "syntax_error", "invalid_statement"}

READS = [
    *(
        f"FROM {function}('{{file}}')"
        for function in ("read_text", "read_blob", "read_csv", "glob", "sniff_csv")
    ),
    "FROM read_parquet('{data}/**/*.parquet')",
    "FROM read_csv('{url}')",
    "FROM '{url}'",
    "FROM '{file}'",
    'FROM "{file}"',
    "FROM '{data}/**/*.parquet'",
    "FROM query('SELECT 1')",
    "FROM query_table('t')",
    "FROM system.main.\"READ_TEXT\"('{file}')",
    "FROM t, LATERAL (FROM read_text('{file}'))",
    "SELECT 1 ORDER BY (SELECT content FROM read_text('{file}'))",
    "SELECT 1 LIMIT (SELECT count(*) FROM '{file}')",
    "SELECT * REPLACE ((FROM '{file}') AS k) FROM t",
    "SELECT sum(k) FILTER (EXISTS (FROM '{file}')) OVER () FROM t",
    "FROM range((SELECT count(*) FROM '{file}'))",
    "FROM (DESCRIBE '{file}')",
    "FROM (SUMMARIZE '{file}')",
    "PIVOT '{file}' ON a IN (1)",
    "FROM history(t, (FROM '{file}'))",
    # A CTE hides a name only where it is in scope.
    'WITH "{file}" AS (FROM "{file}") FROM "{file}"',
    'WITH a AS (FROM "{file}"), "{file}" AS (SELECT 1) FROM a',
    'FROM (WITH "{file}" AS (SELECT 1) SELECT 1), "{file}"',
    'WITH RECURSIVE "{file}" AS (FROM "{file}" UNION SELECT \'a\') FROM "{file}"',
    "(WITH duckdb_views AS (SELECT 1) SELECT 1) UNION SELECT count(*) FROM duckdb_views",
    "WITH duckdb_views AS (SELECT 1) FROM main.duckdb_views",
    "WITH read_text AS (SELECT 1) FROM read_text('{file}')",
    *(
        f"FROM {name}"
        for name in ("duckdb_settings()", "duckdb_views", "sqlite_master", "pg_catalog.pg_settings")
    ),
    *(
        f"FROM {name}"
        for name in ("system.information_schema.tables", "pragma_database_list", "(SHOW ALL TABLES)")
    ),
    "SELECT current_setting('temp_directory')",
    "SELECT 'temp_directory'.current_setting()",
    "SELECT list_transform(['threads'], lambda x: current_setting(x))",
    *(
        f"SELECT {call}"
        for call in ("getenv('RGMA_UNSET')", "getvariable('a')", "current_query()", "nextval('s')")
    ),
    *(f"SELECT {call}" for call in ("sleep_ms(1)", "write_log('a')", "json_serialize_plan('SELECT 1')")),
    "SELECT system.main.repeat('a', 2)",
]
STATEMENTS = [
    "COPY t TO '{out}'",
    "COPY t FROM '{file}'",
    "EXPORT DATABASE '{out}'",
    "ATTACH '{out}'",
    "INSTALL httpfs FROM '{url}'",
    "LOAD '{file}'",
    "SET threads = 1",
    "RESET memory_limit",
    "PRAGMA database_list",
    "CALL duckdb_settings()",
    "USE system",
    "CREATE MACRO m() AS 1",
    "CREATE SECRET (TYPE http)",
    "PREPARE p AS SELECT 1",
    "WITH gone AS (DELETE FROM t RETURNING *) FROM gone",
    "WITH c AS (SELECT 1) INSERT INTO t FROM c",
    "SELECT 1; DROP TABLE t",
    "SELECT 1 /* /* */ ' */; DROP TABLE t; --'",
    r"SELECT e'\''; DROP TABLE t; --'",
    "SELECT $$'$$; DROP TABLE t; --'",
    "SELECT 1 --\r; DROP TABLE t",
    "EXPLAIN SELECT 1; DROP TABLE t",
    "INSERT INTO t VALUES (2); DROP TABLE t",
]
PLACES = [
    "EXPLAIN ANALYZE {}",
    "DESCRIBE {}",
    "CREATE VIEW v AS {}",
    "INSERT INTO t {}",
    "INSERT INTO t VALUES (({}))",
    "DELETE FROM t WHERE EXISTS ({})",
    "SUBSCRIBE SELECT ({}) FROM t",
]


@pytest.fixture(scope="module")
def refuses(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    file, out = folder / "private.csv", folder / "out"
    file.write_text(f"a\n{SECRET}\n")
    with NodeProcess(folder / "data") as node, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/rows.csv"
        for sql in ("CREATE TABLE t (k INT PRIMARY KEY)", "INSERT INTO t VALUES (1)", "CHECKPOINT"):
            node.sql(sql)

        def check(sql):
            reply = node.post(sql.format(file=file, out=out, url=url, data=node.data))
            # DuckDB's own locks would say query_failed: these must not get that far.
            assert reply.error["code"] in REFUSALS, reply.body
            assert SECRET.encode() not in reply.body
            assert not out.exists()
            with pytest.raises(BlockingIOError):
                listener.accept()
            assert node.rows("FROM t") == [[1]]

        yield check


@pytest.mark.parametrize("sql", READS + STATEMENTS)
def test_sql_that_reaches_outside_is_refused(refuses, sql):
    refuses(sql)


@pytest.mark.parametrize("place", PLACES)
def test_every_statement_that_holds_a_query_checks_it(refuses, place):
    for query in ("FROM read_text('{file}')", "FROM '{file}'", "SELECT current_setting('threads')"):
        refuses(place.format(query))


def test_a_cte_may_take_any_name(node):
    assert node.rows("WITH duckdb_views AS (SELECT 7) FROM duckdb_views") == [[7]]
    assert (
        node.value(
            "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 4) SELECT sum(n) FROM r"
        )
        == 10
    )


def test_plans_and_errors_name_no_paths(node):
    for sql in ("CREATE TABLE pathless (s TEXT)", "INSERT INTO pathless VALUES ('a')", "CHECKPOINT pathless"):
        node.sql(sql)
    plan = node.post("EXPLAIN ANALYZE SELECT max(s) FROM pathless")
    assert plan.status == 200 and b"pathless" in plan.body
    failures = [
        node.post(f"SELECT {item} FROM pathless") for item in ("s::INT", "filename", "file_row_number")
    ]
    assert [reply.error["code"] for reply in failures] == ["query_failed"] * 3
    for reply in (plan, *failures):
        assert node.data.parent.name.encode() not in reply.body

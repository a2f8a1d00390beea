"""/metrics, read by Prometheus's own Python parser."""

import math
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families


def get(node, token=None, **query):
    return node.request(
        "GET", f"/metrics?{urlencode(query)}", None, {"Authorization": f"Bearer {token or node.token}"}
    )


def scrape(node, **query):
    reply = get(node, **query)
    assert reply.status == 200, reply.body
    families = text_string_to_metric_families(reply.body.decode())
    return {(s.name, *s.labels.items()): s.value for family in families for s in family.samples}


def test_the_node_counts_what_it_does(node, name):
    node.sql(f"CREATE TABLE {name} (n INTEGER)")
    before = scrape(node)
    node.sql(f"INSERT INTO {name} VALUES (1), (2)")
    node.post("SELECT error('no')")
    after, table, failed = scrape(node), ("table", name), ("rgma_queries_total", ("state", "failed"))
    assert after["rgma_published_rows_total", table] == after["rgma_table_rows", table] == 2
    assert after[failed] == before[failed] + 1
    assert after["rgma_nodes", ("state", "up")] == 1
    assert after["process_resident_memory_bytes",] > 50e6


def test_a_caller_sees_only_what_they_may_read(node, name):
    node.sql(f"CREATE TABLE {name} (site TEXT, n INTEGER)")
    node.sql(f"INSERT INTO {name} VALUES ('RAL', 1), ('CERN', 2)")
    node.sql(f"GRANT SELECT ON {name} TO scraper WHERE site = 'RAL'")
    token = node.issue("scraper")["token"]
    assert name.encode() not in get(node, token).body
    assert scrape(node, token=token, q=f"FROM {name}") == {("rgma_query_n", ("site", "RAL")): 1}
    assert get(node, "wrong").status == 401


def test_columns_become_samples_and_labels(node):
    text = 'a"\\n\n} 1\né'
    sql = f"""SELECT '{text}' AS "__name__", NULL::TEXT AS "2 b", 7 AS pid, true AS up, NULL::INT AS unknown,
              '-inf'::DOUBLE AS low, 0.1::REAL AS r, count(*), TIMESTAMP '1970-01-01 00:01:00.5' AS seen"""
    labels = ("name", text), ("_2_b", ""), ("pid", "7")
    wanted = {"up": 1, "low": -math.inf, "r": 0.1, "count_star": 1, "seen_seconds": 60.5}
    assert scrape(node, q=sql, name="my", labels="PID") == {
        (f"my_{k}", *labels): v for k, v in wanted.items()
    }
    assert scrape(node, q="SELECT 'x' AS v") == {("rgma_query_info", ("v", "x")): 1}
    assert scrape(node, q="SELECT 1 AS n WHERE false") == {}
    many = scrape(node, q="SELECT range AS id, nullif(range, 5) AS n FROM range(17000)", labels="id")
    assert len(many) == 16_999 and many["rgma_query_n", ("id", "16999")] == 16_999


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"q": "FROM range(2000)"}, "Several rows have the labels {}"),
        ({"q": "FROM (VALUES (NULL, 1), ('', 2)) t(k, n)"}, 'the labels {k=""}'),
        ({"q": 'SELECT 1 AS "a b", 2 AS a_b'}, "would both be rgma_query_a_b"),
        ({"q": "SELECT 1 AS pid", "labels": "pids"}, "Did you mean pid?"),
        ({"q": "SELECT 1", "name": "a\nb"}, "name is a letter"),
        ({"q": "DROP TABLE IF EXISTS t"}, "only reads"),
        ({"q": "SUBSCRIBE SELECT * FROM rgma.nodes"}, "never ends"),
        ({"name": "a"}, "for a query"),
    ],
)
def test_what_prometheus_would_misread_is_refused(node, query, message):
    assert message in get(node, **query).error["message"]

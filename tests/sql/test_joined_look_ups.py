"""A look-up through a view's join gives what DuckDB does, without it."""

import random

from harness import Http

from rgma.catalog.access import UNLIMITED
from rgma.catalog.declared import first_schema
from rgma.mediator.mediator import Mediator
from rgma.monitor.service import MONITOR

COLUMNS = ["*", "url, id", "HOST, site, site"]


def test_only_a_look_up_by_the_first_column_of_the_key_takes_the_short_cut():
    mediator = Mediator(first_schema([], [MONITOR]))
    quick = {"gid = $1": True, "host = $1": False, "gid > $1": False, "gid = $1 LIMIT 1": False}
    for clauses, is_quick in quick.items():
        route = mediator.route(f"SELECT * FROM monitor.job_locations WHERE {clauses}", UNLIMITED, None)
        assert bool(route.joined) is is_quick


def test_it_equals_duckdb_as_rows_change_and_under_rules(node):
    node.sql("CREATE SCHEMA joined")
    node.sql("CREATE TABLE joined.a (id TEXT, host TEXT, node TEXT, PRIMARY KEY (id, host))")
    node.sql("CREATE TABLE joined.b (node TEXT PRIMARY KEY, site TEXT, address TEXT)")
    node.sql("GRANT SELECT ON joined.a TO jo WHERE host <> 'h0'")
    node.sql("GRANT SELECT ON joined.b TO jo WHERE site = 's1'")
    node.sql("GRANT CREATE ON SCHEMA joined TO jo")
    jo = Http()
    jo.url, jo.token = node.url, node.request("POST", "/tokens", '{"name": "jo"}').json()["token"]
    view = "SELECT a.id, a.host, n.site, n.address AS url FROM joined.a JOIN joined.b n ON a.node = n.node"
    node.sql(f"CREATE VIEW joined.whole AS {view}")
    jo.sql(f"CREATE VIEW joined.ruled AS {view}")
    pick, rows_seen = random.Random(1).choice, 0
    for step in range(28):
        ids, hosts, nodes = [f"{prefix}{pick(range(3))}" for prefix in "jhn"]
        node.sql("INSERT INTO joined.a VALUES (?, ?, ?)", [ids, hosts, pick([nodes] * 5 + [None])])
        node.sql("INSERT INTO joined.b VALUES (?, ?, ?)", [pick(["n0", "n1"]), pick(["s0", "s1"]), str(step)])
        if step % 7 == 6:
            node.sql(
                pick(["DELETE FROM joined.a WHERE host = 'h1'", "DELETE FROM joined.b WHERE node = 'n0'"])
            )
        name = pick(["whole", "ruled"])
        sql = f"SELECT {pick(COLUMNS)} FROM joined.{name} WHERE id = '{pick([ids, 'j0', 'none'])}'"
        quick, plain = node.sql(sql), node.sql(f"{sql} ORDER BY ALL")
        assert quick["columns"] == plain["columns"] and sorted(quick["rows"]) == plain["rows"], sql
        rows_seen += len(quick["rows"])
    assert rows_seen > 5

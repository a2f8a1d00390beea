"""One caller cannot take all of a node."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import NodeProcess
from observing import Subscriber, eventually, refusal
from test_rules import signed_in

CONFIG = "[limits]\nqueries = 2\ncaller_queries = 1\ncaller_subscriptions = 1\ncaller_producers = 2"
ENDLESS = "SELECT count(*) FROM range(1000000000000)"


def test_each_caller_has_a_share(tmp_path):
    with NodeProcess(tmp_path / "data", config=CONFIG) as node, ThreadPoolExecutor() as pool:
        node.sql("CREATE TABLE t (n INTEGER)")
        node.sql("GRANT SELECT, INSERT ON t TO PUBLIC")
        greedy, modest = signed_in(node, "greedy"), signed_in(node, "modest")

        def declare(caller, id):
            return caller.request("PUT", f"/producers/{id}", json.dumps({"table": "t"})).status

        assert [declare(greedy, id) for id in "abac"] + [declare(modest, "c")] == [200, 200, 200, 429, 200]
        greedy.request("DELETE", "/producers/a")
        assert declare(greedy, "c") == 200

        with Subscriber(greedy, "FROM t"), Subscriber(modest, "FROM t"):
            assert refusal(greedy.post("SUBSCRIBE FROM t")) == (429, "busy")

        slow = [pool.submit(greedy.post, ENDLESS, query="timeout=3") for _ in range(3)]
        eventually(lambda: node.value("SELECT count(*) FROM rgma.queries WHERE sql = ?", [ENDLESS]) == 3)
        assert modest.value("SELECT count(*) FROM t") == 0
        assert not any(query.done() for query in slow)

"""What the tests of federations share."""

import json
import shutil

from harness import stopped
from observing import eventually


def ask(node, sql, query=""):
    """The rows, the missing nodes, and the nodes in as_of. The headers must agree with the body."""
    reply = node.post(sql, query=query)
    assert reply.status == 200, reply.body
    body = reply.json()
    assert json.loads(reply.headers["Rgma-Missing"]) == body["missing"]
    assert json.loads(reply.headers["Rgma-As-Of"]) == body["as_of"]
    return body["rows"], body["missing"], sorted(body["as_of"])


def lacks(node, sql, query=""):
    """The nodes for want of which a statement fails."""
    reply = node.post(sql, query=query)
    error = reply.error
    assert (reply.status, error["code"], error["retry"]) == (503, "missing", True), error
    assert "Retry-After" in reply.headers and all(name in error["message"] for name in error["missing"])
    return error["missing"]


def values(node, sql):
    return [value for [value] in node.rows(sql)]


def history(node, table="t"):
    return values(node, f"SELECT v FROM history({table}) ORDER BY v")


def publish(node, table, rows, where=None):
    """Through a producer that promises `where`, if that is given."""
    headers = where and node.declare(f"{table}-producer", table, where)
    reply = node.post(f"INSERT INTO {table} VALUES {rows}", headers=headers)
    assert reply.status == 200, reply.body


def caught_up(node):
    eventually(lambda: set(values(node, "SELECT lag FROM rgma.archives WHERE kind = 'archive'")) == {0})


def in_touch(*nodes):
    """Wait until each has a link to the catalog's node again."""
    for node in nodes:
        eventually(lambda node=node: not node.sql("FROM rgma.nodes")["as_of"])


def steps(node, sql):
    """The nodes of each kind of step in an EXPLAIN."""
    found = {}
    for step, name, *_ in node.rows(sql):
        found.setdefault(step, set()).add(name)
    return found


def wipe(node):
    with stopped(node):
        shutil.rmtree(node.data)


def back_up(node):
    with stopped(node):
        shutil.copytree(node.data, node.data.with_suffix(".copy"))


def put_back(node):
    """Restore a stopped node's folder."""
    shutil.rmtree(node.data)
    shutil.copytree(node.data.with_suffix(".copy"), node.data)


def forget(node, name, query=""):
    return node.request("DELETE", f"/nodes/{name}?{query}")

"""Callers who are not admins, and who do not trust each other."""

import json

import pytest
from harness import Http, NodeProcess
from old_client import SECONDARY, OldClient, Resource, eventually


def signed_in(node, name, **terms):
    caller = Http()
    caller.url = node.url
    caller.token = node.request("POST", "/tokens", json.dumps({"name": name, **terms})).json()["token"]
    return OldClient(caller)


@pytest.fixture(scope="module")
def callers(node):
    node.sql("GRANT CREATE ON SCHEMA default TO old_ann")
    return signed_in(node, "old_ann"), signed_in(node, "old_bob")


def test_rules_name_the_caller(callers):
    ann, bob = callers
    table = ann.table(rules=["WHERE note = [DN]::RW"])
    ann.producer(table).insert(table, "(1, 'old_ann')")
    secondary = bob.producer(table, SECONDARY)
    statements = [
        f"INSERT INTO default.{table} (id, note) VALUES (2, '{name}')" for name in ("old_bob", "old_ann")
    ]
    answer = bob.producer(table).call("insert", insert=statements)
    assert (answer.tag, answer.succeeded) == ("p", 1)
    select = f"SELECT id FROM default.{table}"
    assert bob.rows(select) == bob.rows(select, producerConnections=secondary.connection) == [["2"]]
    assert bob.consumer(select, "continuous", timeIntervalSec=60).take(1).rows == [["2"]]
    assert ann.rows(select, "history") == [["1"]]


def test_only_the_creator_changes_a_table_or_makes_a_view_of_it(callers):
    ann, bob = callers
    table = ann.table(rules=["::W"])
    view = {"createViewStatement": f"CREATE VIEW {table}_ids AS SELECT id FROM {table}", "viewAuthz": "::R"}
    for operation, parameters in [
        ("createView", view),
        ("dropTable", {"tableName": table}),
        ("setAuthorizationRules", {"tableName": table, "tableAuthz": "::RW"}),
    ]:
        assert "has not been granted ALTER" in bob.schema(operation, **parameters).message
    assert ann.schema("createView", **view).value == "true"
    bob.producer(table).insert(table, "(1, 'hidden')")
    assert bob.rows(f"SELECT * FROM default.{table}_ids", "history") == [["1"]]
    assert ann.rows(f"SELECT * FROM default.{table}") == []


def test_resources_and_stores_are_their_owners(callers, node):
    ann, bob = callers
    table = ann.table()
    producer = ann.producer(table, logicalName="ledger")
    producer.insert(table, "(1, 'kept')")
    reader = signed_in(node, "old_ann", scopes=["SELECT"])
    for other in (bob, reader):
        assert Resource(other, producer.servlet, producer.id).call("destroy").tag == "p"
    producer.call("close")
    assert bob.call("RGMAService/listTupleStores").rows == []
    assert bob.call("RGMAService/dropTupleStore", logicalName="ledger").value == "OK"
    assert reader.call("RGMAService/dropTupleStore", logicalName="ledger").tag == "p"
    assert bob.rows(f"SELECT note FROM default.{table}") == [["kept"]]


def test_a_restricted_reader_learns_nothing_of_others(callers):
    ann, bob = callers
    table, hidden = ann.table(rules=[":[DN] = 'old_ann':RW", "WHERE id = 1::R"]), ann.table(rules=[])
    ann.producer(table, predicate="WHERE note = 'classified'")
    own = bob.producer(table)
    assert [row[1] for row in bob.registry(table)] == [own.id] and len(ann.registry(table)) == 2
    assert bob.schema("getAuthorizationRules", tableName=table).rows == [["WHERE id = 1::R"]]
    answer = own.call("insert", insert=f"INSERT INTO default.{hidden} (nota) VALUES ('x')")
    assert "has not declared" in answer.message


def test_a_resource_does_not_keep_a_group_that_its_owner_has_left(node):
    node.sql("CREATE TABLE for_ops (id INTEGER PRIMARY KEY)")
    node.sql("GRANT SELECT ON for_ops TO GROUP ops")
    made = signed_in(node, "old_dave", groups=["ops"]).consumer(
        "SELECT id FROM default.for_ops", "continuous"
    )
    assert Resource(signed_in(node, "old_dave"), made.servlet, made.id).call("pop", maxCount=1).tag == "u"


def test_a_claim_ends_with_its_grant_and_results_have_a_limit(tmp_path):
    with NodeProcess(
        tmp_path / "data", config="[rgma6]\npurge_seconds = 1\n[limits]\ncaller_disk_mb = 1"
    ) as node:
        old, eve = OldClient(node), signed_in(node, "eve")
        table = old.table(rules=[":[DN] = 'owner':RW"])
        node.sql(f"GRANT SELECT ON {table} TO eve")
        eve.producer(table, SECONDARY, hrp=10**9, logicalName="hoard").call("close")
        node.sql(f"REVOKE SELECT ON {table} FROM eve")
        old.producer(table, hrp=0).insert(table, "(1, 'brief')", lrpSec=1)
        eventually(lambda: node.rows(f"FROM history({table})") == [])
        with pytest.raises(AssertionError, match="caller_disk_mb"):
            eve.rows("SELECT range FROM range(1000000)")

"""Callers who are not admins, and who do not trust each other."""

import json

import pytest
from harness import Http
from old_client import SECONDARY, OldClient, Resource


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

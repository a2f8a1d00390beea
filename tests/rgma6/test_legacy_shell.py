"""What `rgma-shell --legacy` does for views, and over time."""

import pytest
from harness import NodeProcess
from old_client import OldClient, eventually

import rgma
from rgma.cli.shell.legacy.interpreter import Interpreter
from rgma.cli.shell.legacy.servlets import Servlets


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with NodeProcess(
        tmp_path_factory.mktemp("legacy") / "data", config="[rgma6]\ntermination_seconds = 1"
    ) as node:
        yield node


@pytest.fixture
def obey(node):
    with rgma.connect(node.url, node.token) as db:
        yield (interpreter := Interpreter(Servlets(db), "default")).obey
        interpreter.close()


def test_a_view_gains_and_loses_a_column(node, obey):
    table = (old := OldClient(node)).table()
    old.schema("createView", createViewStatement=f"CREATE VIEW {table}_v AS SELECT id FROM {table}")
    for change, has_note in [("add note", True), ("drop note", False)]:
        assert obey(f"alter view {table}_v {change}")
        assert ("note" in [row[0] for row in node.rows(f"DESCRIBE {table}_v")]) == has_note


def test_the_secondary_producer_is_kept_alive_and_the_primary_made_again(node, obey):
    table = (old := OldClient(node)).table()

    def producers():
        found = old.call(
            "RegistryServlet/getAllProducersForTable", vdbName="default", canForward=True, tableName=table
        )
        return {is_secondary: id for _, id, is_secondary, *_ in found.rows}

    assert obey(f"set sp table {table}") and obey(f"insert into {table} values (1, 'before')")
    secondary = producers()["true"]
    eventually(lambda: len(old.schema("getProperty", name="resources").rows) == 1)
    assert obey(f"insert into {table} values (2, 'after')")
    assert producers()["true"] == secondary
    assert node.rows(f"SELECT id FROM history({table}) ORDER BY id") == [[1], [2]]

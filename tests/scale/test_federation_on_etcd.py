"""The federation's own tests of queries, on two keepers and a child."""

import uuid

import pytest
from harness import JOIN_TOKEN, Federation, NodeProcess
from test_queries_across_nodes import *  # noqa: F403

# One expects a sole keeper, and the other is slow.
del test_the_system_tables_cover_every_node, test_changes_of_other_tables_disturb_no_reader  # noqa: F821


@pytest.fixture(scope="module")
def grid(etcd, tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("grid")) as nodes:
        for name in ("hub", "a"):
            arguments = ("--name", name, "--site", name.upper(), "--catalog", etcd.url("grid"))
            keeper = NodeProcess(nodes.folder / name, *arguments, environment={"RGMA_JOIN_TOKEN": JOIN_TOKEN})
            nodes.nodes[name] = nodes.enter_context(keeper)
        nodes.add("b", "--site", "B")
        yield list(nodes.nodes.values())


@pytest.fixture
def create(grid):
    def create_table(definition="(k TEXT PRIMARY KEY, v BIGINT)"):
        grid[0].sql(f"CREATE TABLE {(name := f't_{uuid.uuid4().hex[:12]}')} {definition}")
        return name

    return create_table

import uuid

import pytest
from clocked import ClockedFederation
from harness import Federation


@pytest.fixture(scope="session")
def grid(tmp_path_factory, _home_of_its_own):
    """The processes hub, a and b, which tests share and must leave running."""
    with Federation(tmp_path_factory.mktemp("grid")) as federation:
        yield [federation.add(name, "--site", name.upper()) for name in ("hub", "a", "b")]


@pytest.fixture
def create(grid):
    """Makes tables on the shared nodes, and drops them afterwards."""
    hub, names = grid[0], []

    def create_table(definition="(k TEXT PRIMARY KEY, v BIGINT)"):
        names.append(f"t_{uuid.uuid4().hex[:12]}")
        hub.sql(f"CREATE TABLE {names[-1]} {definition}")
        return names[-1]

    yield create_table
    for name in names:
        hub.sql(f"DROP TABLE IF EXISTS {name} CASCADE")


@pytest.fixture
def nodes(tmp_path, caplog):
    """A federation of the test's own, with no nodes yet."""
    with ClockedFederation(tmp_path) as federation:
        yield federation
    faults = [record for record in caplog.get_records("call") + caplog.records if record.levelname == "ERROR"]
    assert not faults

import pytest
from harness import NodeProcess
from old_client import OldClient


@pytest.fixture(scope="session")
def node(tmp_path_factory, _home_of_its_own):
    """Not the one that other tests share, since these leave producers and grants behind."""
    with NodeProcess(tmp_path_factory.mktemp("rgma6") / "data") as node:
        yield node


@pytest.fixture
def old(node):
    return OldClient(node)

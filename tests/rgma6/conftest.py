import pytest
from old_client import OldClient


@pytest.fixture
def old(node):
    return OldClient(node)

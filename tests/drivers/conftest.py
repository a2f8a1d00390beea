import uuid

import pytest


@pytest.fixture
def name(node):
    """A name for a table on the shared node, which is dropped afterwards."""
    yield (name := f"t_{uuid.uuid4().hex[:12]}")
    node.sql(f"DROP TABLE IF EXISTS {name} CASCADE")

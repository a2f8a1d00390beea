import pytest
from harness import Federation


@pytest.fixture(scope="session")
def federation(tmp_path_factory, _home_of_its_own):
    with Federation(tmp_path_factory.mktemp("federation")) as federation:
        yield federation


@pytest.fixture(scope="session")
def nodes(federation):
    """Four that tests share, so each needs table names of its own."""
    return [federation.add(name) for name in "abcd"]

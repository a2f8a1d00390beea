import sys
import uuid
from pathlib import Path

import pytest
from clocked import ClockedFederation
from etcd_cluster import Cluster

sys.path.append(str(Path(__file__).parents[1] / "federation"))  # Some of its tests run here again.


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """Three members, which tests share and must leave running."""
    with Cluster(tmp_path_factory.mktemp("etcd"), 3) as cluster:
        yield cluster


@pytest.fixture
def catalog_url(etcd):
    return etcd.url(uuid.uuid4().hex)


@pytest.fixture
def nodes(tmp_path, caplog):
    with ClockedFederation(tmp_path) as federation:
        yield federation
    assert not [r for r in caplog.get_records("call") + caplog.records if r.levelname == "ERROR"]

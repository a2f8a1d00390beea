import pytest
from etcd_cluster import Cluster


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    """Three members, which tests share and must leave running."""
    with Cluster(tmp_path_factory.mktemp("etcd"), 3) as cluster:
        yield cluster

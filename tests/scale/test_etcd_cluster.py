import psutil


def test_the_tests_etcd_listens_on_loopback_alone(etcd):
    servers = [child for child in psutil.Process().children() if child.name() == "etcd"]
    listening = [c.laddr.ip for s in servers for c in s.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"] * 3 * len(etcd.members)

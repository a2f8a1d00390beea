"""Nodes that are given several URLs to join."""

import shutil

import pytest
from clocked import NodeThread
from federating import ask, caught_up, forget, values
from harness import NodeProcess, worker_token
from observing import eventually

from rgma.engine.vouching import WorkerSettings
from rgma.model.errors import PermanentError

SAMPLES = "SELECT value FROM history(monitor.metrics) ORDER BY value"


def parent_of(name, asked):
    return asked.value("SELECT parent FROM rgma.nodes WHERE name = ?", [name])


def sample(node, value):
    node.sql("INSERT INTO monitor.metrics (host, time, value) VALUES ('w', '2030-01-01', ?)", [value])


def test_a_worker_goes_on_at_a_site_like_its_own_and_both_archives_count(nodes):
    hub = nodes.add("hub")
    first, second = (nodes.add_with(name, site="RAL", join=hub.url) for name in ("first", "second"))
    worker = nodes.add_with("w", worker_token(first), join=(first.url, second.url))
    sample(worker, 1)
    caught_up(hub)
    first.stop()
    eventually(lambda: parent_of("w", hub) == "second")
    hub.sql("CREATE TABLE t (v BIGINT)")
    worker.sql("INSERT INTO t VALUES (1)")
    sample(worker, 2)
    assert values(hub, "FROM t") == [1] and ask(hub, SAMPLES) == ([[1], [2]], [], [])
    nodes.add_with("new", worker_token(first), join=(first.url, second.url))
    assert parent_of("new", hub) == "second"

    first.start()
    eventually(lambda: sorted(values(hub, "SELECT lag FROM rgma.archives")) == [0, 0])
    assert values(hub, SAMPLES) == [1, 2]
    worker.stop()
    second.stop()
    for name in ("second", "w"):
        assert forget(hub, name, "force=true").status == 200
    assert values(hub, SAMPLES) == [1]


def test_a_worker_cannot_go_to_a_site_that_vouches_for_more(nodes):
    hub = nodes.add_with("hub", site="RAL")
    lax = nodes.add_with("lax", site="RAL", join=hub.url, workers=WorkerSettings(users=("*",)))
    worker = nodes.add_with("w", worker_token(hub), join=hub.url)
    worker.stop()
    worker = nodes.add_with("w", "", join=(lax.url, hub.url))
    assert parent_of("w", hub) == "hub" and worker.value("SELECT 1") == 1
    with pytest.raises(PermanentError, match="does not take this node's join token"):
        nodes.add_with("other", worker_token(lax), join=(hub.url, hub.url))


def test_a_copy_of_a_running_worker_cannot_join_its_other_site(nodes):
    first = nodes.add_with("first", site="RAL")
    second = nodes.add_with("second", site="RAL", join=first.url)
    worker = nodes.add_with("w", worker_token(first), join=first.url)
    eventually(lambda: parent_of("w", second) == "first")
    shutil.copytree(worker.data, nodes.folder / "copy")
    with pytest.raises(PermanentError, match="copy of this folder"):
        NodeThread(nodes.folder / "copy", nodes.clock, "w", "", join=(second.url, first.url)).start()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--join", "http://127.0.0.1:1,nonsense"], "--join takes a URL"),
        (["--catalog", "etcd://root:hunter2@127.0.0.1:1"], "etcd.password_file"),
    ],
)
def test_a_bad_url_is_refused(tmp_path, arguments, cause):
    message = NodeProcess(tmp_path / "data", *arguments).refusal()
    assert cause in message and "hunter2" not in message

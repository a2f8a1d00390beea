"""Controls, and the record of a worker behind a firewall that dies."""

import shutil
import time
from types import SimpleNamespace

import pyarrow as pa
import pytest
from harness import Federation, frozen, stopped
from monitoring import control, outcome, send_control, signed_in
from observing import Subscriber, eventually, refusal


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controls")
    config = f"""
        [services.monitor.actions]
        count = ["sh", "-c", "echo >> {folder}/count; echo counted"]
        fail = ["sh", "-c", "echo no tape >&2; exit 3"]
        wait = ["sh", "-c", "echo >> {folder}/waits; exec sleep 3"]
    """
    with Federation(folder) as federation:
        site = federation.add("site", sensors=True)
        worker = federation.add("w1", config=config, worker=True, sensors=True)

        def lines(name):
            return (folder / name).read_text().count("\n") if (folder / name).exists() else 0

        yield SimpleNamespace(site=site, worker=worker, lines=lines)


def run(target, **more):
    return {"host": "w1", "action": "run", "target": target, **more}


def test_a_control_runs_once_however_often_it_is_sent(grid):
    before = grid.lines("count")
    assert control(grid.site, **run("count", dry_run=True)) == ("would run", "run count")
    assert grid.lines("count") == before
    for _ in range(3):
        send_control(grid.site, **run("count", id="once"))
    assert outcome(grid.site, "once") == ("done", "run count: counted")
    assert control(grid.site, **run("count"))[0] == "done"  # It comes after the repeats.
    assert grid.lines("count") == before + 2
    assert grid.site.rows("SELECT DISTINCT caller, by_admin FROM monitor.controls WHERE id = 'once'") == [
        ["owner", True]
    ]


@pytest.mark.parametrize(
    ("columns", "state", "message"),
    [
        (run("fail"), "failed", "exited with status 3: no tape"),
        (run("rm -rf /"), "refused", "lists no action 'rm -rf /'"),
        (run("count", value="; id"), "refused", "takes no value"),
        (run("count", expires="2001-01-01"), "expired", "too late"),
        (run("host_lod", action="set_period", value="1 s"), "refused", "Did you mean host_load?"),
        (run("host_load", action="set_period", value="1 ms"), "refused", "from 0.1 seconds"),
    ],
)
def test_outcomes(grid, columns, state, message):
    found = control(grid.site, **columns)
    assert found[0] == state and message in found[1]


def test_a_bad_control_is_refused_with_its_whole_statement(grid):
    insert = "INSERT INTO monitor.controls (host, action, target, caller) VALUES ('w1', 'run', 'bad', NULL), "
    for row, words in [
        ("('w9', 'run', 'x', NULL)", "no node 'w9'"),
        ("('w1', 'exec', 'x', NULL)", "not 'exec'"),
        ("('w1', 'run', NULL, NULL)", "needs a target"),
        ("('w1', 'run', 'x', 'alice')", "Leave caller"),
    ]:
        assert words in grid.site.post(insert + row).error["message"]
    forged = pa.table({"host": ["w1"], "action": ["run"], "target": ["bad"], "caller": ["alice"]})
    assert refusal(grid.site.bulk("monitor.controls", forged)) == (403, "forbidden")
    assert grid.site.rows("FROM monitor.controls WHERE target = 'bad'") == []


def test_rules_delegate_an_action(grid):
    olga = signed_in(grid.site, "olga", groups=["operators"])
    insert = "INSERT INTO monitor.controls (host, action, target) VALUES ('w1', 'run', ?)"
    assert refusal(olga.post(insert, ["count"])) == (403, "forbidden")
    grid.site.sql(
        "GRANT INSERT ON monitor.controls TO GROUP operators WHERE action = 'run' AND target = 'count'"
    )
    assert refusal(olga.post(insert, ["fail"])) == (403, "forbidden")
    control(grid.site, **run("count", id="shared"))
    assert control(olga, **run("count", id="shared"))[0] == "done"
    for table in ("controls", "control_results"):
        assert olga.rows(f"SELECT caller FROM monitor.{table}") == [["olga"]]


def test_a_star_reaches_every_host(grid):
    id = send_control(grid.site, host="*", action="set_period", target="host_cpu", value="1 minute")
    done = "SELECT count(*) FROM monitor.control_results WHERE id = ? AND state = 'done'"
    eventually(lambda: grid.site.value(done, [id]) == 2)
    assert grid.site.rows("SELECT period_seconds FROM monitor.sensors WHERE sensor = 'host_cpu'") == [
        [60],
        [60],
    ]


def test_sensors_across_a_firewall(grid):
    site = grid.site
    assert site.rows("SELECT host FROM monitor.host_load ORDER BY 1") == [["site"], ["w1"]]
    assert site.rows("SELECT host FROM monitor.host_load WHERE host = 'w1'") == [["w1"]]
    assert site.value("SELECT count(DISTINCT host) FROM monitor.processes WHERE pid = 1") == 2
    plan = site.rows("EXPLAIN SELECT max(load1) FROM monitor.host_load WHERE host = 'w1'")
    assert [node for step, node, *_ in plan if step == "ask"] == ["w1"]
    with Subscriber(site, "SELECT host FROM monitor.host_load WHERE host = 'w1'") as subscriber:
        assert subscriber.values(1) == ["w1"]


def test_a_dead_worker_takes_no_record_with_it_and_fails_no_query(grid):
    site, worker = grid.site, grid.worker
    waiting = send_control(site, **run("wait"))
    eventually(lambda: grid.lines("waits"))
    samples = "SELECT count(*) FROM history(monitor.host_memory) WHERE host = 'w1'"
    count = site.value(samples)
    eventually(lambda: site.rows("SELECT count(*), sum(lag) FROM rgma.archives") == [[7, 0]])
    worker.kill()
    now = site.sql("SELECT host FROM monitor.host_load")
    assert (now["rows"], list(now["as_of"])) == ([["site"]], ["w1"])
    assert site.value(samples) >= count > 0
    assert site.value("SELECT state FROM monitor.control_results WHERE id = ?", [waiting]) == "running"
    with Subscriber(site, "SELECT host FROM monitor.host_load") as subscriber:
        subscriber.until_missing(["w1"])

    before, soon = grid.lines("count"), time.strftime("%F %T", time.gmtime(time.time() + 1))
    assert control(site, **run("count", expires=soon))[0] == "expired"
    patient = send_control(site, **run("count"))
    site.kill()
    site.start()
    worker.start()
    assert outcome(site, patient)[0] == "done"
    assert outcome(site, waiting)[0] == "interrupted"
    assert (grid.lines("count"), grid.lines("waits")) == (before + 1, 1)


def test_a_reimaged_worker_does_not_run_a_control_again(grid):
    site, worker = grid.site, grid.worker
    done = control(site, **run("count", id="reinstall"))
    before = grid.lines("count")
    with stopped(worker):
        shutil.rmtree(worker.data)
    send_control(site, **run("count", id="reinstall"))
    assert control(site, **run("count"))[0] == "done"  # It comes after the repeat.
    assert (outcome(site, "reinstall"), grid.lines("count")) == (done, before + 1)


def test_a_first_node_that_lost_its_folder_keeps_the_samples_from_before_its_catalog_came_back(tmp_path):
    with Federation(tmp_path) as federation:
        first, second = federation.add("first", sensors=True), federation.add("second")
        first.kill()
        shutil.rmtree(first.data)
        with frozen(second):
            first.start()
            [[taken]] = eventually(lambda: first.rows("SELECT time FROM history(monitor.host_load)"))
        eventually(lambda: first.value("SELECT count(*) FROM rgma.nodes") == 3)
        sample = "SELECT count(*) FROM history(monitor.host_load) WHERE time = ?"
        eventually(lambda: second.post(sample, [taken], "partial=true").json().get("rows") == [[1]], 5)

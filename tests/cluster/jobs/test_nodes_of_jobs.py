"""Jobs whose node restarts, or is a service account's."""

import os
import pwd
import signal

from harness import RGMA, NodeProcess, stopped
from job_users import job, signal_sql
from observing import eventually

from rgma.job import proc


def test_no_record_is_lost_or_left_running_while_the_node_is_away(user, tmp_path):
    me = user()
    me.environment |= {
        "RGMA_HOST_DIR": str(tmp_path / "a/b"),
        "XDG_STATE_HOME": str(tmp_path / ("deep" * 30)),
    }
    states = "SELECT gid, state, exit_code, verified FROM monitor.jobs ORDER BY gid"
    with NodeProcess(tmp_path / "data", environment=me.environment) as node:
        outlives, vanishes = me.start_job("outlives"), me.start_job("vanishes")
        eventually(lambda: len(node.rows(states)) == 2)
        with stopped(node):
            assert me.run("rgma", "run", "--gid", "unseen", "false").err == ""
            late = me.start_job("late")
            keeper = proc.process(proc.process(vanishes.pids[0]).parent)
            proc.send_signal([keeper], signal.SIGKILL)
        eventually(lambda: [row[1] for row in node.rows(states)] == ["running", "running", "failed", "lost"])
        late.communicate()
        outlives.communicate()
        assert node.rows(states) == [
            ["late", "done", 0, True],
            ["outlives", "done", 0, True],
            ["unseen", "failed", 1, False],
            ["vanishes", "lost", None, True],
        ]


def test_only_the_owner_of_the_hosts_folder_has_the_hosts_node(host, user, public):
    """Here that is a service account, whose node is a worker and cannot signal for itself."""
    service, other = user("daemon"), user("nobody")
    (folder := public / "service").mkdir()
    os.chown(folder, pwd.getpwnam("daemon").pw_uid, -1)
    for each in (service, other):
        each.environment["RGMA_HOST_DIR"] = str(folder)

    def node_of(who, name, *arguments, **environment):
        command = (*who.prefix, RGMA)
        environment = who.environment | {"XDG_STATE_HOME": str(who.home / name)} | environment
        return NodeProcess(
            who.home / name, "--name", name, *arguments, command=command, environment=environment
        )

    join = {"RGMA_JOIN_TOKEN": (host.data / "worker.token").read_text().strip()}
    with node_of(other, "poser"), node_of(service, "n2", "--join", host.url, **join):
        running = other.start_job("served")
        assert eventually(lambda: job(host, "served", "host, owner", "job_hosts")) == [["n2", "unix:nobody"]]
        other.run("rgma-shell", "-c", signal_sql("served", "TERM", "at-worker"))
        assert running.wait(20) == -signal.SIGTERM
    sql = "SELECT state, url FROM monitor.jobs JOIN monitor.job_locations USING (gid) WHERE gid = 'served'"
    assert host.rows(sql) == [["killed", host.url]]

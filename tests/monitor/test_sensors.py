"""The built-in sensors, against /proc as read here."""

import asyncio
import os
import pwd
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from harness import RGMA, NodeProcess
from monitoring import control, named_rows, signed_in
from observing import Subscriber, eventually, refusal

from rgma.model.errors import RgmaError
from rgma.monitor.sensors.sensor import Asked, Guarded, Sensor

TICKS = os.sysconf("SC_CLK_TCK")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with NodeProcess(tmp_path_factory.mktemp("host") / "data", "--name", "n1", sensors=True) as node:
        yield node


def between(read, measure):
    """A reading, and the ones before and after it."""
    before, row, after = read(), measure(), read()
    return row, before, after


def runs(node, sensor):
    return node.value("SELECT runs FROM monitor.sensors WHERE sensor = ?", [sensor])


def test_load(host):
    row, *readings = between(
        lambda: list(map(float, Path("/proc/loadavg").read_text().split()[:3])),
        lambda: host.rows("SELECT load1, load5, load15 FROM monitor.host_load WHERE host = 'n1'")[0],
    )
    assert any(row == pytest.approx(reading, abs=0.011) for reading in readings)
    assert host.rows("FROM monitor.host_load WHERE host = 'n2'") == []


def test_cpu(host):
    def read():
        user, nice, system, idle, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
        return {"user": user + nice, "system": system + irq + softirq, "idle": idle}

    [row], before, after = between(read, lambda: named_rows(host, "FROM monitor.host_cpu"))
    for mode in before:
        assert before[mode] <= round(row[f"{mode}_seconds"] * TICKS) <= after[mode]
    assert row["busy_percent"] == pytest.approx(
        row["user_percent"] + row["system_percent"] + row["steal_percent"], abs=0.02
    )


def test_memory_and_info(host):
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    memory = {name[:-1]: int(kilobytes) * 1024 for name, kilobytes, *_ in lines}
    [row] = named_rows(host, "FROM monitor.host_memory JOIN monitor.host_info USING (host)")
    assert row["total_bytes"] == row["memory_bytes"] == memory["MemTotal"]
    assert row["available_bytes"] == pytest.approx(memory["MemAvailable"], abs=1 << 30)
    assert row["swap_total_bytes"] == memory["SwapTotal"]
    assert row["cpus"] == Path("/proc/stat").read_text().count("\ncpu")
    assert row["kernel"] == Path("/proc/sys/kernel/osrelease").read_text().strip()


def test_network(host):
    def read():
        return int(Path("/proc/net/dev").read_text().partition(" lo:")[2].split()[0])

    sql = "SELECT received_bytes FROM monitor.host_network WHERE interface = 'lo'"
    received, before, after = between(read, lambda: host.value(sql))
    assert before <= received <= after


def test_disk(host):
    size, inodes = subprocess.check_output(["df", "-B1", "--output=size,itotal", "/"]).split()[-2:]
    sql = "SELECT total_bytes, total_inodes, error FROM monitor.host_disk WHERE mount = '/'"
    assert host.rows(sql) == [[int(size), int(inodes), None]]
    assert host.rows("FROM monitor.host_disk WHERE type = 'proc'") == []


def test_a_process_with_a_command_that_is_not_utf8(host):
    burn = "import sys, time\nwhile time.process_time() < 0.2: pass\nprint(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", burn, b"caf\xe9 au lait"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        [row] = named_rows(host, "FROM monitor.processes WHERE pid = ?", [child.pid])
        stat = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()
        assert host.value(f"SELECT count(*) FROM monitor.processes WHERE ppid = {os.getpid()}") >= 2
    assert row["cpu_seconds"] == pytest.approx((int(stat[11]) + int(stat[12])) / TICKS, abs=0.011)
    assert row["cpu_percent"] == pytest.approx(100 * row["cpu_seconds"] / row["interval_seconds"], abs=1)
    assert row["virtual_bytes"] == int(stat[20])
    assert (row["ppid"], row["owner"]) == (os.getpid(), f"unix:{pwd.getpwuid(os.getuid()).pw_name}")
    assert row["command"].endswith(" 'caf\ufffd au lait'")
    assert datetime.fromisoformat(row["started"]).replace(tzinfo=UTC).timestamp() == pytest.approx(
        time.time(), abs=30
    )
    assert host.rows("FROM monitor.processes WHERE pid IN (?, -1, 0)", [child.pid]) == []


def test_a_filter_is_the_sensors_parameter_in_any_query(host):
    """With pid = …, the sensor never lists the processes, so it takes a fraction of the time."""

    def seconds(sql):
        def once():
            host.sql(sql)
            return host.value("SELECT last_seconds FROM monitor.sensors WHERE sensor = 'processes'")

        return min(once() for _ in range(5))

    whole = seconds("SELECT count(*) FROM monitor.processes")
    assert seconds("SELECT count(*) FROM monitor.processes WHERE pid = 1") < whole
    before = runs(host, "processes")
    assert host.value("SELECT count(*) FROM monitor.processes WHERE host = 'n2'") == 0
    assert runs(host, "processes") == before


def test_only_scheduled_samples_are_history(host):
    eventually(lambda: host.rows("FROM history(monitor.host_memory)"))
    with Subscriber(host, "SELECT pid FROM monitor.processes WHERE pid = 1") as subscriber:
        assert subscriber.values(2) == [1, 1]
    with Subscriber(
        host, "SELECT pid + 1 FROM monitor.processes WHERE pid = 1", cursor=subscriber.cursor
    ) as again:
        assert again.values(1) == [2]
    assert host.rows("FROM history(monitor.processes)") == []


def test_a_period_can_be_changed_and_a_sensor_switched_off(host):
    target = {"host": "n1", "target": "host_info"}
    with Subscriber(host, "SELECT host FROM history(monitor.host_info)") as history:
        done = control(host, **target, action="set_period", value="100 ms")
        assert done == ("done", "sample host_info every 0.1 seconds")
        assert history.values(5)[:5] == ["n1"] * 5
    assert control(host, **target, action="switch_sensor", value="off")[0] == "done"
    host.stop()
    host.start()
    status = "SELECT state, period_seconds FROM monitor.sensors WHERE sensor = 'host_info'"
    assert (host.rows(status), host.rows("FROM monitor.host_info")) == ([["off", 0.1]], [])
    send = {"set_period": "default", "switch_sensor": "on"}
    assert [control(host, **target, action=a, value=value)[0] for a, value in send.items()] == ["done"] * 2
    assert (len(host.rows("FROM monitor.host_info")), host.rows(status)) == (1, [["ok", 30]])


def test_default_rules(host):
    alice = signed_in(host, "alice")
    for table in ("info", "load", "cpu", "memory", "disk", "network"):
        assert alice.rows(f"FROM monitor.host_{table}")
    assert alice.rows("FROM monitor.processes") == alice.rows("FROM monitor.processes WHERE pid = 1") == []
    assert alice.value("SELECT count(*) FROM monitor.processes") == 0
    for sql in ("FROM monitor.sensors", "INSERT INTO monitor.host_load (host) VALUES ('n1')"):
        assert refusal(alice.post(sql)) == (403, "forbidden")
    host.sql("REVOKE SELECT ON monitor.host_network FROM PUBLIC")
    assert refusal(alice.post("FROM monitor.host_network")) == (403, "forbidden")


def test_only_rules_and_retention_of_a_services_table_can_change(host):
    for sql in (
        "DROP TABLE monitor.host_load",
        "DROP SCHEMA monitor CASCADE",
        "ALTER TABLE monitor.host_load DROP COLUMN load5",
        "ALTER TABLE monitor.host_load RENAME TO other",
    ):
        assert refusal(host.post(sql)) == (403, "forbidden")
    host.sql("ALTER TABLE monitor.host_load SET (history = '30 days')")
    assert (
        host.value("SELECT history FROM information_schema.tables WHERE table_name = 'host_load'")
        == "30 days"
    )


def test_each_column_is_explained(host):
    sql = "SELECT table_name, column_name FROM information_schema.columns JOIN information_schema.tables"
    sql += " USING (table_schema, table_name) WHERE table_schema = 'monitor' AND table_type <> 'VIEW'"
    assert host.rows(sql) and host.rows(f"{sql} AND column_comment IS NULL") == []


DEAD_MOUNT = """
exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead "$0" && exec "$@"
"""


def test_a_dead_mount_costs_only_its_own_row(tmp_path):
    """Nothing ever answers for this FUSE mount, which only the node's own namespace has."""
    (mount := tmp_path / "mount").mkdir()
    inside = ["unshare", "--mount", "sh", "-c", DEAD_MOUNT, str(mount)]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("It takes root and FUSE to make a dead mount.")
    with NodeProcess(tmp_path / "data", command=(*inside, RGMA), sensors=True) as node:
        for _ in range(3):
            errors = dict(node.rows("SELECT mount, error FROM monitor.host_disk"))
            assert (errors[str(mount)], errors["/"]) == ("timed out", None)
        assert eventually(lambda: node.rows("FROM history(monitor.host_disk) WHERE mount = '/'"))
        assert node.rows("FROM monitor.host_load")
        waits = [path.read_text() for path in Path(f"/proc/{node.process.pid}/task").glob("*/wchan")]
        assert sum("fuse" in wait for wait in waits) <= 1


def test_a_caller_never_gets_the_rows_that_an_earlier_one_asked_for():
    async def measure(asked):
        await asyncio.sleep(0.3 if asked.wanted else 0)
        return [{"wanted": dict(asked.wanted)}]

    async def after_one_who_left():
        guarded = Guarded(Sensor("slow", measure), 0.2)
        leaving = asyncio.create_task(guarded.measure(Asked({"pid": frozenset([7])})))
        await asyncio.sleep(0)
        leaving.cancel()
        return await guarded.measure(Asked())

    with pytest.raises(RgmaError, match=r"took over 0\.2 s"):
        asyncio.run(after_one_who_left())


def test_callers_who_wait_together_share_one_measurement():
    async def measure(_):
        run = guarded.runs
        await asyncio.sleep(0.01)
        return [{"run": run}]

    async def crowd():
        first = asyncio.create_task(guarded.measure(Asked()))
        while not guarded.runs:
            await asyncio.sleep(0)
        others = [guarded.measure(asked) for asked in (Asked(), Asked(), Asked({"pid": frozenset([7])}))]
        return [row["run"] for [row] in await asyncio.gather(first, *others)]

    guarded = Guarded(Sensor("slow", measure), 5)
    assert asyncio.run(crowd()) == [1, 2, 2, 3]

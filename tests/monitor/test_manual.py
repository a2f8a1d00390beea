"""The examples of the monitor's and the services' pages run."""

import json
import tomllib

import msgspec
from harness import NodeProcess
from monitoring import signed_in
from observing import refusal
from test_docs import examples

from rgma.monitor.settings import MonitorSettings


def test_the_settings_are_all_shown():
    [example] = examples("docs/monitor.md", "toml")
    shown = tomllib.loads(example)["services"]["monitor"]
    assert shown.keys() == set(MonitorSettings.__struct_fields__)
    given = msgspec.convert(shown, MonitorSettings)
    assert given == MonitorSettings(
        periods=given.periods, exporters=given.exporters, actions=given.actions, scripts=given.scripts
    )


def test_the_sql_and_the_example_service(tmp_path):
    for name, text in {
        "tapes.py": examples("docs/services.md", "python")[0],
        "sql/bookings.sql": examples("docs/services.md", "sql")[0],
        "tapes-1.dist-info/METADATA": "Name: tapes\nVersion: 1\n",
        "tapes-1.dist-info/entry_points.txt": "[rgma.services]\ntapes = tapes:TAPES\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with NodeProcess(tmp_path / "data", environment={"PYTHONPATH": str(tmp_path)}, sensors=True) as node:
        for statement in examples("docs/monitor.md", "sql"):
            with node.open("POST", "/sql", statement) as reply:
                assert reply.status == 200, statement
        alice, bob = signed_in(node, "alice"), signed_in(node, "bob")
        assert alice.request("POST", "/services/tapes/book", json.dumps({"tape": "T1"})).json() == {
            "booked": "T1"
        }
        assert (alice.rows("FROM tapes.bookings"), bob.rows("FROM tapes.bookings")) == ([["T1", "alice"]], [])
        assert refusal(bob.request("POST", "/services/tapes/book", '{"tape": 1}')) == (400, "invalid_request")
        assert refusal(bob.request("POST", "/services/monitor/control", "{}")) == (404, "not_found")

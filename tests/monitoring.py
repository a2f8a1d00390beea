"""What the monitor's tests share."""

import json
import uuid

from harness import Http
from observing import eventually


def named_rows(node, sql, params=None):
    reply = node.sql(sql, params)
    names = [column["name"] for column in reply["columns"]]
    return [dict(zip(names, row, strict=True)) for row in reply["rows"]]


def signed_in(node, name, **terms):
    caller = Http()
    caller.url = node.url
    caller.token = node.request("POST", "/tokens", json.dumps({"name": name, **terms})).json()["token"]
    return caller


def send_control(caller, **columns):
    columns.setdefault("id", uuid.uuid4().hex)
    marks = ", ".join("?" * len(columns))
    caller.sql(
        f"INSERT INTO monitor.controls ({', '.join(columns)}) VALUES ({marks})", list(columns.values())
    )
    return columns["id"]


def outcome(caller, id):
    sql = "SELECT state, message FROM monitor.control_results WHERE id = ? AND state <> 'running'"
    return tuple(eventually(lambda: caller.post(sql, [id]).json().get("rows"))[0])


def control(caller, **columns):
    return outcome(caller, send_control(caller, **columns))

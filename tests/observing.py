"""Ways to watch a node from outside: its subscriptions, memory and files."""

import json
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pyarrow as pa
import pytest

from rgma.model.cursor import Cursor


def eventually(check, seconds=15):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


def refusal(reply):
    return reply.status, reply.error["code"]


def numbered(start, stop, keys=100):
    """Rows that count up in `n`, and go round the keys in `k`."""
    n = np.arange(start, stop)
    return pa.table({"k": pa.array([f"h{key}" for key in range(keys)]).take(n % keys), "n": n})


def memory_mb(node, measure="VmRSS"):
    status = Path(f"/proc/{node.process.pid}/status")
    if not status.exists():
        pytest.skip("Measuring memory needs /proc.")
    return int(status.read_text().partition(f"{measure}:")[2].split()[0]) / 1024


def files(node, pattern="*"):
    return sorted((node.data / "segments").glob(f"*/{pattern}"))


def listed_files(node):
    with closing(sqlite3.connect(node.data / "journal.sqlite")) as journal:
        return sorted(
            node.data / "segments" / log / file for log, file, _ in journal.execute("SELECT * FROM segments")
        )


def send_raw(node, path, body, headers=None, length=None):
    """A connection that has sent a POST, and has read nothing."""
    address = urlsplit(node.url)
    headers = {
        "Host": address.netloc,
        "Authorization": f"Bearer {node.token}",
        "Content-Length": length or len(body),
        **(headers or {}),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.create_connection((address.hostname, address.port), timeout=30)
    connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection


class Subscriber:
    """A subscription as JSON lines, which is live once this is made."""

    def __init__(self, node, select, params=None, cursor=None, **options):
        body = json.dumps({"sql": f"SUBSCRIBE {select}", "params": params})
        path = f"/sql?{urlencode(options | ({'cursor': cursor} if cursor else {}))}"
        self.response = node.open("POST", path, body, {"Content-Type": "application/json"})
        assert self.response.status == 200, self.response.read()
        self.cursor = cursor
        self.columns = self.message()["columns"]

    @property
    def log(self):
        """The id of the node's log, which is also its folder's name."""
        [log] = Cursor.parse(self.cursor).places
        return log

    def message(self):
        line = self.response.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("The stream ended.")
        message = json.loads(line)
        self.cursor = message.get("cursor", self.cursor)
        return message

    def rows(self, at_least):
        rows, deadline = [], time.monotonic() + 20
        while len(rows) < at_least:
            assert time.monotonic() < deadline, f"Only {len(rows)} of {at_least} rows came."
            message = self.message()
            assert "error" not in message, message
            rows += message["rows"]
        return rows

    def values(self, at_least):
        return [value for [value] in self.rows(at_least)]

    def until_missing(self, names):
        """The rows up to the first message that has just these nodes as missing."""
        rows, deadline = [], time.monotonic() + 20
        while True:
            assert time.monotonic() < deadline, f"No message had {names} as missing."
            message = self.message()
            assert "error" not in message, message
            rows += message["rows"]
            if message["missing"] == names:
                return rows

    def until_error(self):
        """The remaining rows, and the error that ends the stream."""
        rows, deadline = [], time.monotonic() + 20
        while "error" not in (message := self.message()):
            assert time.monotonic() < deadline, "No error came."
            rows += message["rows"]
        assert self.response.read() == b""
        return rows, message["error"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.response.close()

"""Fixtures that point clients at real nodes, with a home of their own."""

import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import rgma


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """No test sees another's announcements or spools."""
    if "node" in request.fixturenames:
        request.getfixturevalue("node")  # It is shared, so it must not start in this home.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    monkeypatch.delenv("RGMA_URL", raising=False)
    monkeypatch.delenv("RGMA_TOKEN", raising=False)


@pytest.fixture
def db(node):
    with rgma.connect(node.url, node.token) as connection:
        yield connection


@pytest.fixture
def create(db):
    def create_table(definition):
        name = f"t_{uuid.uuid4().hex[:12]}"
        db.execute(f"CREATE TABLE {name} {definition}")
        return name

    return create_table


@pytest.fixture
def eventually():
    def wait(condition, seconds=10):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture
def run():
    """Run `rgma`, `rgma-shell` or `python`, pointed at `at` if that is given."""

    def run_command(program, *args, at=None, input=b""):
        environment = os.environ | ({"RGMA_URL": at.url, "RGMA_TOKEN": at.token} if at else {})
        command = [Path(sys.executable).with_name(program), *map(str, args)]
        done = subprocess.run(command, input=input, capture_output=True, env=environment, timeout=60)
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
        return done

    return run_command


class Relay:
    """A loopback TCP relay to a node, which can be away, lose replies or cut them short."""

    def __init__(self, node):
        self.token = node.token
        self.writes_to_leave_unanswered = 0
        self.away_after_loss = False
        self.cut_after = None
        self.busy_at = []  # When each 429 passed.
        self._upstream = ("127.0.0.1", urlsplit(node.url).port)
        self._sockets = []
        self._port = 0
        self.come_back()
        self.url = f"http://127.0.0.1:{self._port}"

    def come_back(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def go_away(self):
        sockets, self._sockets = self._sockets, []
        self._hang_up(*sockets)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                upstream = socket.create_connection(self._upstream)
                self._sockets += [client, upstream]
                for ends in [(client, upstream, False), (upstream, client, True)]:
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target, is_reply):
        passed = 0
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                passed += len(data)
                if is_reply and data.startswith(b"HTTP/1.1 429"):
                    self.busy_at.append(time.monotonic())
                if is_reply and self.writes_to_leave_unanswered and b'"inserted"' in data:
                    self.writes_to_leave_unanswered -= 1
                    if self.away_after_loss:
                        self.go_away()
                    break
                if is_reply and self.cut_after and passed > self.cut_after:
                    break
                target.sendall(data)
        self._hang_up(source, target)

    @staticmethod
    def _hang_up(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


@pytest.fixture
def relay(node):
    relay = Relay(node)
    yield relay
    relay.go_away()

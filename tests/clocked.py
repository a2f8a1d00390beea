"""Nodes on threads of the test's own process, which start at once and whose clock the test moves."""

import asyncio
import os
from contextlib import ExitStack
from datetime import UTC, datetime
from threading import Thread
from unittest.mock import patch
from urllib.parse import urlsplit

from harness import JOIN_TOKEN, Http, worker_token
from msgspec.structs import replace

from rgma.client.local import join_token_path
from rgma.engine.limits import Limits
from rgma.model.clock import SECOND
from rgma.model.period import parse_period
from rgma.server.node import running_node
from rgma.server.settings import Settings


class ManualClock:
    def __init__(self):
        self.time = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp()) * SECOND

    def now(self):
        return self.time

    def compare(self, elsewhere):
        pass

    def advance(self, period):
        self.time += parse_period(period)


class NodeThread(Http):
    """It keeps its loopback port over restarts."""

    def __init__(self, data, clock, name="ral", worker_token=None, **settings):
        self.data, self.clock, self.worker_token = data, clock, worker_token
        self.settings = Settings(str(data), name=name, services={"monitor": {"sensors": False}}, **settings)
        self.url = "http://127.0.0.1:0"
        self._running = ExitStack()

    def start(self):
        self.data.mkdir(exist_ok=True)
        if self.worker_token is None:
            join_token_path(self.data).write_text(JOIN_TOKEN)
        with ExitStack() as stack:
            loop = asyncio.new_event_loop()
            stack.callback(loop.close)
            (thread := Thread(target=loop.run_forever)).start()
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, loop.stop)

            def wait(coroutine):
                return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

            running = running_node(replace(self.settings, listen=urlsplit(self.url).netloc), self.clock)
            with patch.dict(os.environ, RGMA_JOIN_TOKEN=self.worker_token or ""):
                node = wait(running.__aenter__())
            self.url, self.engine, self.wait = node.url, node.engine, wait
            stack.callback(lambda: wait(running.__aexit__(None, None, None)))
            self.token = (self.data / "owner.token").read_text().strip()
            self._running = stack.pop_all()
        return self

    def stop(self):
        self._running.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()


class ClockedFederation(ExitStack):
    """Nodes that share one clock. The first keeps the catalog."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.clock, self.nodes = folder, ManualClock(), {}

    def add(self, name, parent=None, **limits):
        parent = parent or next(iter(self.nodes.values()), None)
        node = NodeThread(
            self.folder / name, self.clock, name, join=parent and parent.url, limits=Limits(**limits)
        )
        self.nodes[name] = self.enter_context(node)
        return node

    def add_with(self, name, worker_token=None, **settings):
        self.nodes[name] = self.enter_context(
            NodeThread(self.folder / name, self.clock, name, worker_token, **settings)
        )
        return self.nodes[name]

    def add_worker(self, name, site, folder=None):
        node = NodeThread(self.folder / (folder or name), self.clock, name, worker_token(site), join=site.url)
        self.nodes[folder or name] = self.enter_context(node)
        return node

    def of(self, *names):
        return [self.add(name) for name in names]

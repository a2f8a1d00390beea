"""Nodes that store the traces of `rgma run --trace`."""

import os
import sys
from pathlib import Path

from loadtests.processes import Command
from loadtests.systems.node import Node
from loadtests.systems.tracers import FastPath

EVENTS = "monitor.trace_events"


class TracingNode(Node):
    """The host's node, so it reads the events itself."""

    def start(self) -> None:
        self.environment = {"RGMA_HOST_DIR": str(self.folder / "host")}
        super().start()
        self.tracer = FastPath(self.folder, self.workload, self.keyed, self.cleanup)
        self.tracer.start()

    def create(self) -> None:
        pass

    @property
    def job_environment(self) -> dict[str, str]:
        return os.environ | {**self.environment, "RGMA_URL": f"unix:{self.folder}/host/node.sock"}

    def traced(self, command: Command) -> Command:
        return [Path(sys.executable).with_name("rgma"), "run", "--gid", "bench", "--trace", "--", *command]


class ForwardedNode(TracingNode):
    """Reached as if it were on another host, so the wrapper reads the events and sends them."""

    @property
    def job_environment(self) -> dict[str, str]:
        elsewhere = {"XDG_STATE_HOME": str(self.folder / "elsewhere")}
        return os.environ | elsewhere | {"RGMA_URL": self.url, "RGMA_TOKEN": self.token}


class TracingChain(TracingNode):
    """A worker, its site, and the node that the site has joined."""

    def start(self) -> None:
        self.top, site = (Node(self.folder / name, self.workload, self.keyed, self.cleanup) for name in "ab")
        self.top.start()
        site.arguments = ["--name", "site", "--join", self.top.url]
        site.join_token = (self.top.folder / "join.token").read_text()
        site.start()
        self.arguments = ["--name", "worker", "--join", site.url]
        self.join_token = (site.folder / "worker.token").read_text()
        super().start()

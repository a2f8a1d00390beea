"""What it costs to watch a host: a worker under its site, and Prometheus's node exporter."""

from collections.abc import Sequence
from contextlib import suppress
from urllib.request import urlopen

from loadtests.processes import LOOPBACK, cpu_seconds, find_program, free_port, run, serving
from loadtests.systems.base import Tool
from loadtests.systems.node import Node

# Those that read what our sensors do.
_COLLECTORS = ("cpu", "diskstats", "filesystem", "loadavg", "meminfo", "netdev", "os", "uname")


class Site(Node):
    """It archives the samples of its one worker."""

    def add_worker(self, arguments: Sequence[str] = ()) -> Node:
        (folder := self.folder / "worker").mkdir()
        worker = Node(folder, self.workload, self.keyed, self.cleanup)
        worker.arguments = ["--name", "worker", "--join", self.url, *arguments]
        worker.join_token = (self.folder / "worker.token").read_text()
        worker.start()
        return worker


class NodeExporter(Tool):
    name = "node exporter"

    @classmethod
    def version(cls) -> str:
        return run([_exporter(), "--version"]).split()[2]

    def start(self) -> None:
        self._address = f"{LOOPBACK}:{free_port()}"
        collectors = ["--collector.disable-defaults", *(f"--collector.{name}" for name in _COLLECTORS)]
        command = [_exporter(), f"--web.listen-address={self._address}", "--web.disable-exporter-metrics"]
        running = serving([*command, *collectors], self.folder / "log", self._is_ready)
        self._process = self.cleanup.enter_context(running)

    def scrape(self) -> bytes:
        with urlopen(f"http://{self._address}/metrics") as reply:
            return reply.read()

    def cpu_seconds(self) -> float:
        return cpu_seconds(self._process)

    def _is_ready(self) -> bool:
        with suppress(OSError):
            return b"node_load1" in self.scrape()
        return False


def _exporter() -> str:
    return str(find_program("prometheus-node-exporter", "Install Debian's package of that name."))

"""A real etcd on loopback."""

import os
import signal
import subprocess
from contextlib import ExitStack
from urllib.request import ProxyHandler, build_opener

from observing import eventually
from programs import free_ports, from_debian


class Member:
    def __init__(self, folder, name, ports, peers, arguments, scheme):
        self.address, self._status = f"127.0.0.1:{next(ports)}", f"http://127.0.0.1:{next(ports)}"
        self._log = folder / f"{name}.log"
        options = {
            "name": name,
            "data-dir": folder / name,
            "listen-client-urls": f"{scheme}://{self.address}",
            "advertise-client-urls": f"{scheme}://{self.address}",
            "listen-peer-urls": peers[name],
            "initial-advertise-peer-urls": peers[name],
            "listen-metrics-urls": self._status,
            "initial-cluster": ",".join(f"{name}={url}" for name, url in peers.items()),
        }
        self._command = [from_debian("etcd-server", "etcd"), *(f"--{k}={v}" for k, v in options.items())]
        self._command += arguments

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]}
            )

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def _page(self, path):
        assert self._process.poll() is None, self._log.read_text()
        try:
            with build_opener(ProxyHandler({})).open(self._status + path, timeout=5) as reply:
                return reply.read().decode()
        except OSError:
            return ""

    def is_healthy(self):
        return '"true"' in self._page("/health")

    def is_leader(self):
        return "\netcd_server_is_leader 1" in self._page("/metrics")


class Cluster(ExitStack):
    def __init__(self, folder, size, *arguments, scheme="http"):
        super().__init__()
        ports = iter(free_ports(3 * size))
        peers = {f"etcd{number}": f"http://127.0.0.1:{next(ports)}" for number in range(size)}
        self.members = [Member(folder, name, ports, peers, arguments, scheme) for name in peers]

    def __enter__(self):
        with ExitStack() as started:
            for member in self.members:
                member.start()
                started.callback(member.kill)
            self.wait_until_healthy()
            self.push(started.pop_all())
        return self

    def wait_until_healthy(self):
        eventually(lambda: all(member.is_healthy() for member in self.members), 30)

    def leader(self):
        return eventually(lambda: next(filter(Member.is_leader, self.members), None))

    def url(self, name):
        return f"etcd://{','.join(member.address for member in self.members)}/{name}"

"""Four servers that hold a quarter of the hosts each. The first is the one that is asked."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from loadtests.payloads import arrow_stream, sql_columns
from loadtests.systems.base import System
from loadtests.systems.node import Node
from loadtests.systems.postgres import Postgres
from loadtests.workload import Workload

S = TypeVar("S", bound=System)

SERVERS = 4


def host_ranges(workload: Workload) -> list[tuple[str, str]]:
    """Each server's first host, and the first that is not its own."""
    hosts = sorted(map(workload.host, workload.host_numbers))
    return list(pairwise([*(hosts[len(hosts) * n // SERVERS] for n in range(SERVERS)), "~"]))


def _shares(stream: bytes, workload: Workload) -> Iterator[bytes]:
    batch = pa.ipc.open_stream(stream).read_next_batch()
    for low, high in host_ranges(workload):
        yield arrow_stream(batch.filter((pc.field("host") >= low) & (pc.field("host") < high)))


def _others(first: S, system: type[S]) -> Iterator[S]:
    for number in range(1, SERVERS):
        (folder := first.folder / f"server{number}").mkdir()
        first.folder.chmod(0o711)
        yield system(folder, first.workload, first.keyed, first.cleanup)


class Grid(Node):
    """The first node keeps the catalog. Each publishes through a producer of its range of hosts."""

    def start(self) -> None:
        super().start()
        self.nodes: list[Node] = [self, *_others(self, Node)]
        for number, node in enumerate(self.nodes[1:], 1):
            node.arguments = ["--name", f"node{number}", "--join", self.url]
            node.join_token = (self.folder / "join.token").read_text()
            node.start()

    def bulk(self, stream: bytes) -> None:  # type: ignore[override]
        shares = _shares(stream, self.workload)
        for node, (low, high), share in zip(self.nodes, host_ranges(self.workload), shares, strict=True):
            declaration = {"table": "load", "where": f"host >= '{low}' AND host < '{high}'"}
            node.publish(json.dumps(declaration).encode(), share)

    def merge(self) -> None:
        for node in self.nodes:
            node.execute("CHECKPOINT")

    def subscription(self) -> AbstractContextManager[Callable[[], list[str]]]:
        return self.nodes[1].subscription()


class PostgresGrid(Postgres):
    """A table partitioned by host, three of whose partitions are foreign tables of postgres_fdw."""

    name = "postgres_fdw"
    history = "everywhere"

    def start(self) -> None:
        super().start()
        self.servers: list[Postgres] = [self, *_others(self, Postgres)]
        for server in self.servers[1:]:
            server.start()

    def create(self) -> None:
        self.keyed = False  # Only its history is read.
        columns = sql_columns(self.workload.schema, keyed=False)
        self.execute(
            f"CREATE EXTENSION postgres_fdw; CREATE TABLE everywhere ({columns}) PARTITION BY RANGE (host)"
        )
        for number, (server, (low, high)) in enumerate(
            zip(self.servers, host_ranges(self.workload), strict=True)
        ):
            partition = f"PARTITION OF everywhere FOR VALUES FROM ('{low}') TO ('{high}')"
            if server is self:
                self.execute(f"CREATE TABLE history {partition}")
                continue
            server.keyed = False
            server.create()
            self.execute(f"""
                CREATE SERVER s{number} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                    host '{server.host}', port '{server.port}', dbname 'postgres',
                    fetch_size '10000', async_capable 'true');
                CREATE USER MAPPING FOR bench SERVER s{number}
                    OPTIONS (user 'bench', password '{server.password}');
                CREATE FOREIGN TABLE part{number} {partition} SERVER s{number} OPTIONS (table_name 'history')
            """)
        self.execute("ALTER SYSTEM SET enable_partitionwise_aggregate = on")
        self.execute("SELECT pg_reload_conf()")

    def bulk(self, stream: bytes) -> None:
        for server, share in zip(self.servers, _shares(stream, self.workload), strict=True):
            Postgres.bulk(server, share)

    def merge(self) -> None:
        for server in reversed(self.servers):
            Postgres.merge(server)

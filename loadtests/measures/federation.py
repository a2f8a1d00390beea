"""What it costs that the rows are on other nodes."""

import asyncio
import time
from pathlib import Path
from statistics import median
from time import perf_counter

import psutil

from loadtests.checks import expect
from loadtests.lab import Lab
from loadtests.measures.reads import AGGREGATE, merged
from loadtests.measures.writes import expect_stored, send_all
from loadtests.systems.grids import Grid, host_ranges
from loadtests.systems.node import Node
from rgma.catalog.catalog import Catalog, Changes, holding_change, node_change
from rgma.catalog.declared import first_schema
from rgma.catalog.directory import Holding
from rgma.catalog.directory import Node as Member

NODES, SITES, PRODUCERS_EACH = 1_000, 10, 10


def wire(lab: Lab, system: type[Grid]) -> float:
    """All bytes on the loopback interface during the aggregate, with headers and the client's own."""
    grid = merged(lab, system)

    def trial() -> int:
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        grid.query(AGGREGATE.format(grid.history))
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

    return median(trial() for _ in range(5))


def look_up(lab: Lab, system: type[Node]) -> float:
    """One connection, so that the rate is the time. In a grid, the keys are those of the last node."""
    return _look_up(lab, merged(lab, system))


def look_up_at_a_member(lab: Lab, system: type[Grid]) -> float:
    """Such a node also asks the catalog's whether its copy is current."""
    return _look_up(lab, merged(lab, system).nodes[1])


def _look_up(lab: Lab, node: Node) -> float:
    first, _ = host_ranges(lab.workload)[-1]
    hosts = [host for host in lab.workload.some_hosts(lab.workload.keys) if host >= first]
    steps = node.query(f"EXPLAIN {node.lookup(hosts[0])}")["step"].to_pylist()
    expect("Nodes asked", steps.count("ask") + steps.count("forward"), 1)
    for host in hosts[:20]:
        expect("The host found", node.query(node.lookup(host))["host"].to_pylist(), [host])
    return 1 / node.drive((node.lookup(host).encode() for host in hosts), 1, lab.seconds).per_second


def catch_up(lab: Lab, system: type[Grid]) -> float:
    """From CREATE ARCHIVE until its lag is zero, right after one other node has taken all the rows."""
    return median(_catch_up(lab, lab.fresh(system), merge=False) for _ in range(lab.trials))


def catch_up_on_merged(lab: Lab, system: type[Grid]) -> float:
    return median(_catch_up(lab, lab.fresh(system), merge=True) for _ in range(lab.trials))


def _catch_up(lab: Lab, grid: Grid, *, merge: bool) -> float:
    source, archiver = grid.nodes[1], grid
    send_all(lab.requests, source)
    if merge:
        source.merge()
    start = perf_counter()
    archiver.execute("CREATE ARCHIVE everything ON load")
    while archiver.query("SELECT lag FROM rgma.archives WHERE name = 'everything'")[0][0].as_py() != 0:
        time.sleep(0.03)
    seconds = perf_counter() - start
    source.stop()
    expect_stored(archiver, lab.table)
    return lab.workload.rows / seconds


def plan_for_one(lab: Lab, system: type[Node]) -> float:
    return _planning(lab, system, matching=1)


def plan_for_a_tenth(lab: Lab, system: type[Node]) -> float:
    return _planning(lab, system, matching=NODES // SITES)


def plan_for_all(lab: Lab, system: type[Node]) -> float:
    return _planning(lab, system, matching=NODES)


def _planning(lab: Lab, system: type[Node], matching: int) -> float:
    """EXPLAIN of an aggregate whose text is new each time, with its reply's line for each of the nodes."""
    node = lab.fresh(system)
    node.stop()
    asyncio.run(_register_nodes(node.folder))
    node.start()
    times = []
    for trial in range(20 * lab.trials):
        narrowing = {1: f"host = 'host{trial}-0'", NODES // SITES: f"site = 'site{trial % SITES}'"}
        where = f"cpu > {trial} AND {narrowing.get(matching, 'load1 > 0')}"
        start = perf_counter()
        steps = node.query(f"EXPLAIN SELECT site, avg(load1) FROM history(load) WHERE {where} GROUP BY site")
        times.append(perf_counter() - start)
        expect("Nodes asked", sum(step in ("ask", "forward") for step in steps["step"].to_pylist()), matching)
    return median(times)


async def _register_nodes(folder: Path) -> None:
    """Write to a stopped node's catalog what so many nodes would, each with a producer for each host."""
    catalog = Catalog(folder / "catalog.sqlite", first_schema([], []))
    table, keeper, changes = catalog.schema.tables["default.load"], catalog.directory.keeper, Changes()
    assert keeper
    for number in range(NODES):
        hosts = [f"host{number}-{producer}" for producer in range(PRODUCERS_EACH)]
        changes |= node_change(Member(f"id{number}", f"node{number}", parent=keeper.id, outbound_only=True))
        promise = [
            "and",
            ["=", table.column("site").slot, f"site{number % SITES}"],
            ["in", table.key[0], *hosts],
        ]
        changes |= holding_change(table.id, f"id{number}", Holding(promise))
    await catalog.write(lambda: changes)
    await catalog.close()

"""The rows of the benchmark. To add one, write a measure and list it here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from loadtests.lab import Lab
from loadtests.measures import (
    drivers,
    federation,
    files,
    footprint,
    jobs,
    reads,
    rgma6,
    sensors,
    shell,
    streams,
    trace_analysis,
    trace_tables,
    tracing,
    web,
    writes,
)
from loadtests.systems.base import System
from loadtests.systems.clickhouse import ClickHouse
from loadtests.systems.grids import Grid, PostgresGrid
from loadtests.systems.monitors import NodeExporter, Site
from loadtests.systems.node import FilteredNode, Node, RuledNode
from loadtests.systems.postgres import Postgres
from loadtests.systems.tracers import FastPath, Lttng, Otf2
from loadtests.systems.tracing_nodes import ForwardedNode, TracingChain, TracingNode
from loadtests.targets import (
    A_SECOND,
    BYTES,
    NANOSECONDS,
    PERCENT,
    ROWS_A_SECOND,
    SECONDS,
    Target,
    Unit,
    at_least,
    at_most,
    faster,
)

Measure = Callable[[Lab, Any], float]


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    measure: Measure
    unit: Unit
    target: Target | None = None
    peer: type[System] | None = None
    peer_measure: Measure | None = None  # Where the peer does other work than ours.
    every_shape: bool = False
    system: type[System] = Node


# Rows that share a filled system are neighbours, so that it is filled once.
# fmt: off
ROWS = [
    Row("bulk-keyed", "Bulk Arrow, keyed, until acknowledged",
        writes.bulk_keyed, ROWS_A_SECOND, at_least(3), ClickHouse, every_shape=True),
    Row("bulk-unkeyed", "Bulk Arrow, unkeyed, until acknowledged",
        writes.bulk_unkeyed, ROWS_A_SECOND, at_least(1.5), ClickHouse, every_shape=True),
    Row("bulk-merged", "Bulk Arrow, keyed, merges counted",
        writes.bulk_merged, ROWS_A_SECOND, at_least(2), ClickHouse, every_shape=True),
    Row("insert-text", "1,000-row INSERT text, keyed",
        writes.insert_text, ROWS_A_SECOND, at_least(5), Postgres, every_shape=True),
    Row("insert-64", "One-row INSERT, keyed, 64 connections",
        writes.insert_64, A_SECOND, at_least(2), Postgres),
    Row("insert-1", "One-row INSERT, keyed, 1 connection",
        writes.insert_1, A_SECOND, at_least(0.5), Postgres),
    Row("producer", "producer.insert(dict), against insert-64",
        writes.producer, A_SECOND, at_least(30), Postgres, peer_measure=writes.insert_64),
    Row("xml-insert", "R-GMA 6 lists of 1,000 inserts, against insert-text",
        rgma6.insert, ROWS_A_SECOND, at_least(0.5), Node, writes.insert_text),
    Row("xml-insert-1", "R-GMA 6 single inserts, against one-row INSERT",
        rgma6.insert_singly, A_SECOND, at_least(0.5), Node, writes.insert_1),
    Row("xml-pop", "R-GMA 6 pops of history, against JSON from /sql",
        rgma6.pop, ROWS_A_SECOND, at_least(0.5), Node, rgma6.read_json),
    Row("shell-start", "rgma-shell, one row from a cold start",
        shell.cold_start, SECONDS, at_most(0.3)),
    Row("shell-1", "rgma-shell, one row in a script, against /sql and json.loads",
        shell.one_row, SECONDS, at_most(2), Node, shell.one_row_from_sql),
    Row("shell-table", "rgma-shell, 1 M rows as a table, against the same",
        shell.table, SECONDS, at_most(2), Node, shell.json_from_sql),
    Row("shell-csv", "rgma-shell, 1 M rows as CSV, against /sql",
        shell.csv, SECONDS, at_most(2), Node, shell.csv_from_sql),
    Row("load-1", "rgma load, one row of CSV, against a Python script that posts it",
        files.load_one, SECONDS, at_most(2), Node, files.post_one),
    Row("load", "The same, 1 M rows",
        files.load, SECONDS, at_most(2), Node, files.post),
    Row("load-new", "The same, making the table, against that and Arrow's inference",
        files.load_new, SECONDS, at_most(2), Node, files.infer_and_post),
    Row("write-1", "/write, one point, against /bulk of CSV",
        files.write_one, SECONDS, at_most(2), Node, files.bulk_one),
    Row("write", "The same, 1 M points",
        files.write, SECONDS, at_most(2), Node, files.bulk),
    Row("lookup", "Latest row of one key, 16 connections",
        reads.lookup, A_SECOND, at_least(0.5), Postgres, every_shape=True),
    Row("latest-all", "Latest rows of all keys, as Arrow",
        reads.latest_all, SECONDS, faster(2), ClickHouse, every_shape=True),
    Row("aggregate", "avg(load1) by site, over all history",
        reads.aggregate, SECONDS, faster(10), Postgres, every_shape=True),
    Row("history-one", "History of one host",
        reads.history_one, SECONDS, at_most(5), ClickHouse, every_shape=True),
    Row("history-all", "Read history into Arrow",
        reads.history_all, ROWS_A_SECOND, at_least(5), Postgres, every_shape=True),
    Row("disk", "Disk per row, merged",
        reads.disk, BYTES, at_most(1.4), ClickHouse, every_shape=True),
    Row("web-1", "1 row in the web console, against a browser's fetch and parse",
        web.console_one, SECONDS, at_most(2), Node, web.fetch_one),
    Row("web-1m", "The same, 1 M rows",
        web.console_million, SECONDS, at_most(2), Node, web.fetch_million),
    Row("rule-lookup", "lookup under a row rule, against none",
        reads.lookup, A_SECOND, at_least(0.9), Node, system=RuledNode),
    Row("rule-aggregate", "aggregate under a row rule",
        reads.aggregate, SECONDS, at_most(1.1), Node, system=RuledNode),
    Row("rule-history", "history-one under a row rule",
        reads.history_one, SECONDS, at_most(1.1), Node, system=RuledNode),
    Row("rule-filter", "aggregate under a row rule that statistics cannot settle",
        reads.aggregate, SECONDS, at_most(1.1), Node, system=FilteredNode),
    Row("rule-bulk", "bulk-keyed under a row rule",
        writes.bulk_keyed, ROWS_A_SECOND, at_least(0.9), Node, system=RuledNode),
    Row("rule-insert", "insert-64 under a row rule",
        writes.insert_64, A_SECOND, at_least(0.9), Node, system=RuledNode),
    Row("grid-aggregate", "The aggregate, on 4 nodes",
        reads.aggregate, SECONDS, faster(10), PostgresGrid, system=Grid),
    Row("grid-overhead", "The same, against one node",
        reads.aggregate, SECONDS, at_most(1.5), Node, every_shape=True, system=Grid),
    Row("grid-wire", "The same, bytes on the wire",
        federation.wire, BYTES, at_most(100e3), system=Grid),
    Row("grid-lookup", "One key on another node, against a local one",
        federation.look_up, SECONDS, at_most(3), Node, system=Grid),
    Row("grid-lookup-far", "The same, asked away from the catalog",
        federation.look_up_at_a_member, SECONDS, at_most(3), Node, federation.look_up, system=Grid),
    Row("archive", "Archiver catching up, against bulk-keyed",
        federation.catch_up, ROWS_A_SECOND, at_least(0.5), Node, writes.bulk_keyed, True, Grid),
    Row("archive-merged", "The same, once the source has merged",
        federation.catch_up_on_merged, ROWS_A_SECOND, at_least(0.5), Node, writes.bulk_keyed, system=Grid),
    Row("plan-1", "Planning among 1,000 nodes, 1 matching",
        federation.plan_for_one, SECONDS, at_most(0.01)),
    Row("plan-100", "The same, 100 matching",
        federation.plan_for_a_tenth, SECONDS, at_most(0.01)),
    Row("plan-1000", "The same, all matching",
        federation.plan_for_all, SECONDS, at_most(0.01)),
    Row("latency", "INSERT to subscriber, median",
        streams.latency, SECONDS, at_most(4), Postgres),
    Row("grid-latency", "The same, to a subscriber on another node",
        streams.latency, SECONDS, at_most(2), Node, system=Grid),
    Row("fan-out", "Bulk with 1,000 subscribers, against none",
        streams.fan_out, ROWS_A_SECOND, at_least(0.5), Node, peer_measure=writes.bulk_keyed),
    Row("sensor-load", "One host's load, measured now, against a stored row",
        sensors.load_now, SECONDS, at_most(2), Node, federation.look_up),
    Row("sensor-sample", "CPU for one sample of a host",
        sensors.sample, SECONDS, None, NodeExporter, sensors.scrape, system=Site),
    Row("worker-cpu", "An idle worker's share of a core",
        sensors.idle_cpu, PERCENT, at_most(0.005), system=Site),
    Row("worker-memory", "An idle worker's peak memory",
        sensors.idle_memory, BYTES, at_most(200e6), system=Site),
    Row("trace-event", "CPU for an event, in the traced thread",
        tracing.per_event, NANOSECONDS, faster(5), Lttng, system=FastPath),
    Row("trace-otf2", "The same, against Score-P's writer",
        tracing.per_event, NANOSECONDS, faster(2), Otf2, system=FastPath),
    Row("trace-off", "The same, switched off",
        tracing.switched_off, NANOSECONDS, at_most(2e-9), system=FastPath),
    Row("trace-mpi", "Time added to each call of an MPI ping-pong",
        tracing.ping_pong, NANOSECONDS, at_most(100e-9), system=FastPath),
    Row("trace-read", "Events from a program to Arrow, none lost",
        tracing.read, ROWS_A_SECOND, at_least(40e6), system=FastPath),
    Row("web-trace", "A job's time line of 10 M events, drawn",
        web.time_line, SECONDS, at_most(2)),
    Row("trace-profile", "Profile of 100 M events",
        trace_analysis.profile, SECONDS, at_most(10)),
    Row("trace-profile-memory", "The same, the node's peak memory",
        trace_analysis.profile_memory, BYTES, at_most(2e9)),
    Row("trace-stored", "Events from a program to queryable and on disk, none lost",
        trace_tables.stored, ROWS_A_SECOND, at_least(8e6), system=TracingNode),
    Row("trace-lttng", "The same, against recording and then babeltrace2",
        trace_tables.stored, ROWS_A_SECOND, at_least(1), Lttng, trace_tables.recorded_and_read,
        system=TracingNode),
    Row("trace-forwarded", "The same, read by rgma run and sent over /bulk",
        trace_tables.stored, ROWS_A_SECOND, at_least(8e6), system=ForwardedNode),
    Row("trace-delay", "An event to a subscriber two nodes away, 95th percentile",
        trace_tables.delay, SECONDS, at_most(0.1), system=TracingChain),
    Row("trace-disk", "Disk for an event of an MPI program",
        trace_tables.disk, BYTES, at_most(4), system=TracingNode),
    *(Row(f"{name}-{size}", f"{work}, {rows}",
          partial(drivers.ours, case, many), SECONDS, at_most(bound),
          Node, partial(drivers.plain, case, many))
      for name, work, case, bound in [
          ("dbapi-read", "DB-API fetchall, against /sql", drivers.dbapi_read, 2),
          ("dbapi-write", "DB-API executemany, against /bulk", drivers.dbapi_write, 2),
          ("pandas-read", "read_sql by SQLAlchemy, against /sql", drivers.pandas_read, 2),
          ("pandas-write", "to_sql by SQLAlchemy, against /bulk", drivers.pandas_write, 2),
          ("flight-read", "Flight SQL query, against /sql", drivers.flight_read, 1.5),
          ("flight-write", "Flight SQL ingest, against /bulk", drivers.flight_write, 1.5),
          ("metrics", "/metrics of a SELECT, against /sql", drivers.metrics, 2),
      ]
      for size, rows, many in [("1", "1 row", False), ("1m", "1 M rows", True)]),
    Row("job-locate", "A job's location among 1 M, against lookup",
        jobs.locate, A_SECOND, at_least(0.5), Node, reads.lookup),
    Row("job-wrapper", "Time that rgma run adds to a job",
        jobs.wrapper, SECONDS, at_most(0.15)),
    Row("memory-idle", "Peak memory, idle",
        footprint.idle, BYTES, at_most(200e6)),
    Row("memory-keys", "Peak memory, 10 M distinct keys",
        footprint.distinct_keys, BYTES, at_most(2e9)),
    Row("memory-in", "Peak memory, taking 100 M rows",
        footprint.taking, BYTES, at_most(1e9)),
    Row("memory-out", "Peak memory, streaming out 100 M rows",
        footprint.streaming, BYTES, at_most(1e9)),
    Row("restart", "Restart with 100 M rows, until ready",
        footprint.restart, SECONDS, at_most(3)),
    Row("restart-query", "The same, until one host's history is read",
        footprint.first_answer, SECONDS),
]
# fmt: on

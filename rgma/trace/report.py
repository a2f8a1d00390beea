"""Lays out what the trace views say of a job. The judgements are all in sql/monitor/trace_findings.sql."""

from collections.abc import Iterator, Sequence

from rgma.trace.stored import THIS_JOB, Row, StoredTrace

_MOST = 10  # Lines of each sort.

_JOB = f"""
    SELECT count(*) AS processes, count(DISTINCT host) AS hosts, count(*) FILTER (ending IS NULL) AS running,
      sum(events)::BIGINT AS events, (epoch_ns(max(last_time)) - epoch_ns(min(started))) / 1e9 AS seconds
    FROM monitor.trace_processes WHERE {THIS_JOB}"""
_FINDINGS = f"""
    SELECT kind, finding, count(*) OVER (PARTITION BY kind) AS total
    FROM monitor.trace_findings WHERE {THIS_JOB}
    QUALIFY row_number() OVER (PARTITION BY kind ORDER BY place) <= {_MOST} ORDER BY place"""
_OPEN_CALLS = f"""
    SELECT rank, host, thread, seconds, peer, tag, stack || if(is_exact, '', ' (before a gap)') AS call,
      count(*) OVER () AS total
    FROM monitor.trace_open_calls WHERE {THIS_JOB} AND NOT has_ended
    ORDER BY rank, host, pid, thread LIMIT {_MOST}"""
_PROFILE = f"""
    SELECT sum(own_seconds) AS "own seconds",
      100 * sum(own_seconds) / nullif(sum(sum(own_seconds)) OVER (), 0) AS "%",
      sum(calls)::BIGINT AS calls, concat(name, if(bool_and(is_exact), '', ' (with gaps)')) AS region,
      count(*) OVER () AS total
    FROM monitor.trace_profile WHERE {THIS_JOB} GROUP BY name ORDER BY 1 DESC, name LIMIT {_MOST}"""


def report(trace: StoredTrace) -> Iterator[str]:
    [job] = trace.rows(_JOB)
    yield (
        f"Job {trace.gid} of {trace.owner}: {job['events']:,} events over {job['seconds'] or 0:.3f} s. "
        f"Processes: {job['processes']:,}, with {job['running']:,} running. Hosts: {job['hosts']:,}."
    )
    if calls := trace.rows(_OPEN_CALLS):
        yield from _table("Open calls", calls, "trace_open_calls")
    yield from ("", "Findings")
    findings = trace.rows(_FINDINGS)
    yield from (f"  {place}. {row['finding']}" for place, row in enumerate(findings, 1))
    yield from _more(
        sum({row["kind"]: row["total"] for row in findings}.values()), findings, "trace_findings"
    )
    if not findings:
        yield "  No hang, late sender or imbalance stands out."
    if regions := trace.rows(_PROFILE):
        yield from _table("Time, over all ranks", regions, "trace_profile")


def _table(title: str, rows: Sequence[Row], view: str) -> Iterator[str]:
    """The last column is text, of any length."""
    names = [name for name in rows[0] if name != "total"]
    lines = [names, *([_cell(name, row[name]) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield from ("", title)
    for *cells, last in lines:
        yield "  ".join(["", *map(str.rjust, cells, widths), last])
    yield from _more(rows[0]["total"], rows, view)


def _cell(column: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if column == "%" else f"{value:.3f}"
    return "" if value is None else str(value)


def _more(total: int, shown: Sequence[Row], view: str) -> Iterator[str]:
    if total > len(shown):
        yield f"  monitor.{view} has {total - len(shown):,} more."

"""Queries of traces have less memory than others, so that they do not disturb the job."""

from harness import NodeProcess


def test_a_query_of_traces_is_held_to_its_own_limit(tmp_path):
    hungry = "SELECT len(list(i)) + (SELECT count(*) FROM {}) FROM range(8_000_000) r(i)"
    with NodeProcess(tmp_path / "data", config="limits.trace_query_memory_mb = 32") as node:
        assert node.value(hungry.format("monitor.job_usage")) == 8_000_000
        error = node.post(hungry.format("monitor.trace_events")).error
        assert error["code"] == "out_of_memory" and "trace_query_memory_mb" in error["message"]

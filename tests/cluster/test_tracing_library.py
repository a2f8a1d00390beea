"""The tracing library under sanitizers, in a time namespace, and among other users."""

import os
import shutil
import time
from tempfile import TemporaryDirectory

import pytest
from tracing import FIXED_ADDRESSES, build, environment, run, sanitized_library, traced, tracing

from rgma.trace import library
from rgma.trace.reader import Mode

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
SCENES = "every_call formats texts counting threads forks closes signals unbalanced names"

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def built(folder, *flags):
    linked = sanitized_library(folder, *flags)
    return build("scenes.c", f"{folder}/scenes", "-g", *flags, *library.compiler_flags(), linked, "-pthread")


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_library_is_clean(tmp_path, sanitizers):
    scenes = built(tmp_path, f"-fsanitize={sanitizers}")
    for scene in SCENES.split():
        trace = traced(*FIXED_ADDRESSES, scenes, scene, 5000, RING=2048)
        assert "Sanitizer" not in trace.done.stderr and len(trace.events) > 5, scene
    run([*FIXED_ADDRESSES, scenes, "threads", 5000], environment(str(tmp_path / "nobody"), RING=2048))


@as_root
@pytest.mark.parametrize("clock", ["auto", "system"])
def test_a_time_namespace_does_not_shift_events(tmp_path, clock):
    scenes, before = built(tmp_path), time.time_ns()
    trace = traced("unshare", "--time", "--monotonic=86400", "--boottime=9999", scenes, "clocks", CLOCK=clock)
    [(first, last, count)] = trace.sql(
        "SELECT epoch_ns(min(time)), epoch_ns(max(time)), count(*) FROM events"
    )
    assert before < first < last < time.time_ns() and count == 14


@as_root
@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv")
def test_another_users_process_is_known_by_its_uid_and_needs_admitting():
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        command = [*NOBODY, built(folder), "counting", 10]
        with tracing(f"{folder}/socket") as refused:
            run(command, environment(refused.reader.address))
        with tracing(f"{folder}/socket", admit=lambda _: Mode.ON) as admitted:
            run(command, environment(admitted.reader.address))
    assert not refused.batches
    assert {batch.process.uid for batch in admitted.batches} == {65534}
    assert admitted.count("kind = 'counter'") == 10

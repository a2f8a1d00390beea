"""Runs these tests in namespaces of their own: no daemon reaches a real network, or outlives the run."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
NO_TEST_CHOSEN = 5


def run(*paths):
    namespaces = ["--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    pytest = [sys.executable, "-m", "pytest", "-o", "norecursedirs=.*", *paths, *sys.argv[1:]]
    script = 'ip link set lo up && "$@"; exit'  # The shell stays as process 1, which reaps the daemons.
    environment = os.environ | {"RGMA_IN_TEST_CLUSTER": "1"}
    return subprocess.run(
        ["unshare", *namespaces, "sh", "-c", script, "sh", *pytest], env=environment
    ).returncode


if os.geteuid():
    sys.exit("The cluster's tests need root, to make namespaces and to switch users.")
# Hooks start Python many times, and should not compile it each time.
compileall.compile_dir(HERE.parents[1] / "rgma", quiet=1)
# The batch systems' tests change the mounts and the environment, so they run by themselves.
statuses = {run(HERE / "batch"), run(HERE, f"--ignore={HERE / 'batch'}")}
sys.exit(max(statuses - {NO_TEST_CHOSEN}, default=NO_TEST_CHOSEN))

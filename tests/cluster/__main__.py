"""Runs these tests in namespaces of their own: no daemon reaches a real network, or outlives the run."""

import compileall
import os
import sys
from pathlib import Path

if os.geteuid():
    sys.exit("The cluster's tests need root, to make namespaces and to switch users.")
namespaces = ["--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
pytest = [sys.executable, "-m", "pytest", "-o", "norecursedirs=", str(Path(__file__).parent), *sys.argv[1:]]
os.environ["RGMA_IN_TEST_CLUSTER"] = "1"
# Hooks start Python many times, and should not compile it each time.
compileall.compile_dir(Path(__file__).parents[2] / "rgma", quiet=1)
# The shell stays as process 1, which reaps the daemons.
os.execvp("unshare", ["unshare", *namespaces, "sh", "-c", 'ip link set lo up; "$@"; exit', "sh", *pytest])

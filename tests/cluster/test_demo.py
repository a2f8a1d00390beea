"""`rgma demo`, as someone with no other programs runs it."""

import os
import re
import signal
import subprocess

import psutil
from harness import RGMA, Http


def test_it_shows_a_traced_job_serves_and_leaves_nothing(tmp_path):
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([RGMA, "demo"], stdout=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            shown = "".join(iter(lambda: "" if "Ctrl-C" in (line := demo.stdout.readline()) else line, ""))
            nodes = psutil.Process(demo.pid).children(recursive=True)
            assert re.search(r"heat-1[ |]+worker[ |]+CERN", shown), shown
            assert re.search(r"2[ |]+compute[ |]+16 ", shown), shown
            assert "Rank 2" in shown.partition("ORDER BY place")[2]
            user = Http()
            user.url, user.token = re.search(r"page is (\S+)/#.*\nSign in there with (\S+)", shown).groups()
            assert user.value("SELECT count(*) FROM monitor.host_load") == len(nodes) == 4
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    assert not any(node.is_running() for node in nodes) and not list(tmp_path.iterdir())

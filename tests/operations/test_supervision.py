"""A node's log, and what it tells systemd."""

import json
import socket
import subprocess
import sys

import pytest
from harness import RGMA, NodeProcess

FORGERY = 'x\n{"level": "error"}\r\n<0>\x1b[2J\x9b\u2028\u202e%s é'
LOGGING = """
import logging, os, sys
from rgma.cli.logs import start_logging
from rgma.model.errors import PermanentError

if sys.argv[3:]:
    os.environ["JOURNAL_STREAM"] = "{0.st_dev}:{0.st_ino}".format(os.fstat(2))
start_logging(sys.argv[1])
error = PermanentError("conflict", sys.argv[2])
logging.getLogger("rgma.part").error("Failed: %s", error, exc_info=error)
"""


def logged(*arguments):
    return subprocess.run([sys.executable, "-c", LOGGING, *arguments], capture_output=True).stderr.decode()


def test_a_json_record_keeps_any_text_in_its_field():
    [line] = logged("json", FORGERY).splitlines()
    record = json.loads(line)
    assert line.isascii() and line.isprintable() and FORGERY in record["exception"]
    assert (record["level"], record["source"], record["code"]) == ("error", "rgma.part", "conflict")
    assert record["message"] == f"Failed: {FORGERY}"


@pytest.mark.parametrize(("in_journal", "prefix"), [((), ""), (("yes",), "<3>")])
def test_text_cannot_start_a_record_or_drive_a_terminal(in_journal, prefix):
    first, *rest = lines = logged("text", FORGERY, *in_journal).splitlines()
    assert first.startswith(f"{prefix}20") and first.endswith("é")
    assert all(line.startswith(f"{prefix}    ") for line in rest) and all(map(str.isprintable, lines))


def test_a_node_answers_once_it_says_that_it_is_ready(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(30)
        address = f"@{systemd.getsockname()[1:].decode()}"
        with NodeProcess(tmp_path / "data", command=(RGMA,), environment={"NOTIFY_SOCKET": address}) as node:
            assert systemd.recv(999).decode() == f"READY=1\nSTATUS=Serving at {node.url}"
            assert node.request("GET", "/health").status == 200
        assert systemd.recv(999) == b"STOPPING=1"
    ready, *_, last = map(json.loads, node.log.read_text().splitlines())
    assert (ready["level"], ready["url"]) == ("info", node.url) and last["message"].endswith("has stopped.")


def test_a_unit_takes_only_an_accounts_name(rgma):
    assert "\nUser=root\n" in rgma("unit", "--user", "root").out
    assert rgma("unit", "--user", "root\nExecStartPre=/bin/true").status == 1

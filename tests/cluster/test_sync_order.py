"""What kill -9 cannot show: a power cut at any system call of a real node loses nothing acknowledged."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import pytest
from clocked import ManualClock, NodeThread
from harness import JOIN_TOKEN, RGMA, NodeProcess
from observing import eventually, files, numbered
from power_cuts import Disk, calls_in, put_on_disk, strace

from rgma.model.errors import RgmaError
from rgma.operations.checking import check

DATA = Path("made", "by", "the", "node")
ROWS, ARCHIVED = 100_030, 20_000


@dataclass
class Run:
    root: Path
    calls: list
    token: str


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Small and large writes, flushes, merges, saved views, and a file that another node ships."""
    folder = tmp_path_factory.mktemp("traced")
    (root := folder / "disk").mkdir()
    command, environment = (*strace(folder / "trace"), RGMA), {"RGMA_JOIN_TOKEN": JOIN_TOKEN}
    node = NodeProcess(root / DATA, command=command, environment=environment)
    node.log = folder / "node.log"
    with node:
        for table in ("t", "theirs"):
            node.sql(f"CREATE TABLE {table} (k TEXT PRIMARY KEY, n BIGINT)")
        for start, stop in [(0, 10), (10, 100_010), (100_010, 100_020), (100_020, ROWS)]:
            node.load("t", numbered(start, stop))
            if start in (10, 100_010):
                node.sql("CHECKPOINT")
        with NodeThread(folder / "source", ManualClock(), "source", join=node.url) as source:
            source.load("theirs", numbered(0, ARCHIVED))
            source.sql("CHECKPOINT")
            before = len(files(node))
            node.sql("CREATE ARCHIVE kept ON theirs")
            eventually(lambda: len(files(node)) > before and node.value("SELECT lag FROM rgma.archives") == 0)
        token = node.request("POST", "/tokens", json.dumps({"name": "alice"})).json()["token"]
        node.kill()
    return Run(root, calls_in(folder / "trace"), token)


def moments(root, calls):
    """What each power cut would leave, and the rows acknowledged by then. That is None before any reply."""
    disk, acknowledged, seen = Disk(root), None, set()
    for call in calls:
        disk.apply(call)
        if str(call.file).startswith("socket:"):
            sent = b"".join(call.texts)
            if sent.startswith(b"HTTP/1.1 200") or acknowledged is not None:
                acknowledged = (acknowledged or 0) + sum(map(int, re.findall(rb'"inserted":(\d+)', sent)))
        for with_all_names in (False, True):
            if (moment := (disk.remains(with_all_names=with_all_names), acknowledged)) not in seen:
                seen.add(moment)
                yield moment


def loss(folder, rows):
    try:
        findings = check(folder)
    except RgmaError as error:
        return str(error)
    return findings.damaged or (findings.rows < rows and f"{findings.rows} of {rows} rows")


def first_loss(run, calls, scratch):
    for remains, acknowledged in moments(run.root, calls):
        if acknowledged is not None:
            found = loss(put_on_disk(remains, scratch) / DATA, acknowledged)
            shutil.rmtree(scratch)
            if found:
                return found
    assert acknowledged == ROWS
    return None


@pytest.mark.timeout(600)
def test_no_power_cut_loses_an_acknowledged_row(run, tmp_path):
    assert first_loss(run, run.calls, tmp_path / "cut") is None


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "unsynced",
    ["*/fresh-*", "*/merged-*", "*/segments/" + "?" * 15, "*/segments", "*-wal", "*.draft", "*/made"],
)
def test_the_replay_shows_a_missing_sync(run, tmp_path, unsynced):
    calls = [call for call in run.calls if not ("sync" in call.name and fnmatch(str(call.file), unsynced))]
    assert len(calls) < len(run.calls) and first_loss(run, calls, tmp_path / "cut")


def test_a_node_starts_on_what_was_synced(run, tmp_path):
    disk = Disk(run.root)
    for call in run.calls:
        disk.apply(call)
    folder = put_on_disk(disk.remains(with_all_names=False), tmp_path / "cut") / DATA
    assert check(folder).rows == ROWS + ARCHIVED
    with NodeProcess(folder) as node:
        assert node.rows("SELECT count(*), count(DISTINCT n) FROM history(t)") == [[ROWS, ROWS]]
        assert node.request("GET", "/caller", headers={"Authorization": f"Bearer {run.token}"}).status == 200


def test_a_backup_or_restored_folder_is_whole_once_it_has_its_last_file(run, tmp_path):
    backup, restored = tmp_path / "1" / "copy", tmp_path / "2" / "copy"
    for target, last, arguments in [
        (backup, "backup.json", ["backup", backup, "--data", run.root / DATA]),
        (restored, "format", ["restore", backup, "--data", restored]),
    ]:
        target.parent.mkdir()
        subprocess.run([*strace(tmp_path / "trace"), RGMA, *arguments], check=True, capture_output=True)
        disk, finished = Disk(target.parent), set()
        for call in calls_in(tmp_path / "trace"):
            disk.apply(call)
            cuts = [disk.remains(with_all_names=each) for each in (False, True)]
            finished |= {remains for remains in cuts if Path("copy", last) in dict(remains)}
        assert finished.issuperset(cuts)
        for number, remains in enumerate(finished):
            assert not loss(put_on_disk(remains, tmp_path / f"{last}-{number}") / "copy", ROWS + ARCHIVED)

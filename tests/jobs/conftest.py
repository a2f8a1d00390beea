"""A host's node that the tests share, and users who find it with no setting."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from accounts import as_user, can_switch_users
from harness import RGMA, NodeProcess


class User:
    def __init__(self, folder, name=None):
        self.prefix = as_user(name) if name else []
        self.home = Path(tempfile.mkdtemp(dir=folder))
        self.home.chmod(0o777)
        self.environment = {
            "PATH": f"{Path(RGMA).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "RGMA_HOST_DIR": str(folder / "host"),
        }
        self.started = []

    def start(self, *command, environment=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = self.environment | (environment or {})
        self.started.append(
            subprocess.Popen(
                [*self.prefix, *command], env=environment, cwd=self.home, text=True, **pipes | options
            )
        )
        return self.started[-1]

    def run(self, *command, input="", **options):
        process = self.start(*command, **options)
        process.out, process.err = process.communicate(input, timeout=60)
        return process

    def start_job(self, gid, script="echo $$; exec cat", **options):
        """Gives it once it has printed a line of pids. By default it ends with its input."""
        process = self.start("rgma", "run", "--gid", gid, "--", "sh", "-c", script, **options)
        process.pids = list(map(int, process.stdout.readline().split()))
        return process

    def close(self):
        for process in self.started:
            with process:
                process.kill()


@pytest.fixture(scope="package")
def public():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="package")
def host(public, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    environment = {"RGMA_HOST_DIR": str(public / "host"), "XDG_STATE_HOME": str(folder / "state")}
    arguments = ("--name", "n1", "--site", "RAL")
    options = {"config": 'workers.users = ["nobody"]', "environment": environment, "sensors": True}
    with NodeProcess(folder / "data", *arguments, **options) as node:
        yield node


@pytest.fixture
def user(public):
    users = []

    def make(name=None):
        if name and not can_switch_users():
            pytest.skip("Only root can become another user.")
        users.append(User(public, name))
        return users[-1]

    yield make
    for each in users:
        each.close()


@pytest.fixture
def me(user):
    return user()

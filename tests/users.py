"""A user with a home of their own, who finds the host's node with no setting."""

import subprocess
import tempfile
from pathlib import Path

from accounts import as_user
from harness import RGMA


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

"""Pretend hosts. Each has folders of its own, so it neither finds the user's nodes nor is found."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rgma.job.prctl import signal_at_parents_death
from rgma.model.errors import PermanentError

_STOP_SECONDS = 20


@dataclass(frozen=True)
class Host:
    folder: Path

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @contextmanager
    def running(
        self, arguments: Sequence[str], environment: Mapping[str, str] = {}
    ) -> Iterator["subprocess.Popen[str]"]:
        """An `rgma` command. Ctrl-C does not reach it, so that things are stopped in order."""
        self.folder.mkdir(exist_ok=True)
        own = {f"XDG_{kind}_HOME": str(self.folder) for kind in ("STATE", "DATA", "CACHE", "CONFIG")}
        own |= {"RGMA_HOST_DIR": str(self.folder / "run"), "TMPDIR": str(self.folder)}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RGMA_")}
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rgma.cli", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=self.folder,
                env=inherited | own | dict(environment),
                start_new_session=True,
                preexec_fn=partial(signal_at_parents_death, signal.SIGTERM),
            )
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.communicate(timeout=_STOP_SECONDS)
            finally:
                process.kill()

    def url_of(self, node: "subprocess.Popen[str]") -> str:
        """Once it is ready."""
        assert node.stdout
        if not (banner := node.stdout.readline()):
            node.wait()
            raise self.failure("node")
        return str(banner.split()[-1])

    def failure(self, what: str) -> PermanentError:
        said = (self.folder / "log").read_text().strip()
        return PermanentError("internal", f"The {what} on {self.folder.name} failed. {said}")

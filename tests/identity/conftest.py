import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """No test sees another's nodes or settings, or the developer's credentials."""
    if "node" in request.fixturenames:
        request.getfixturevalue("node")  # It is shared, so it must not start in this home.
    for kind in ("STATE", "DATA", "CONFIG"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / f"xdg-{kind.lower()}"))


@pytest.fixture
def run():
    def run_command(program, *args, input="", **environment):
        command = [Path(sys.executable).with_name(program), *map(str, args)]
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        return subprocess.run(
            command, input=input, capture_output=True, text=True, env=environment, timeout=60
        )

    return run_command

import shlex
import subprocess
import sys

import pytest
from tracing import build


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Built as the manual says to."""
    flags = subprocess.check_output([sys.executable, "-m", "rgma.cli", "trace", "flags"], text=True)
    return build("scenes.c", tmp_path_factory.mktemp("scenes") / "scenes", *shlex.split(flags), "-pthread")

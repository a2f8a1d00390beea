from dataclasses import dataclass

import pytest

from rgma.cli.main import main


@dataclass
class Ended:
    status: int
    out: str
    err: str


@pytest.fixture
def rgma(capfd):
    """The command, in this process, which has its imports already."""

    def run(*arguments):
        capfd.readouterr()
        return Ended(main(list(map(str, arguments))), *capfd.readouterr())

    return run

"""`--legacy`: R-GMA 6's command line, as a client of the node's R-GMA 6 protocol."""

import sys
from contextlib import closing, suppress

import rgma
from rgma.cli.shell.legacy.interpreter import Interpreter
from rgma.cli.shell.legacy.servlets import Servlets


def run(commands: list[str] | None, file: str | None, vdb: str | None) -> int:
    """As in the original, only the last command of `-c` sets the exit status."""
    # That protocol cannot tell a repeated insert from a new one, so nothing is sent twice.
    with rgma.connect(patience=0) as db, closing(Interpreter(Servlets(db), vdb or "DEFAULT")) as interpreter:
        if commands:
            outcomes = [interpreter.obey(line) for line in commands if not interpreter.is_over]
            return 0 if outcomes[-1] else 1
        if file:
            interpreter.read(file)
        else:
            _converse(interpreter)
        return 0


def _converse(interpreter: Interpreter) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 - Importing it gives input() editing and history.
    while not interpreter.is_over:
        try:
            interpreter.obey(input("rgma> "))
        except KeyboardInterrupt:
            print(file=sys.stderr)
        except EOFError:
            print(file=sys.stderr)
            return

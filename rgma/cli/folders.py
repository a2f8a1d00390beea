"""What `rgma backup`, `restore` and `check` share."""

import argparse
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rgma.cli.running import counted, print_lines, printable
from rgma.cli.serve import allow_many_files
from rgma.client import local
from rgma.model.errors import PermanentError
from rgma.operations.checking import Findings
from rgma.server.settings import Settings, load_settings


def settings_from(args: argparse.Namespace, *, may_be_running: bool) -> Settings:
    data = args.data
    if may_be_running and not (data or args.config) and (node := local.own_node()):
        data = node.data
    return load_settings(args.config, {"data": str(data)} if data else {})


@contextmanager
def working_on(folder: Path, verb: str) -> Iterator[None]:
    """New files are private, and a failure of the disk is a message."""
    umask = os.umask(0o077)
    allow_many_files()
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise PermanentError("unavailable", f"Cannot {verb} {folder}: {cause}.") from None
    except sqlite3.DatabaseError as error:
        hint = "" if verb == "check" else " `rgma check` names any damaged file."
        raise PermanentError("corrupt", f"Cannot {verb} {folder}: {error}.{hint}") from None
    finally:
        os.umask(umask)


def report(folder: Path, findings: Findings) -> int:
    """Gives the exit status."""
    lines = [
        line
        for found in findings.damaged
        for line in (f"{found.file} {found.problem}.", f"  Cost: {found.cost}")
    ]
    files, damaged = counted(findings.files, "file"), len({found.file for found in findings.damaged})
    if damaged:
        lines.append(f"{folder} has damage in {damaged:,} of its {files}.")
    else:
        lines.append(f"{folder} is sound: {counted(findings.rows, 'row')}, {files}.")
    print_lines(list(map(printable, lines)))
    return 1 if damaged else 0

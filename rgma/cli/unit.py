"""`rgma unit`: print a systemd unit that runs this installation."""

import argparse
import re
import sys
from importlib.resources import files
from string import Template

from rgma.model.errors import PermanentError, quoted


def run(args: argparse.Namespace) -> int:
    if not re.fullmatch(r"\w[\w.-]*", args.user, re.ASCII):
        raise PermanentError("invalid_request", f"--user takes an account's name, not {quoted(args.user)}.")
    if not sys.executable.isprintable() or set(sys.executable) & set("\"'\\$"):
        raise PermanentError("unsupported", f"systemd cannot run a program at {sys.executable!r}.")
    unit = Template((files("rgma.server") / "rgma.service").read_text("utf-8"))
    print(unit.substitute(user=args.user, python=sys.executable.replace("%", "%%")), end="")
    return 0

"""`rgma batch`: what an admin fits a batch system with, and what that then runs."""

import argparse
import os
import re

from rgma.job import hooks, pvm
from rgma.model.errors import PermanentError, quoted


def run(args: argparse.Namespace) -> int:
    match args.action:
        case "install":
            folder = args.folder.absolute()
            _check_words([str(folder)])
            hooks.install(args.system, folder)
            print(hooks.template(args.system, "settings.txt", folder=folder), end="")
        case "pvm":
            print(_parallel_environment(args), end="")
        case "note":
            hooks.note(args.event, os.environ)
        case "pvm-start":
            pvm.start(args.hostfile, rsh=args.loose, suffix=args.suffix, host_map=args.map)
        case "pvm-stop":
            pvm.stop()
        case "pvm-rsh":
            pvm.rsh(args.words)
        case "pvm-daemon":
            pvm.daemon(args.words)
    return 0


def _parallel_environment(args: argparse.Namespace) -> str:
    if args.slots_per_host < 1:
        raise PermanentError("invalid_request", "--slots-per-host is 1 or more.")
    given = {"loose": args.loose, "suffix": args.suffix, "map": args.map and os.path.abspath(args.map)}
    start = [
        *hooks.own_command(),
        "pvm-start",
        *(f"--{name}={value}" for name, value in given.items() if value),
    ]
    _check_words([args.name, *start])
    return hooks.template(
        "gridengine",
        "pe.txt",
        name=args.name,
        start=" ".join(start),
        stop=" ".join([*hooks.own_command(), "pvm-stop"]),
        slots_per_host=args.slots_per_host,
        is_tight=str(not args.loose).upper(),
        is_loose=str(bool(args.loose)).upper(),
    )


def _check_words(words: list[str]) -> None:
    """Batch systems' settings have no way to quote."""
    for word in words:
        if not re.fullmatch(r"[\w./=+-]+", word):
            raise PermanentError(
                "invalid_request",
                f"A batch system's settings cannot hold {quoted(word)}: use letters, digits and ./_+-.",
            )

"""`rgma trace`: the flags that build a traced program, and a stored trace's report, log and exports."""

import argparse
import importlib
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import rgma
from rgma.cli.running import complain, print_lines, printable
from rgma.model.errors import PermanentError
from rgma.trace import library

if TYPE_CHECKING:
    from rgma.trace.stored import StoredTrace

_SUFFIXES = {"perfetto": ".pftrace", "otf2": "-otf2"}
_SOME_NODES_MISSING = 3


def run(args: argparse.Namespace) -> int:
    return _flags(args) if args.action == "flags" else _analyse(args)


def _flags(args: argparse.Namespace) -> int:
    compiling = [] if args.link and not args.compile else library.compiler_flags()
    linking = [] if args.compile and not args.link else library.linker_flags()
    print(shlex.join(compiling + linking))
    return 0


def _analyse(args: argparse.Namespace) -> int:
    from rgma.trace.log import log
    from rgma.trace.report import report
    from rgma.trace.stored import StoredTrace

    with rgma.connect() as db:
        trace = StoredTrace(db, args.gid, args.owner, partial=args.partial)
        parts: Iterable[list[str]]
        if args.action == "report":
            # Line by line, so that a hang's open calls do not wait for the slower findings.
            parts = ([line] for line in report(trace))
        else:
            parts = log(trace) if args.action == "log" else [_export(trace, args.format, args.output)]
        for lines in parts:
            print_lines(list(map(printable, lines)))
    for caveat in sorted(trace.caveats):
        complain(caveat)
    return _SOME_NODES_MISSING if trace.is_partial else 0


def _export(trace: "StoredTrace", format: str, output: Path | None) -> list[str]:
    from rgma.trace.export import export

    try:
        writer = importlib.import_module(f"rgma.trace.to_{format}")
    except ModuleNotFoundError:
        raise PermanentError("unsupported", f"This needs an extra: pip install 'rgma[{format}]'.") from None
    path = output or Path(re.sub(r"^\W|[^\w.-]", "_", trace.gid)[-200:] + _SUFFIXES[format])
    processes = export(trace, writer.write, path)
    if broken := sum(not process.is_whole for process in processes):
        complain(f"{broken} of {len(processes)} processes have gaps, or summaries, which are left out.")
    return [str(path / "traces.otf2" if format == "otf2" else path)]

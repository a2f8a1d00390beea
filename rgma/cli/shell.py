"""`rgma-shell`: run SQL from an argument, a script or a prompt."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import rgma
from rgma.cli import table
from rgma.cli.follow import follow
from rgma.cli.running import complain, counted, exit_status, located, pass_through, print_lines
from rgma.cli.script import Splitter, Statement, split
from rgma.client import protocol
from rgma.client.result import Coverage
from rgma.model.errors import MissingError, PermanentError, RgmaError
from rgma.model.formats import Format

NODE_MISSING = 3


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rgma-shell",
        description="Run SQL at a node. With neither -c nor -f, read a script from a pipe, or else prompt.",
        epilog="Exit status: 1 after an error, 3 if a node was missing.",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("-c", dest="sql", metavar="SQL", help="run these statements")
    source.add_argument("-f", dest="file", metavar="FILE", help="run this script; - is standard input")
    parser.add_argument(
        "--format",
        choices=["table", *(format.value for format in Format if format is not Format.SSE)],
        default="table",
        help="how to write rows (default: table)",
    )
    parser.add_argument("--timeout", type=float, metavar="S", help="seconds that each statement may take")
    parser.add_argument("--partial", action="store_true", help="answer from the nodes that reply")
    parser.add_argument(
        "--fresh", action="store_true", help="count a node as missing if only its past is known"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    return exit_status(lambda: _status(args))


def _status(args: argparse.Namespace) -> int:
    try:
        return _run(args)
    except MissingError as error:
        complain(error)
        return NODE_MISSING


def _run(args: argparse.Namespace) -> int:
    with rgma.connect() as db:
        shell = Shell(db, args)
        if args.sql is not None:
            shell.run_script(split(args.sql), None)
        elif args.file not in (None, "-"):
            shell.run_script(split(_read(args.file)), args.file)
        elif args.file or not sys.stdin.isatty():
            shell.run_script(split(_read("-")), "standard input")
        else:
            shell.prompt()
        return NODE_MISSING if shell.missed_a_node else 0


def _read(file: str) -> str:
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise PermanentError("invalid_request", f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PermanentError(
            "invalid_request", f"Line {line} of {file} is not UTF-8. Save it as that."
        ) from None


class Shell:
    def __init__(self, db: rgma.Connection, args: argparse.Namespace) -> None:
        self._db = db
        self._args = args
        self._format = None if args.format == "table" else Format(args.format)
        self.missed_a_node = False

    def run_script(self, statements: Iterable[Statement], source: str | None) -> None:
        for statement in statements:
            try:
                self.run(statement.sql)
            except RgmaError as error:
                if source is None:
                    raise
                raise located(error, f"{source}, line {statement.line}") from None

    def prompt(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401 - Importing it gives input() editing and history.
        print("End each statement with a semicolon. Ctrl-C cancels; Ctrl-D leaves.")
        splitter = Splitter()
        while True:
            try:
                line = input("   -> " if splitter.is_midway else "rgma> ")
                if not splitter.is_midway and line.strip(" ;").lower() in ("exit", "quit", r"\q"):
                    return
                self.run_script(splitter.feed(line + "\n"), None)
            except RgmaError as error:
                self.missed_a_node |= isinstance(error, MissingError)
                complain(error)
            except KeyboardInterrupt:
                print()
                splitter = Splitter()
            except EOFError:
                print()
                return

    def run(self, sql: str) -> None:
        format, args = self._format or Format.JSON, self._args
        request = partial(
            protocol.statement,
            sql,
            format=format,
            timeout=args.timeout,
            partial=args.partial,
            fresh=args.fresh,
        )
        if protocol.is_subscription(sql):
            follow(self._db, request, self._format)
        reply = self._db.send(request())
        try:
            if not reply.has_rows:
                self._show_outcome(reply.body)
            elif self._format:
                pass_through(reply.chunks())
            else:
                _show_rows(b"".join(reply.chunks()))
        finally:
            reply.close()
        coverage = Coverage(reply.headers)
        if coverage.missing:
            self.missed_a_node = True
            complain(f"Missing from this answer: {', '.join(coverage.missing)}.")
        for node, moment in coverage.as_of.items():
            complain(f"{node} is away; this answer has it as of {moment:%Y-%m-%d %H:%M:%S} UTC.")

    def _show_outcome(self, body: bytes) -> None:
        if self._format is None:
            outcome = json.loads(body)
            counts = [f"{verb.title()} {counted(n, 'row')}." for verb, n in outcome.items() if verb != "ok"]
            print(*counts or ["OK."], flush=True)
        elif self._format is Format.JSON:  # In any other format, it would spoil the rows around it.
            pass_through([body.rstrip() + b"\n"])


def _show_rows(body: bytes) -> None:
    result = table.parse(body)
    layout = table.Table(result["columns"])
    lines = layout.lines(result["rows"])
    print_lines([*layout.header(), *lines, f"({counted(len(lines), 'row')})"])

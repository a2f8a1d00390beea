"""A reply as bytes for standard output, and what standard error says about it."""

import json
import sys
from collections.abc import Iterable, Iterator

from rgma.cli.running import counted, encoded, for_stdout, printable
from rgma.cli.shell.layouts import laid_out
from rgma.cli.shell.settings import LAYOUTS
from rgma.cli.shell.terminal import Style, defanged, styled
from rgma.client.result import Coverage
from rgma.client.transport import Reply
from rgma.model.errors import PermanentError
from rgma.model.formats import Format


def check_showable(format: str) -> None:
    if format in (Format.ARROW, Format.PARQUET) and sys.stdout.isatty():
        raise PermanentError("invalid_request", f"The format {format} is binary. Send it to a file or pipe.")


def rendered(reply: Reply, format: str) -> Iterable[bytes]:
    if not reply.has_rows:
        return _outcome(reply.body, format)
    if format in LAYOUTS:
        return map(encoded, laid_out(format, reply.chunks()))
    return verbatim(reply.chunks())


def verbatim(chunks: Iterable[bytes]) -> Iterable[bytes]:
    """The node's own bytes, unless they could drive a terminal."""
    return map(for_stdout, defanged(chunks)) if sys.stdout.isatty() else chunks


def gaps(coverage: Coverage) -> Iterator[str]:
    if coverage.missing:
        yield f"Missing from this answer: {', '.join(coverage.missing)}."
    for node, moment in coverage.as_of.items():
        yield f"{node} is away; this answer has it as of {moment:%Y-%m-%d %H:%M:%S} UTC."


def note(message: str, style: Style = Style.WARNING) -> None:
    print(styled(printable(message), style, sys.stderr), file=sys.stderr)


def _outcome(body: bytes, format: str) -> list[bytes]:
    if format in LAYOUTS:
        counts = [
            f"{verb.title()} {counted(n, 'row')}." for verb, n in json.loads(body).items() if verb != "ok"
        ]
        return [encoded([" ".join(counts) or "OK."])]
    return [body.rstrip() + b"\n"] if format == Format.JSON else []  # It would spoil other formats' rows.

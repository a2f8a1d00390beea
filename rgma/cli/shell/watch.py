"""WATCH: a query again and again, redrawn in place on a terminal."""

import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import NoReturn

from rgma.cli.running import counted, for_stdout, pass_through, printable
from rgma.cli.shell import output
from rgma.cli.shell.session import Session, is_write
from rgma.cli.shell.settings import seconds
from rgma.cli.shell.terminal import Style, styled
from rgma.client import protocol
from rgma.client.result import Coverage
from rgma.model.errors import PermanentError, TemporaryError

DEFAULT_SECONDS = 2.0

_WATCH = re.compile(r"watch\s*([\d.]+\s)?", re.IGNORECASE)
# A screen of its own, with no cursor and no wrapping of long lines.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_CLEAR = "\x1b[H\x1b[J"


def watch_statement(session: Session, statement: str) -> NoReturn:
    prefix = _WATCH.match(statement)
    assert prefix
    period = seconds(prefix[1].strip()) if prefix[1] else DEFAULT_SECONDS
    watch(session, " " * prefix.end() + statement[prefix.end() :], period)  # An error's span still fits.


def watch(session: Session, sql: str, period: float) -> NoReturn:
    if is_write(sql) or protocol.is_subscription(sql):
        raise PermanentError("invalid_statement", "Only a query that ends can be watched.")
    output.check_showable(session.settings.format)
    with _own_screen():
        while True:
            due = time.monotonic() + period
            if sys.stdout.isatty():
                _redraw(session, sql, period)
            else:
                session.execute(sql)
            time.sleep(max(0.0, due - time.monotonic()))


def _redraw(session: Session, sql: str, period: float) -> None:
    height = shutil.get_terminal_size().lines
    try:
        with closing(session.db.send(session.settings.request(sql)())) as reply:
            blocks = output.rendered(reply, session.settings.format)
            lines = (line.decode(sys.stdout.encoding) for line in protocol.lines(blocks))
            notes = list(output.gaps(Coverage(reply.headers)))
            body = list(islice(lines, max(1, height - 2 - len(notes))))
            if hidden := sum(1 for _ in lines):
                body.append(styled(f"({counted(hidden, 'more line')})", Style.DIM, sys.stdout))
    except TemporaryError as error:
        body, notes = [], [str(error)]
    title = f"{time.strftime('%H:%M:%S')}  every {period:g} s, until Ctrl-C  {' '.join(sql.split())}"
    top = [styled(printable(title), Style.DIM, sys.stdout)]
    top += [styled(printable(note), Style.WARNING, sys.stdout) for note in notes]
    _write(_CLEAR + "\n".join(top + body))


@contextmanager
def _own_screen() -> Iterator[None]:
    _write(_ENTER * sys.stdout.isatty())
    try:
        yield
    finally:
        _write(_LEAVE * sys.stdout.isatty())


def _write(text: str) -> None:
    pass_through([for_stdout(text)])

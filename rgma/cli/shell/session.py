"""Runs scripts at a node, one statement at a time."""

import gc
import json
import sys
import time
from collections.abc import Iterable
from contextlib import closing, suppress

import rgma
from rgma.cli.running import pass_through
from rgma.cli.shell import output
from rgma.cli.shell.lexing import first_word
from rgma.cli.shell.pointing import explained
from rgma.cli.shell.script import Script, Statement
from rgma.cli.shell.settings import Settings
from rgma.cli.shell.terminal import Style
from rgma.client import protocol
from rgma.client.result import Coverage
from rgma.model.errors import MissingError, PermanentError, RgmaError
from rgma.model.formats import Format

_WRITES = ("INSERT", "DELETE", "CREATE", "ALTER", "DROP", "GRANT", "REVOKE", "CHECKPOINT")
_CAUSE = "SELECT error FROM rgma.queries WHERE id::TEXT = ? AND contains(?, sql) AND error IS NOT NULL"
_MOST_NESTED_SCRIPTS = 32
_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # Rows make no cycles, and looking for some is most of reading them.


class Session:
    def __init__(self, db: rgma.Connection, settings: Settings) -> None:
        self.db = db
        self.settings = settings
        self.missed_a_node = False
        self.is_over = False
        self.last_query: str | None = None
        self._running: list[tuple[Script, Statement]] = []  # After a failure, the last is where it was.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def run(self, script: Script) -> None:
        """Stops at the first error, which is for `report`."""
        if len(self._running) >= _MOST_NESTED_SCRIPTS:
            raise PermanentError(
                "too_large", f"Scripts read each other more than {_MOST_NESTED_SCRIPTS} deep."
            )
        for statement in script.statements():
            if self.is_over:
                return
            self._running.append((script, statement))
            try:
                self._run(statement)
            except KeyboardInterrupt:
                self._running.clear()
                raise
            self._running.pop()

    def report(self, error: RgmaError) -> None:
        self.missed_a_node |= isinstance(error, MissingError)
        lines = explained(error, *self._running[-1]) if self._running else explained(error)
        self._running.clear()
        print(*lines, sep="\n", file=sys.stderr)

    def _run(self, statement: Statement) -> None:
        sql = statement.text
        if statement.is_command:
            from rgma.cli.shell.commands import obey

            obey(self, sql)
        elif first_word(sql) == "WATCH":
            from rgma.cli.shell.watch import watch_statement

            watch_statement(self, sql)
        elif protocol.is_subscription(sql):
            from rgma.cli.shell.follow import follow

            follow(self.db, self.settings.request(sql), self.settings.format)
        else:
            self.last_query = None if is_write(sql) else sql
            self.execute(sql)

    def execute(self, sql: str) -> None:
        """Ctrl-C closes the connection, and the node cancels a query whose caller has gone."""
        started = time.perf_counter()
        try:
            seconds = self._show(sql) - started
        except KeyboardInterrupt:
            if sys.stderr.isatty():
                print(file=sys.stderr)  # Past the terminal's ^C.
            output.note("Stopped waiting. The node may still finish this." if is_write(sql) else "Cancelled.")
            raise
        if self.settings.timing:
            output.note(f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s", Style.DIM)

    def _show(self, sql: str) -> float:
        """Gives the time at which the whole reply had come."""
        output.check_showable(self.settings.format)
        with closing(self.db.send(self.settings.request(sql)())) as reply:
            try:
                received = self._write(output.rendered(reply, self.settings.format))
            except protocol.Disconnected as broken:
                raise self._cause(sql, reply.headers.get("rgma-query")) or broken from None
        coverage = Coverage(reply.headers)
        self.missed_a_node |= bool(coverage.missing)
        for gap in output.gaps(coverage):
            output.note(gap)
        return received

    def _write(self, blocks: Iterable[bytes]) -> float:
        if not self.settings.pager:
            pass_through(blocks)
            return time.perf_counter()
        from rgma.cli.shell.pager import paged

        with paged() as write:
            for block in blocks:
                write(block)
            return time.perf_counter()

    def _cause(self, sql: str, id: str | None) -> RgmaError | None:
        """A query that fails after its first rows can only break its reply, but the node records why."""
        with suppress(RgmaError):
            request = protocol.statement(_CAUSE, [id, sql], format=Format.JSON, timeout=2, partial=True)
            if found := id and json.loads(b"".join(self.db.send(request).chunks()))["rows"]:
                return PermanentError("query_failed", f"The result is not whole. {found[0][0]}")
        return None


def is_write(sql: str) -> bool:
    return first_word(sql) in _WRITES

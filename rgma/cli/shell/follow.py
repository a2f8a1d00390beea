"""SUBSCRIBE in the shell: one unbroken output, over any number of connections."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, NoReturn

import rgma
from rgma.cli.running import pass_through, print_lines
from rgma.cli.shell import rows
from rgma.cli.shell.layouts import Layout, layout
from rgma.cli.shell.output import check_showable, note, verbatim
from rgma.cli.shell.settings import LAYOUTS
from rgma.client import protocol
from rgma.model.errors import RgmaError
from rgma.model.formats import Format

Progress = Iterator[tuple[str, list[str]]]  # After each message is written: its cursor, and who is missing.


def follow(db: rgma.Connection, request: Callable[..., protocol.Request], format: str) -> NoReturn:
    """`request` takes the options of `protocol.statement`."""
    check_showable(format)
    output = _Batches() if format == Format.ARROW else _Lines(format)
    cursor: str | None = None
    missing: list[str] = []
    outage: protocol.Backoff | None = None
    while True:
        try:
            with closing(db.send(request(cursor=cursor, partial=True) if cursor else request())) as reply:
                for message in output.write(reply.chunks()):
                    if outage:
                        note("Resumed.")
                    _note_changes(missing, message[1])
                    (cursor, missing), outage = message, None
            raise protocol.broken_reply({})
        except RgmaError as error:
            if cursor is None or not error.retry:
                raise
            if outage is None:
                note(f"{error} Waiting to resume.")
                outage = protocol.Backoff()
            time.sleep(outage.pause_after(error))


def _note_changes(before: list[str], missing: list[str]) -> None:
    if gone := [node for node in missing if node not in before]:
        note(f"Missing: {', '.join(gone)}.")
    if back := [node for node in before if node not in missing]:
        note(f"No longer missing: {', '.join(back)}.")


class _Lines:
    def __init__(self, format: str) -> None:
        self._format = format
        self._layout: Layout | None = None

    def write(self, chunks: Iterable[bytes]) -> Progress:
        for line in protocol.lines(chunks):
            message = rows.parse(line)
            if "error" in message:
                raise RgmaError.from_json(json.loads(line))
            if self._layout is None or "rows" in message:  # Each connection sends the columns anew.
                self._layout = self._layout or layout(self._format, message["columns"])
                if self._format in LAYOUTS:
                    print_lines(self._layout.lines(message.get("rows", [])))
                else:
                    pass_through(verbatim([line + b"\n"]))
            yield message["cursor"], message.get("missing", [])


class _Batches:
    """Each connection starts a stream of its own and may end in mid-batch, so the batches are rewritten."""

    def __init__(self) -> None:
        self._writer: Any = None

    def write(self, chunks: Iterable[bytes]) -> Progress:
        import pyarrow as pa

        from rgma.client.ipc import Decoder

        decoder = Decoder()
        for chunk in chunks:
            for batch, metadata in decoder.feed(chunk):
                if b"error" in metadata:
                    raise RgmaError.from_json(json.loads(metadata[b"error"]))
                self._writer = self._writer or pa.ipc.new_stream(sys.stdout.buffer, batch.schema)
                self._writer.write_batch(batch, custom_metadata=metadata)
                sys.stdout.buffer.flush()
                yield metadata[b"cursor"].decode(), json.loads(metadata.get(b"missing", b"[]"))

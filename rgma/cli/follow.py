"""SUBSCRIBE in the shell: one unbroken output, over any number of connections."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, NoReturn

import rgma
from rgma.cli import table
from rgma.cli.running import complain, pass_through, print_lines
from rgma.client import protocol
from rgma.model.errors import RgmaError
from rgma.model.formats import Format

Progress = Iterator[tuple[str, list[str]]]  # After each message is written: its cursor, and who is missing.


def follow(db: rgma.Connection, request: Callable[..., protocol.Request], format: Format | None) -> NoReturn:
    """`request` takes the options of `protocol.statement`. No format means a table."""
    output = _Batches() if format is Format.ARROW else _Lines(as_table=format is None)
    cursor: str | None = None
    missing: list[str] = []
    outage: protocol.Backoff | None = None
    while True:
        try:
            with closing(db.send(request(cursor=cursor, partial=True) if cursor else request())) as reply:
                for message in output.write(reply.chunks()):
                    if outage:
                        complain("Resumed.")
                    _note_changes(missing, message[1])
                    (cursor, missing), outage = message, None
            raise protocol.broken_reply({})
        except RgmaError as error:
            if cursor is None or not error.retry:
                raise
            if outage is None:
                complain(f"{error} Waiting to resume.")
                outage = protocol.Backoff()
            time.sleep(outage.pause_after(error))


def _note_changes(before: list[str], missing: list[str]) -> None:
    if gone := [node for node in missing if node not in before]:
        complain(f"Missing: {', '.join(gone)}.")
    if back := [node for node in before if node not in missing]:
        complain(f"No longer missing: {', '.join(back)}.")


class _Lines:
    def __init__(self, as_table: bool) -> None:
        self._as_table = as_table
        self._layout: table.Table | None = None

    def write(self, chunks: Iterable[bytes]) -> Progress:
        for line in protocol.lines(chunks):
            message = table.parse(line)
            if "error" in message:
                raise RgmaError.from_json(json.loads(line))
            if self._layout is None:
                self._layout = table.Table(message["columns"])
                self._show(line, self._layout.header)
            elif "rows" in message:
                self._show(line, self._layout.lines, message["rows"])
            yield message["cursor"], message.get("missing", [])

    def _show(self, line: bytes, lay_out: Callable[..., list[str]], *rows: Any) -> None:
        if self._as_table:
            print_lines(lay_out(*rows))
        else:
            pass_through([line + b"\n"])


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

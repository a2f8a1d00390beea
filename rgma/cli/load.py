"""`rgma load`: publish files to a table. Each streams to the node as it is, and the node reads it.

A batch system's accounting is first read here, since its times are in this host's zone.
"""

import argparse
import io
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

import rgma
from rgma.cli.running import counted, located, printable
from rgma.client import protocol
from rgma.job.accounting import files as accounting
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.formats import Format
from rgma.model.table import Name

_EXTENSIONS = {
    Format.CSV: [".csv"],
    Format.PARQUET: [".parquet", ".pq"],
    Format.ARROW: [".arrow", ".arrows", ".feather", ".ipc"],
    Format.JSONL: [".jsonl", ".ndjson"],
}
_CHUNK = 1 << 20
_REPLAY_LIMIT = 64 << 20


def run(args: argparse.Namespace) -> int:
    # Whatever can be known to fail does so before the first file is loaded.
    formats = [_format_of(file, args) for file in args.files]
    for file in args.files:
        if file != "-" and not os.path.exists(file):
            raise PermanentError("not_found", f"There is no file {file}.")
    with rgma.connect() as db:
        db.execute(f"DESCRIBE {_sql_name(args.table)}")
        for file, format in zip(args.files, formats, strict=True):
            label = "standard input" if file == "-" else file
            try:
                with _opened(file) if format else _converted(file, args) as source:
                    reply = _load(db, args.table, file, source, format or Format.JSONL)
            except RgmaError as error:
                raise located(error, label) from None
            print(printable(f"{label}: {_summary(args.table, reply)}"), flush=True)
    return 0


def _format_of(file: str, args: argparse.Namespace) -> Format | None:
    """None for a batch system's accounting."""
    if args.format:
        return None if args.format in accounting.FORMATS else Format(args.format)
    for format, extensions in _EXTENSIONS.items():
        if Path(file).suffix.lower() in extensions:
            return format
    if args.table.lower() == accounting.TABLE:
        return None
    what = "standard input" if file == "-" else f"{file} from its name"
    raise PermanentError(
        "invalid_request", f"Cannot tell the format of {what}. Add --format {'|'.join(_EXTENSIONS)}."
    )


def _sql_name(table: str) -> str:
    name = Name.parse(table)
    return ".".join('"' + part.replace('"', '""') + '"' for part in (name.vdb, name.table))


def _load(db: rgma.Connection, table: str, file: str, source: IO[bytes], format: Format) -> Any:
    size = os.fstat(source.fileno()).st_size or None
    with tqdm(desc=printable(file), total=size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        upload = _Upload(source, bar)
        return json.loads(db.send(protocol.bulk(table, upload.chunks, format, count_keys=True)).body)


@contextmanager
def _converted(file: str, args: argparse.Namespace) -> Iterator[IO[bytes]]:
    with _opened(file) as source, tempfile.TemporaryFile() as rows:
        # A job's name is whatever bytes its user chose, and must not keep the other jobs out.
        text = io.TextIOWrapper(source, "utf-8-sig", "backslashreplace")
        try:
            records = accounting.read(text, args.format, args.columns and args.columns.split(","))
            rows.writelines(accounting.as_json_lines(records))
            rows.seek(0)
        except OSError as error:
            raise _unreadable(error) from None
        yield rows


def _opened(file: str) -> AbstractContextManager[IO[bytes]]:
    try:
        return nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb")
    except OSError as error:
        raise _unreadable(error) from None


def _unreadable(error: OSError) -> PermanentError:
    return PermanentError("invalid_request", f"Cannot read it: {error.strerror}.")


class _Upload:
    """A source's bytes, from their start for each try. A pipe cannot rewind, so a short one is remembered."""

    def __init__(self, source: IO[bytes], bar: "tqdm[Any]") -> None:
        self._source = source
        self._bar = bar
        self._start = source.tell() if source.seekable() else None
        self._remembered: list[bytes] | None = []

    def chunks(self) -> Iterator[bytes]:
        self._bar.reset()
        try:
            for chunk in self._from_start():
                yield chunk
                self._bar.update(len(chunk))
        except OSError as error:
            raise _unreadable(error) from None

    def _from_start(self) -> Iterator[bytes]:
        if self._start is not None:
            self._source.seek(self._start)
            self._remembered = None
        elif self._remembered is None:
            raise PermanentError(
                "unavailable",
                "The upload was cut short, and this much of a pipe cannot be sent again. "
                "All of its rows are stored or none: look before you repeat it.",
            )
        yield from list(self._remembered or [])
        while chunk := self._source.read(_CHUNK):
            if self._remembered is not None:
                self._remembered.append(chunk)
                if len(self._remembered) * _CHUNK > _REPLAY_LIMIT:
                    self._remembered = None
            yield chunk


def _summary(table: str, reply: dict[str, int]) -> str:
    rows, keys = reply["inserted"], reply.get("keys")
    loaded = f"loaded {counted(rows, 'row')} into {table}"
    if keys is None:
        return f"{loaded}."
    loaded += f", with {counted(keys, 'distinct key')}."
    if keys == rows:
        return loaded
    return f"{loaded} {table} shows the latest row of each key; history({table}) has every row."

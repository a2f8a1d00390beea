"""Merges the files of a latest view that has outgrown memory."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from rgma.language.literals import typed_literal
from rgma.model.hidden import HIDDEN, POSITION, STORE
from rgma.model.table import Table
from rgma.store.chunk import Chunk
from rgma.store.duck import Duck
from rgma.store.scan import Scans
from rgma.store.segment import Role, Segment
from rgma.store.versions import as_stamp
from rgma.store.writer import group_rows, write_segment


def merge_spilled(
    duck: Duck, folder: Path, table: Table, files: Sequence[Segment], now: int
) -> list[Segment]:
    """One sorted file of the newest versions. DuckDB makes it, since it may not fit in memory."""
    constants = {
        slot: value
        for slot, value in files[0].entry.constants.items()
        if slot != POSITION.slot and all(file.entry.constants.get(slot) == value for file in files)
    }
    hidden = [
        column for column in HIDDEN if column.slot not in constants and any(f.has(column.slot) for f in files)
    ]
    columns = [*table.columns, *hidden]
    scans = Scans()
    wanted = ", ".join(column.slot for column in columns)
    newest = scans.newest_of_each_store if STORE in hidden else scans.newest
    sql = f"SELECT {wanted} FROM ({newest(files, len(files), table, columns)})"
    if table.latest is not None:
        floor = as_stamp(now - table.latest, table)
        sql += f" WHERE {table.stamp.slot} > {typed_literal(floor, table.stamp.type)}"
    step = group_rows(files[0].nbytes // len(files[0]))
    with closing(duck.session()) as session:
        session.offer(scans)
        _, batches = session.read(f"{sql} ORDER BY {', '.join(table.key)}", step)
        if (first := next(batches, None)) is None:
            return []
        return [write_segment(folder, table, Role.SPILLED, _chunks(first, batches, constants))]


def _chunks(
    first: pa.RecordBatch, rest: Iterator[pa.RecordBatch], constants: dict[str, object]
) -> Iterator[Chunk]:
    yield Chunk(first, constants)
    for batch in rest:
        yield Chunk(batch, constants)

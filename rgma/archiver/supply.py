"""The source's side of an archive: it hands out stretches of a log."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from rgma.archiver.intake import Intake
from rgma.archiver.shipping import is_shippable, send_file
from rgma.bulk.ipc import from_ipc, to_ipc
from rgma.bulk.types import arrow_type
from rgma.catalog.directory import Cover, Node
from rgma.catalog.keyvalue import Revision
from rgma.catalog.replication import Replication, stale
from rgma.consumer.provenance import checked_chunk
from rgma.language.mask import mask
from rgma.model import spans
from rgma.model.errors import PermanentError
from rgma.model.hidden import (
    ARRIVAL,
    ORIGIN_ARRIVAL,
    ORIGIN_LOG,
    ORIGIN_POSITION,
    OUTLIVED,
    POSITION,
    TOMBSTONE,
    log_named,
)
from rgma.model.predicate import ALWAYS, Predicate, columns_of
from rgma.model.table import Table
from rgma.peer.network import Caller, Operation
from rgma.store.chunk import Chunk, concat
from rgma.store.log import Log
from rgma.store.parts import Part
from rgma.store.segment import Entry, Segment
from rgma.store.slots import Types
from rgma.store.store import Store
from rgma.store.stored import StoredTable
from rgma.store.versions import origin

_WAIT_SECONDS = 2
_LONG_WAIT_SECONDS = 60  # A site waits on a dozen logs at each of a thousand workers.
_FEW_BYTES, _MANY_BYTES = 512 << 10, 16 << 20


class Take(msgspec.Struct, frozen=True):
    schema: Revision
    archive: str
    position: int
    stored: int  # The archive has the rows below this on its disk, so they may expire here.
    is_behind: bool  # It takes a large stretch, or a file.
    takes_files: bool  # Not from a worker, whose rows it must check.


class Copied(msgspec.Struct, frozen=True):
    """A chunk whose rows name their origin."""

    rows: memoryview
    constants: dict[str, Any]

    def chunk(self) -> Chunk:
        return Chunk(from_ipc(self.rows), self.constants)

    def chunk_from(self, source: Node, table: Table) -> Chunk:
        return checked_chunk(self.rows, self.constants, source, table) if source.is_worker else self.chunk()


class Stretch(msgspec.Struct, frozen=True):
    rows: Copied | None
    file: Entry | None  # In place of `rows`: the segment whose bytes came before.
    first: int  # Above the position that was asked for, if rows had expired.
    reached: int
    end: int
    covers: dict[str, Cover]  # What reading on to `reached` covers of each origin log.
    lowest: dict[str, int]  # From an archive: the first position of each origin in this stretch.


# A part is some latest rows that have outlived their history, or a piece of a file.
Piece = Copied | memoryview
TAKE = Operation[Take, Piece, Stretch]("take", Take, Piece, Stretch)


@dataclass(frozen=True)
class Supply:
    replication: Replication
    store: Store
    intakes: Mapping[str, Intake]

    async def take(self, take: Take, caller: Caller[Piece]) -> Stretch:
        await self.replication.agree_on(take.schema, caller.node)
        schema = self.replication.catalog.schema
        archive = next((archive for archive in schema.archives.values() if archive.id == take.archive), None)
        if archive is None:  # It was dropped, and its node has yet to stop it.
            raise stale("The archive")
        predicate = schema.archives_of(schema.by_id[archive.table_id])[archive.id][1]
        stored = self.store.find(archive.upstream or archive.table_id)
        log = stored.log
        if take.position > log.end:
            raise PermanentError(
                "conflict", f"Its log of {log.table.name} ends before the rows that were archived."
            )
        log.note_follower(archive.id, take.stored)
        if take.position == log.end:
            await _change_in(log, _LONG_WAIT_SECONDS if archive.of_children else _WAIT_SECONDS)
            log.note_follower(archive.id, take.stored)
        position = take.position
        while position < log.start:
            first, position = position, log.start
            await _send_outlived(stored, predicate, first, position, caller)
        if log.dropped:
            raise stale("The archive")
        parts, types, end, now = log.parts_from(position), log.types, log.end, self.store.clock.now()
        upstream = dict(self.intakes[archive.upstream].covers) if archive.upstream else None

        files = (part for part in parts if part.extent.first >= position and is_shippable(part))
        file = next(files, None) if take.takes_files and predicate == ALWAYS and upstream is None else None
        if isinstance(file, Segment) and file is parts[0] and take.is_behind:
            await send_file(file, caller.send)
            covers = {log.id: Cover(((position, file.extent.end),), end, now)}
            return Stretch(None, file.entry, position, file.extent.end, end, covers, {})

        def read() -> Stretch:
            room, until = _MANY_BYTES if take.is_behind else _FEW_BYTES, file.extent.first if file else end
            chunks, reached = self.store.cache.stretch(parts, types, position, until, room)
            chunk = concat(chunks, types)
            if upstream is None:
                covers, lowest = (
                    {log.id: Cover(spans.united([(position, reached)]), end, now)},
                    dict[str, int](),
                )
            else:
                covers, lowest = _covered_upstream(chunk, upstream, is_all=reached == end)
            return Stretch(copy_of(chunk, predicate, types), None, position, reached, end, covers, lowest)

        return await asyncio.to_thread(read) if parts else read()


async def _change_in(log: Log, seconds: float) -> None:
    changed = asyncio.Event()
    log.watchers.add(changed.set)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()
    finally:
        log.watchers.discard(changed.set)


async def _send_outlived(
    stored: StoredTable, predicate: Predicate, first: int, end: int, caller: Caller[Piece]
) -> None:
    table, types = stored.log.table, stored.log.types
    if stored.latest is None or any(column.slot not in table.key for column in columns_of(predicate)):
        return

    def outlived(parts: Sequence[Part]) -> Iterator[Copied]:
        for chunk in (chunk for part in parts for chunk in part.chunks(types)):
            positions = chunk.positions()
            chunk = chunk.take(np.flatnonzero((first <= positions) & (positions < end)))
            flagged = Chunk(
                chunk.only(types.keys() - {OUTLIVED.slot}).batch, {**chunk.constants, OUTLIVED.slot: True}
            )
            if copied := copy_of(flagged, predicate, types):
                yield copied

    copies = outlived((await stored.latest.current()).parts)
    while copied := await asyncio.to_thread(next, copies, None):
        await caller.send(copied)


def copy_of(chunk: Chunk, predicate: Predicate, types: Types) -> Copied | None:
    if predicate != ALWAYS and len(chunk):
        chunk = chunk.take(np.flatnonzero(mask(predicate, chunk.column, len(chunk))))
    if not len(chunk):
        return None
    own = {POSITION.slot, ARRIVAL.slot, ORIGIN_POSITION.slot, ORIGIN_ARRIVAL.slot}
    columns = {
        slot: chunk.column(slot, type)
        for slot, type in types.items()
        if slot not in own and chunk.varies(slot)
    }
    constants = {slot: value for slot, value in chunk.constants.items() if slot not in own}
    columns[ORIGIN_POSITION.slot] = pa.array(origin(chunk, ORIGIN_POSITION))
    if chunk.varies(ARRIVAL.slot) or chunk.varies(ORIGIN_ARRIVAL.slot):
        columns[ORIGIN_ARRIVAL.slot] = pa.array(origin(chunk, ORIGIN_ARRIVAL), arrow_type(ARRIVAL.type))
    else:
        constants[ORIGIN_ARRIVAL.slot] = chunk.constants.get(
            ORIGIN_ARRIVAL.slot, chunk.constants[ARRIVAL.slot]
        )
    return Copied(memoryview(to_ipc(pa.record_batch(columns))), constants)


def in_history(chunk: Chunk) -> np.ndarray:
    """Which rows are neither tombstones nor outlived. Only those are counted by their position."""
    flags = (np.asarray(chunk.column(flag.slot, pa.bool_()).is_null()) for flag in (TOMBSTONE, OUTLIVED))
    return np.asarray(np.logical_and(*flags))


def _covered_upstream(
    chunk: Chunk, upstream: dict[str, Cover], *, is_all: bool
) -> tuple[dict[str, Cover], dict[str, int]]:
    """An archive has each origin's rows in order, so its cover holds up to the last of them that was read."""
    covers, lowest = dict(upstream) if is_all else {}, {}
    if len(chunk):
        rows = in_history(chunk)
        logs, positions = origin(chunk, ORIGIN_LOG)[rows], origin(chunk, ORIGIN_POSITION)[rows]
        for number in np.unique(logs).tolist():
            log, own = log_named(number), positions[logs == number]
            lowest[log] = int(own.min())
            if not is_all:
                read = spans.within(upstream[log].spans, 0, int(own.max()) + 1)
                covers[log] = msgspec.structs.replace(upstream[log], spans=read)
    return covers, lowest

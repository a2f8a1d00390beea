"""Holds what a worker sends to what it may say, whatever code it runs.

A worker may say anything of itself. So the columns that tell where a row is from must name that worker, and
a query that uses them gets plain rows from it, or groups that have them as keys: no other total would show
whose rows went into it.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rgma.bulk.ipc import from_ipc
from rgma.catalog.directory import Node, log_id
from rgma.model.errors import RgmaError, TemporaryError
from rgma.model.gaps import Gaps
from rgma.model.hidden import ORIGIN_LOG, log_number
from rgma.model.overlap import may_overlap
from rgma.model.predicate import And, Compare, Predicate
from rgma.model.table import Column, Table
from rgma.store.chunk import Chunk
from rgma.store.slots import stored_types


class DisbelievedError(TemporaryError):
    """The worker then counts as away, so the other nodes can still be read with partial=true."""


def disbelieved(what: str) -> DisbelievedError:
    return DisbelievedError("unavailable", f"it sent {what}")


def failed(error: RgmaError) -> TemporaryError:
    """A worker's error, as the reason that it is away."""
    return TemporaryError("unavailable", f"it failed ({error.reason})")


def own_gaps(gaps: Gaps, worker: Node) -> Gaps:
    """A worker asks no other node, but a sensor of its own may fail."""
    return Gaps({name: reason for name, reason in gaps.missing.items() if name == worker.name})


def may_have(node: Node, table: Table, wanted: Predicate) -> bool:
    own = And(tuple(Compare(column, "=", node.name) for column in table.node_columns))
    return not node.is_worker or may_overlap(own, wanted)


def checked_batch(
    data: bytes | memoryview, worker: Node, table: Table, schema: pa.Schema, columns: Sequence[Column | None]
) -> pa.RecordBatch:
    """`columns` has the table's column that each field of the schema is, if it is one."""
    batch = _well_formed(data)
    if batch.schema.types != schema.types or batch.schema.names != schema.names:
        raise disbelieved("other columns than were asked for")
    for column, array in zip(columns, batch.columns, strict=True):
        if column in table.node_columns:
            _check_all(array, [worker.name], column)
        elif column == ORIGIN_LOG:  # On-demand rows are in no log.
            _check_all(array, [_log_of(worker, table), 0], ORIGIN_LOG)
    return batch


def checked_chunk(data: memoryview, constants: dict[str, Any], worker: Node, table: Table) -> Chunk:
    """Stored rows, with their columns by slot."""
    batch, types = _well_formed(data), stored_types(table)
    slots = batch.schema.names
    if len(set(slots)) < len(slots) or batch.schema.types != [types.get(slot) for slot in slots]:
        raise disbelieved("other columns than the table has")
    chunk = Chunk(batch, {slot: value for slot, value in constants.items() if slot in types})
    try:
        for slot, value in chunk.constants.items():
            pa.scalar(value, types[slot])
    except (pa.ArrowException, TypeError, OverflowError):
        raise disbelieved("a value that does not fit its column") from None
    for column in table.node_columns:
        _check_all(chunk.column(column.slot, types[column.slot]), [worker.name], column)
    logs = chunk.column(ORIGIN_LOG.slot, types[ORIGIN_LOG.slot]).fill_null(0)
    _check_all(logs, [_log_of(worker, table)], ORIGIN_LOG)
    return chunk


def _log_of(worker: Node, table: Table) -> int:
    return log_number(log_id(worker.id, table.id))


def _well_formed(data: bytes | memoryview) -> pa.RecordBatch:
    try:
        (batch := from_ipc(data)).validate(full=True)
    except (pa.ArrowException, OSError, StopIteration):
        raise disbelieved("rows that cannot be read") from None
    return batch


def _check_all(array: pa.Array, allowed: list[Any], column: Column) -> None:
    """NULL names no other node, and is what a tombstone has outside its key."""
    if pc.is_in(array, pa.array([*allowed, None], array.type)).false_count:
        raise disbelieved(f"rows whose {column.name} is another node's")

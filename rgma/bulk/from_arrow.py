"""Reading Arrow IPC streams and files."""

import mmap
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from rgma.bulk.budget import Budget, columns_for, unpack
from rgma.bulk.ipc_layout import FILE_MAGIC, Message, messages
from rgma.model.table import Table

_OPTIONS = pa.ipc.IpcReadOptions(ensure_alignment=pa.ipc.Alignment.DataTypeSpecific, use_threads=False)


def read_arrow(
    source: pa.NativeFile, table: Table, limit: int, *, encoded: bool = False
) -> Iterator[pa.RecordBatch]:
    budget = Budget(source.size(), limit)
    is_file = source.read(len(FILE_MAGIC)) == FILE_MAGIC
    largest = _survey(messages(source, is_file), budget)
    mapping = None
    if isinstance(source, pa.OSFile) and largest > 2 * budget.slice_bytes:
        # pyarrow reads a batch whole. Mapped, only the pages of the slice at hand take memory.
        mapping = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ)
        source = pa.BufferReader(pa.py_buffer(mapping))
    source.seek(0)
    reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source, options=_OPTIONS)
    columns = columns_for(reader.schema, table)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        for piece in unpack(batch, columns, budget, encoded=encoded):
            yield piece
            if mapping is not None:
                mapping.madvise(mmap.MADV_DONTNEED)


def _survey(layout: Iterable[Message], budget: Budget) -> int:
    """Refuse what would take too much memory, and return the size of the largest message."""
    dictionaries: Counter[int] = Counter()  # They stay in memory beside each batch.
    largest = inflated = 0
    for message in layout:
        if message.dictionary is None:
            budget.hold(message.inflated + dictionaries.total(), "A compressed Arrow batch")
        else:
            earlier = dictionaries[message.dictionary] if message.is_delta else 0
            dictionaries[message.dictionary] = earlier + max(message.inflated, message.stored)
            budget.hold(dictionaries.total(), "The Arrow dictionaries")
        largest = max(largest, message.stored)
        inflated += message.inflated
    budget.expect(inflated)
    return largest

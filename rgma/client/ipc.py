"""Arrow IPC streams, decoded as their bytes arrive.

pyarrow's reader pulls its input and would block for more. So this finds where each message ends,
and asks the reader for a batch only once all of it is here.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

_PREFIX = struct.Struct("<Ii")  # A continuation marker, then the size of the message's header.
_SCHEMA, _RECORD_BATCH = 1, 3


class Decoder:
    def __init__(self) -> None:
        self.ended = False
        self._input = _Input()
        self._complete = 0  # Bytes at the front of the input that are whole messages.
        self._reader: Any = None

    @property
    def schema(self) -> pa.Schema | None:
        return None if self._reader is None else self._reader.schema

    def feed(self, chunk: bytes) -> list[tuple[pa.RecordBatch, Mapping[bytes, bytes]]]:
        """The batches that `chunk` completes, each with its custom metadata."""
        self._input.unread += chunk
        batches = []
        for kind in self._messages():
            if kind == _SCHEMA:
                self._reader = pa.ipc.open_stream(self._input)
            elif kind == _RECORD_BATCH:
                batch, metadata = self._reader.read_next_batch_with_custom_metadata()
                batches.append((batch, metadata or {}))
            else:
                continue  # A dictionary, which the reader takes with the next batch.
            self._complete = 0
        return batches

    def _messages(self) -> Iterator[int]:
        unread = self._input.unread
        while len(unread) >= (header := self._complete + _PREFIX.size):
            _, header_size = _PREFIX.unpack_from(unread, self._complete)
            self.ended = header_size == 0
            if self.ended or len(unread) < header + header_size:
                return
            end = header + header_size + _message_field(unread, header, 3, "<q")
            if len(unread) < end:
                return
            self._complete = end
            yield _message_field(unread, header, 1, "<B")


def _message_field(buffer: bytearray, start: int, index: int, layout: str) -> int:
    """A scalar of the FlatBuffers table in Arrow's Message.fbs: 1 is the kind, 3 the body's size."""

    def read(layout: str, at: int) -> int:
        return int(struct.unpack_from(layout, buffer, at)[0])

    table = start + read("<I", start)
    offsets = table - read("<i", table)
    entry = 4 + 2 * index
    offset = read("<H", offsets + entry) if entry < read("<H", offsets) else 0
    return read(layout, table + offset) if offset else 0


class _Input:
    """As much of a file as pyarrow's reader needs."""

    closed = False

    def __init__(self) -> None:
        self.unread = bytearray()

    def read(self, size: int) -> bytes:
        with memoryview(self.unread) as view:
            data = bytes(view[:size])
        del self.unread[:size]
        return data

"""What the messages of an Arrow stream or file would cost to read, from their headers alone.

pyarrow allocates whatever a compressed buffer asks for, and takes a stream that stops between two
messages for a whole one. Field numbers are those of Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

FILE_MAGIC = b"ARROW1"
_DICTIONARY, _BATCH = 2, 3
_LARGEST_HEADER = 8 << 20


@dataclass(frozen=True, slots=True)
class Message:
    end: int
    stored: int  # Bytes of its body.
    inflated: int = 0  # Bytes that decompressing it allocates.
    dictionary: int | None = None  # The id of the dictionary that it sets,
    is_delta: bool = False  # or adds to.


def messages(source: pa.NativeFile, is_file: bool) -> Iterator[Message]:
    """Every message that pyarrow would read. Raises ValueError if they are cut short or malformed."""
    try:
        yield from _file(source) if is_file else _stream(source)
    except struct.error:
        raise ValueError("a message's header is damaged") from None


def _stream(source: pa.NativeFile) -> Iterator[Message]:
    position = 0
    while True:
        header, position = _header(source, position)
        if not header:
            break
        yield (message := _message(source, header, position))
        position = message.end
    if position != source.size():
        raise ValueError("more bytes follow the end of the stream")


def _file(source: pa.NativeFile) -> Iterator[Message]:
    end = source.size() - 10
    size, magic = struct.unpack("<i6s", _read(source, end, 10))
    if magic != FILE_MAGIC or size > _LARGEST_HEADER:
        raise ValueError("it is cut short, or its footer is damaged")
    footer = _FlatTable(_read(source, end - size, size), 0)
    for position, _, _ in footer.structs(2, "<qi4xq") + footer.structs(3, "<qi4xq"):
        yield _message(source, *_header(source, position))


def _read(source: pa.NativeFile, position: int, size: int) -> bytes:
    if min(position, size) < 0 or position + size > source.size():
        raise ValueError("it is cut short, or is in another format")
    return bytes(source.read_at(size, position))


def _header(source: pa.NativeFile, position: int) -> tuple[bytes, int]:
    """A message's header, which is empty at the end of a stream, and where its body starts."""
    (size,) = struct.unpack("<i", _read(source, position, 4))
    if size == -1:  # The continuation marker.
        position += 4
        (size,) = struct.unpack("<i", _read(source, position, 4))
    if size > _LARGEST_HEADER:
        raise ValueError("it is damaged, or is in another format")
    return _read(source, position + 4, size), position + 4 + size


def _message(source: pa.NativeFile, header: bytes, body: int) -> Message:
    root = _FlatTable(header, 0)
    kind, stored = root.scalar(1, "<B"), root.scalar(3, "<q")
    if not 0 <= stored <= source.size() - body:
        raise ValueError("it is cut short")
    if kind not in (_DICTIONARY, _BATCH):
        return Message(body + stored, stored)
    if b"ARROW:experimental_compression" in header:
        raise ValueError("its compression predates Arrow 1.0")
    content = root.table(2)
    batch = content.table(1) if kind == _DICTIONARY else content
    buffers = batch.structs(2, "<qq")
    if any(min(buffer) < 0 for buffer in buffers) or sum(size for _, size in buffers) > stored:
        raise ValueError("a batch's buffers do not fit its body")
    inflated = 0
    if batch.has(3):  # Each compressed buffer starts with its full size.
        sizes = (struct.unpack("<q", _read(source, body + at, 8))[0] for at, size in buffers if size)
        inflated = sum(max(0, size) for size in sizes)
    if kind == _BATCH:
        return Message(body + stored, stored, inflated)
    return Message(body + stored, stored, inflated, content.scalar(0, "<q"), bool(content.scalar(2, "<B")))


class _FlatTable:
    """The FlatBuffers table that the offset at `pointer` leads to."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._number("<I", pointer)
        self._fields = self._start - self._number("<i", self._start)

    def has(self, field: int) -> bool:
        return self._place(field) != self._start

    def scalar(self, field: int, layout: str) -> int:
        return self._number(layout, self._place(field)) if self.has(field) else 0

    def table(self, field: int) -> "_FlatTable":
        if not self.has(field):
            raise struct.error
        return _FlatTable(self._data, self._place(field))

    def structs(self, field: int, layout: str) -> list[tuple[Any, ...]]:
        if not self.has(field):
            return []
        start = self._place(field) + self.scalar(field, "<I")
        end = start + 4 + self._number("<I", start) * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self._data[start + 4 : end]))

    def _place(self, field: int) -> int:
        entry = 4 + 2 * field
        is_listed = entry < self._number("<H", self._fields)
        return self._start + (self._number("<H", self._fields + entry) if is_listed else 0)

    def _number(self, layout: str, position: int) -> int:
        return int(struct.unpack_from(layout, self._data, position)[0])

"""Takes in request bodies within a budget of memory."""

import asyncio
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import pyarrow as pa
import xxhash
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from rgma.model.errors import PermanentError, TemporaryError
from rgma.model.storage import disk_errors
from rgma.store.room import Room

_BUDGET = 256 << 20
_LARGEST_IN_MEMORY = 64 << 20
_SPOOL_BLOCK = 4 << 20
_JOINED_ON_THE_LOOP = 1 << 20
SILENCE_SECONDS = 60


def digest_for(request: web.BaseRequest) -> xxhash.xxh3_128:
    """Starts the digest that tells a retry from another write."""
    return xxhash.xxh3_128(request.rel_url.raw_path.lower().encode(errors="replace") + b"\n")


class Bodies:
    def __init__(self, scratch: Path, disk: Room) -> None:
        self._scratch, self._disk = scratch, disk
        self._room = _BUDGET

    async def text(self, request: web.BaseRequest, limit: int, setting: str) -> bytes:
        content = request.content
        if content.is_eof() and content.total_bytes <= limit and "Content-Encoding" not in request.headers:
            return content.read_nowait()
        blocks, held = [], 0
        try:
            async for block in _blocks(request, limit, setting):
                if self._room < len(block):
                    raise TemporaryError(
                        "busy", "The node is taking in all that it has memory for. Retry shortly."
                    )
                self._room, held = self._room - len(block), held + len(block)
                blocks.append(block)
        finally:
            self._room += held
        return b"".join(blocks)

    @asynccontextmanager
    async def file(
        self,
        request: web.BaseRequest,
        limit: int,
        setting: str,
        digest: xxhash.xxh3_128 | None,
        encoding: str = "",
    ) -> AsyncIterator[pa.NativeFile]:
        """The whole body: in memory if there is room, else in a scratch file that has no name.

        It may come in that `encoding`, which is the caller's to undo.
        """
        size = request.content_length
        blocks = _blocks(request, limit, setting, digest, encoding)
        if size is None or size > min(_LARGEST_IN_MEMORY, self._room - _BUDGET // 4):
            yield await self._spooled(blocks)
            return
        self._room -= size
        try:
            buffer = pa.allocate_buffer(size)
            view, filled = memoryview(buffer).cast("B"), 0
            async for block in blocks:
                view[filled : filled + len(block)] = block
                filled += len(block)
            yield pa.BufferReader(buffer[:filled])
        finally:
            self._room += size

    @asynccontextmanager
    async def stream(
        self, blocks: AsyncIterator[bytes | memoryview], limit: int, setting: str
    ) -> AsyncIterator[pa.NativeFile]:
        """As `file`, for blocks that come by another door."""
        held: deque[bytes | memoryview] = deque()
        size = 0

        async def all_blocks(total: int) -> AsyncIterator[bytes | memoryview]:
            while held:
                yield held.popleft()
            async for block in blocks:
                if (total := total + len(block)) > limit:
                    raise _too_large(limit, setting)
                yield block

        try:
            async for block in blocks:
                held.append(block)
                self._room, size = self._room - len(block), size + len(block)
                if size > limit:
                    raise _too_large(limit, setting)
                if size > _LARGEST_IN_MEMORY or self._room < _BUDGET // 4:
                    self._room, total, size = self._room + size, size, 0
                    yield await self._spooled(all_blocks(total))
                    return
            body = _joined(held) if size < _JOINED_ON_THE_LOOP else await asyncio.to_thread(_joined, held)
            yield pa.BufferReader(body)
        finally:
            self._room += size

    async def _spooled(self, blocks: AsyncIterator[bytes | memoryview]) -> pa.NativeFile:
        with disk_errors(), tempfile.NamedTemporaryFile(dir=self._scratch) as file:
            held, size = [], 0
            async for block in blocks:
                held.append(block)
                size += len(block)
                if size >= _SPOOL_BLOCK:
                    self._disk.require(size)
                    await asyncio.to_thread(file.writelines, held)
                    held, size = [], 0
            file.writelines(held)
            file.flush()
            return pa.OSFile(file.name)


def _joined(blocks: deque[bytes | memoryview]) -> pa.Buffer:
    buffer = pa.allocate_buffer(sum(map(len, blocks)))
    with pa.FixedSizeBufferWriter(buffer) as writer:
        while blocks:
            writer.write(blocks.popleft())
    return buffer


def _too_large(limit: int, setting: str) -> PermanentError:
    return PermanentError("too_large", f"The body is over the {limit / 2**20:g} MB that {setting} allows.")


async def _blocks(
    request: web.BaseRequest,
    limit: int,
    setting: str,
    digest: xxhash.xxh3_128 | None = None,
    encoding: str = "",
) -> AsyncIterator[bytes]:
    if (request.content_length or 0) > limit:
        raise _too_large(limit, setting)
    if request.headers.get("Content-Encoding", "identity").lower() not in ("identity", encoding):
        raise PermanentError(
            "unsupported_media_type",
            "Send the body without a Content-Encoding. Arrow and Parquet compress by themselves.",
        )
    if request.version == HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    content, size = request.content, 0
    while not content.at_eof():
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                block, _ = await content.readchunk()
        except TimeoutError:
            raise PermanentError("timeout", f"The body stopped arriving for {SILENCE_SECONDS} s.") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise PermanentError("invalid_request", "The body is cut short or malformed.") from None
        if (size := size + len(block)) > limit:
            raise _too_large(limit, setting)
        if digest:
            digest.update(block)
        yield block

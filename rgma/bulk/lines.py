"""Text in blocks of whole lines, so that memory stays bounded and an error can name its line."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from rgma.model.errors import PermanentError, RgmaError

BLOCK_BYTES = 1 << 20
LONGEST_ROW = 16 << 20


@dataclass(frozen=True, slots=True)
class Block:
    text: bytes  # Ends with a line break.
    line: int  # The number of its first line.

    def line_at(self, position: int) -> int:
        breaks = self.text.count(b"\n", 0, position)
        if b"\r" in self.text:
            breaks += self.text.count(b"\r", 0, position) - self.text.count(b"\r\n", 0, position)
        return self.line + breaks


def on_line(line: int, error: RgmaError, row: int | None = None) -> PermanentError:
    return PermanentError(error.code, f"{error.message} See line {line}.", error.row if row is None else row)


def malformed(line: int, cause: str, row: int | None = None) -> PermanentError:
    return PermanentError("invalid_data", f"Line {line} {cause}.", row)


def skip_mark(source: pa.NativeFile) -> int:
    """Move past a byte order mark, and return where the text starts."""
    start = source.read(3)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise PermanentError("invalid_data", "The text is UTF-16. Save it as UTF-8.")
    return int(source.seek(3 if start == codecs.BOM_UTF8 else 0))


@contextmanager
def rereading(source: pa.NativeFile) -> Iterator[None]:
    """For a look at the whole source in the midst of reading it. A fault met there is in no row at hand."""
    position = source.tell()
    try:
        yield
    except RgmaError as error:
        raise PermanentError(error.code, error.message) from None
    finally:
        source.seek(position)


def blocks(
    source: pa.NativeFile, limit: int, line: int = 1, whole_rows: Callable[[Block], int] | None = None
) -> Iterator[Block]:
    """The rest of the source. If rows can span lines, `whole_rows` says where a block's last one ends."""
    longest = min(limit, LONGEST_ROW)
    left = source.size() - source.tell()
    text = b""
    while left or text:
        if len(text) > longest + 1:
            message = f"The row on line {line} is longer than {longest:,} bytes, or has a quote left open."
            raise PermanentError("too_large", message, 0)
        size = min(left, BLOCK_BYTES, limit)
        text += source.read(size)
        left -= size
        if not left and not text.endswith(b"\n"):
            text += b"\n"
        end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1  # A last CR may be half of CRLF.
        if end and whole_rows:
            end = whole_rows(Block(text[:end], line))
        if end:
            yield (block := Block(text[:end], line))
            text = text[end:]
            line = block.line_at(end)
        elif not left:
            raise malformed(line, "opens a quote that is never closed", 0)

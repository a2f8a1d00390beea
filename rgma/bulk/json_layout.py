"""Puts each object on a line of its own, whether the file has them in an array, indented, or so already."""

import re
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import count

import pyarrow as pa

from rgma.bulk.lines import BLOCK_BYTES, LONGEST_ROW, Block, blocks, malformed, skip_mark
from rgma.model.errors import PermanentError, quoted

# A block, and the numbers that its lines have in the file.
Lines = tuple[Block, Callable[[], Iterator[int]]]

_DEEPEST = 32
_PEEK = 4096
_FLAT = rb'[^{}"]++|"(?:[^"\\\r\n]++|\\.)*+"'
_OBJECT = reduce(lambda inner, _: rb"\{(?:%s|%s)*+\}" % (_FLAT, inner), range(_DEEPEST), rb"(?!)")
_ITEM = re.compile(rb"\s*+(%s)\s*+(?:,|(?=\]))" % _OBJECT)
_LONE = re.compile(rb"\s*+(%s)" % _OBJECT)
_ARRAY = re.compile(rb"\s*\[")
_INDENTED = re.compile(rb'\s*\{[ \t]*[\r\n]|\s*\{[^\r\n]*,[ \t]*[\r\n]\s*"')
_BREAKS_AS_SPACES = bytes.maketrans(b"\r\n", b"  ")


def object_lines(source: pa.NativeFile, limit: int) -> Iterator[Lines]:
    source.seek(0)
    start = skip_mark(source)
    top = source.read(_PEEK)
    if opening := _ARRAY.match(top):
        source.seek(start + opening.end())
        return _rearranged(source, limit, Block(top, 1).line_at(opening.end()), _ITEM, b"]")
    source.seek(start)
    if _INDENTED.match(top):
        return _rearranged(source, limit, 1, _LONE, b"")
    return ((block, partial(count, block.line)) for block in blocks(source, limit))


def _rearranged(
    source: pa.NativeFile, limit: int, line: int, item: re.Pattern[bytes], closing: bytes
) -> Iterator[Lines]:
    rest, longest = Block(b"", line), min(limit, LONGEST_ROW)
    while len(rest.text) <= longest and (more := source.read(min(limit, BLOCK_BYTES))):
        block, end, items = Block(rest.text + more, rest.line), 0, []
        while found := item.match(block.text, end):
            items.append(found)
            end = found.end()
        if items:
            text = b"".join(found[1].translate(_BREAKS_AS_SPACES) + b"\n" for found in items)
            yield Block(text, block.line), partial(_starts, block, items)
        rest = Block(block.text[end:], block.line_at(end))
    left = rest.text.lstrip()
    if left.rstrip() != closing or source.read(1):
        line = rest.line_at(len(rest.text) - len(left))
        if not left:
            raise malformed(line, "ends the file before the array is closed with ]", 0)
        if len(rest.text) > longest:
            message = f"The row on line {line} is longer than {longest:,} bytes, or is no JSON object."
            raise PermanentError("too_large", message, 0)
        shown = quoted(left[:60].decode(errors="replace"))
        raise malformed(
            line, f"does not start a whole JSON object{', then , or ]' * bool(closing)}: {shown}", 0
        )


def _starts(block: Block, items: list[re.Match[bytes]]) -> Iterator[int]:
    line, position = block.line, 0
    for found in items:
        between = block.text[position : (position := found.start(1))]
        yield (line := Block(between, line).line_at(len(between)))

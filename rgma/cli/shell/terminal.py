"""Colours, and text that is safe to show. Only the escapes made here ever reach a terminal."""

import codecs
import os
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import TextIO

from rgma.cli.running import printable


class Style(StrEnum):
    BOLD = "1"
    DIM = "2"
    ERROR = "1;31"
    WARNING = "33"


def styled(text: str, style: Style, stream: TextIO) -> str:
    wanted = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{style}m{text}\x1b[0m" if wanted else text


def width(text: str) -> int:
    """How many of a terminal's cells printable text takes."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def defanged(chunks: Iterable[bytes]) -> Iterator[str]:
    """A text format with its control characters, all but line feeds, spelled as escapes."""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        yield "\n".join(map(printable, text.split("\n")))

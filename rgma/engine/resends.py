"""Recognises points that a collector sends again because it had no reply.

Line protocol numbers nothing. But a collector sends its oldest points first, so its next write starts
with the whole text of the unanswered one, and may go on with newer points.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakValueDictionary

from rgma.model.table import Table
from rgma.store.log import Log

_MOST_STORED = 100_000  # Each measurement of a write is one.


class Lines(NamedTuple):
    """A write's text, in a few bytes."""

    first: bytes
    number: int
    size: int
    digest: bytes

    @staticmethod
    def of(text: bytes) -> "Lines":
        whole, size = memoryview(text), len(text) - text.endswith(b"\n")
        first = whole[: text.find(b"\n")] if b"\n" in text else whole
        return Lines(
            sha256(first).digest(), text.count(b"\n", 0, size) + 1, size, sha256(whole[:size]).digest()
        )

    def begin(self, text: bytes) -> bool:
        is_line_end = text[self.size : self.size + 1] in (b"", b"\n")
        return is_line_end and sha256(memoryview(text)[: self.size]).digest() == self.digest


class Stored(NamedTuple):
    """Where a measurement's points went."""

    table: Table
    position: int  # None of them is below it.
    erasures: int

    def is_intact(self, log: Log) -> bool:
        """If not, the same points are wanted again."""
        has_columns = self.table.by_slot.keys() <= log.table.by_slot.keys()
        return has_columns and self.erasures == log.erasures and log.start <= self.position


class Sent(NamedTuple):
    lines: Lines
    stored: dict[str, Stored]  # By log.


class Resends:
    def __init__(self) -> None:
        self._sent: OrderedDict[Hashable, Sent] = OrderedDict()
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._size = 0

    def turn(self, key: Hashable) -> asyncio.Lock:
        """A second try may come while the first is still being stored."""
        return self._turns.setdefault(key, asyncio.Lock())

    def last(self, key: Hashable) -> Sent | None:
        return self._sent.get(key)

    def note(self, key: Hashable, sent: Sent) -> None:
        if old := self._sent.pop(key, None):
            self._size -= len(old.stored)
        self._sent[key] = sent
        self._size += len(sent.stored)
        while self._size > _MOST_STORED:
            self._size -= len(self._sent.popitem(last=False)[1].stored)

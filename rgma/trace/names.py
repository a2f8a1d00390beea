"""A process's names and formats, as Arrow dictionaries."""

from array import array

import numpy as np
import pyarrow as pa

from rgma.trace import events
from rgma.trace.layout import HEADER_BYTES, MOST_NAMES, NAMES_BYTES, ProcessWord
from rgma.trace.memory import Damaged, Memory


class Dictionary:
    """Texts by id. Ids may share a text, but a dictionary must have it once. Id 0 is NULL."""

    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}
        self._data = bytearray()
        self._sizes, self._codes = array("i"), array("H")
        self.extend([b""])

    def __len__(self) -> int:
        return len(self._codes)

    def extend(self, texts: list[bytes]) -> None:
        for raw in texts:
            text = raw.decode(errors="replace").encode()
            if text not in self._places:
                self._places[text] = len(self._places)
                self._data += text
                self._sizes.append(len(text))
            self._codes.append(self._places[text])
        self._texts = events.strings(bytes(self._data), self._sizes)

    def column(self, ids: events.Array) -> pa.Array:
        if (highest := int(ids.max())) >= len(self):
            raise Damaged(f"an event has the name {highest}, which was never declared")
        is_one_to_one = len(self._places) == len(self)
        codes = ids if is_one_to_one else np.array(self._codes, np.uint16).take(ids)
        return events.texts(self._texts, codes, ids != 0)


class Declarations:
    def __init__(self, page: Memory) -> None:
        self.names, self.formats = Dictionary(), Dictionary()
        self._page = page
        self._size = 0

    def refresh(self) -> None:
        size = self._page[ProcessWord.NAMES_SIZE]
        if size == self._size:
            return
        if not self._size < size <= NAMES_BYTES:
            raise Damaged(f"its names went from {self._size} bytes to {size}")
        added = self._page.bytes[HEADER_BYTES + self._size : HEADER_BYTES + size].tobytes()
        *texts, rest = added.split(b"\0", 2 * (MOST_NAMES + 1 - len(self.names)))
        if rest or len(texts) % 2:
            raise Damaged("its names are not pairs of C strings")
        self.names.extend(texts[0::2])
        self.formats.extend(texts[1::2])
        self._size = size

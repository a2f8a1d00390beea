"""The unit that a producer sends, spools and retries."""

from collections.abc import Sequence

import msgspec

from rgma.model.formats import Format

BATCH_BYTES = 4 << 20


class Batch(msgspec.Struct, frozen=True):
    """Rows that go as one write, with `number` as the N of its Rgma-Sequence.

    A batch owns `span` numbers, one for each row that it began with. So it can be split or joined to its
    neighbour, and every other batch keeps its number.
    """

    number: int
    span: int
    format: Format
    body: bytes
    is_checked: bool  # If not, it was made without the table's description and cannot go as it is.

    def joined(self, following: "Batch") -> "Batch":
        body, is_checked = self.body + following.body, self.is_checked and following.is_checked
        return Batch(self.number, self.span + following.span, Format.JSONL, body, is_checked)

    def with_lines(self, lines: Sequence[bytes], *, halved: bool) -> list["Batch"]:
        """What takes this batch's place when its rows are to be these checked ones."""
        middle = len(lines) // 2 if halved else 0
        halves = [
            (self.number, middle, lines[:middle]),
            (self.number + middle, self.span - middle, lines[middle:]),
        ]
        return [
            Batch(number, span, Format.JSONL, b"".join(part), True) for number, span, part in halves if part
        ]

"""A subscriber's place in a log."""

import re
from dataclasses import dataclass

from rgma.model.errors import PermanentError, quoted

_CURSOR = re.compile(r"([0-9a-f]{1,32})\.([0-9]{1,18})(?:\.([0-9]{1,18})\.(-?[0-9]{1,18}))?")


@dataclass(frozen=True, slots=True)
class Replay:
    """Of the rows below position `end`, only those stamped at `since` or later are wanted."""

    end: int
    since: int


@dataclass(frozen=True, slots=True)
class Cursor:
    log: str
    position: int  # Of the next row to read.
    replay: Replay | None = None

    def __str__(self) -> str:
        if self.replay and self.position < self.replay.end:
            return f"{self.log}.{self.position}.{self.replay.end}.{self.replay.since}"
        return f"{self.log}.{self.position}"

    @staticmethod
    def parse(text: str) -> "Cursor":
        found = _CURSOR.fullmatch(text)
        if found is None:
            raise PermanentError(
                "invalid_request", f"{quoted(text)} is not a cursor that a subscription gave."
            )
        return Cursor(found[1], int(found[2]), Replay(int(found[3]), int(found[4])) if found[3] else None)

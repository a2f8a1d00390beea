"""The row that every reader gives, and how a reader names a bad value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from rgma.model.errors import PermanentError, quoted

T = TypeVar("T")

NEVER = datetime.fromtimestamp(0, UTC)  # The run of a job that failed before it had any time.


@dataclass
class Record:
    """See sql/monitor/accounting.sql."""

    gid: str
    run: datetime
    step: str
    system: str
    batch_id: str
    owner: str | None
    name: str | None
    account: str | None
    queue: str | None
    hosts: str | None
    state: str | None
    exit_code: int | None
    submitted: datetime | None
    started: datetime | None
    ended: datetime | None
    wall_seconds: float | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    granted_cores: int | None
    granted_memory_bytes: int | None

    def row(self) -> dict[str, object]:
        """Files are loaded in any order, so a running job's row is stamped below that of its end."""
        return vars(self) | ({"RgmaTimestamp": NEVER} if self.state == "running" else {})


class Fields:
    """One line's values, by name."""

    def __init__(self, line: int, values: Mapping[str, object], blanks: frozenset[str]) -> None:
        self.line = line
        self._values = values
        self._blanks = blanks

    def text(self, name: str) -> str | None:
        value = self._values.get(name.lower())
        return None if value is None or (text := str(value).strip()) in self._blanks else text

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        if (text := self.text(name)) is None:
            return None
        try:
            return parse(text)
        except (ValueError, OverflowError, OSError):
            raise bad_line(self.line, f"{name} cannot be {quoted(text)}") from None


def bad_line(number: int, problem: str) -> PermanentError:
    return PermanentError("invalid_data", f"Line {number}: {problem}.")


def amount(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError(text)
    return value


def epoch(text: str) -> datetime | None:
    """In seconds, or as later Grid Engines write it, milliseconds or microseconds. 0 means never."""
    seconds = amount(text)
    seconds /= 1e6 if seconds > 1e14 else 1e3 if seconds > 1e11 else 1
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def local_owner(user: str | None) -> str | None:
    return user and f"unix:{user}"

"""Who is asking, and which of their writes this is."""

import pwd
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from rgma.model.errors import PermanentError, quoted

_CHOSEN_NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")
_SEQUENCE = re.compile(rf"({_CHOSEN_NAME.pattern}):([0-9]{{1,18}})")


class Action(StrEnum):
    SELECT = "SELECT"
    INSERT = "INSERT"
    DELETE = "DELETE"
    DESCRIBE = "DESCRIBE"  # Any rule on a table gives this too.
    ALTER = "ALTER"  # Also to drop it, and to change its rules.
    CREATE = "CREATE"  # In a VDB.


class Attribute(NamedTuple):
    """A caller's place in one group. Only VOMS gives roles and capabilities."""

    group: str
    role: str = ""
    capability: str = ""

    def __str__(self) -> str:
        terms = {"Role": self.role, "Capability": self.capability}
        return self.group + "".join(f"/{name}={value}" for name, value in terms.items() if value)


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    address: str  # Where the call came from.
    attributes: tuple[Attribute, ...] = ()
    is_admin: bool = False
    scopes: frozenset[Action] | None = None  # All that its token allows, if that is limited.
    needs_data_rules: bool = False  # Even if it is an admin, as R-GMA's own protocol has it.

    @property
    def sees_all(self) -> bool:
        return self.is_admin and self.has_scope(Action.SELECT)

    def has_scope(self, action: Action) -> bool:
        return self.scopes is None or action in self.scopes

    def has_standing_of(self, other: "Principal") -> bool:
        """Whether every rule for the other, who has the same name, is one for this caller too."""
        return self.is_admin or (not other.is_admin and set(other.attributes) <= set(self.attributes))


# What a node does of its own accord. No caller can have this name, as those of tokens have no colon.
NODE = Principal("rgma:node", "127.0.0.1", is_admin=True)


@dataclass(frozen=True, slots=True)
class WriteId:
    """Names one write of one writer, so that a retry can be told from a new write."""

    writer: str
    number: int
    digest: bytes  # Of the request.

    @staticmethod
    def parse(header: str, digest: bytes) -> "WriteId":
        if found := _SEQUENCE.fullmatch(header):
            return WriteId(found[1], int(found[2]), digest)
        raise PermanentError(
            "invalid_request",
            f"Rgma-Sequence is {quoted(header)}. Send WRITER:N, where WRITER has up to 128 letters, "
            "digits and ._- and N has up to 18 digits.",
        )


def local_name(uid: int) -> str:
    """What a local user is called as a caller. This may wait for a directory server."""
    try:
        return f"unix:{pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"unix:#{uid}"


def check_producer_id(text: str) -> None:
    if not _CHOSEN_NAME.fullmatch(text):
        raise PermanentError(
            "invalid_request", f"{quoted(text)} is no producer id: use up to 128 letters, digits and ._-."
        )

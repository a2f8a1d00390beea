"""Whom a site lets its workers speak for."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from rgma.model.caller import Attribute, Principal
from rgma.model.errors import PermanentError, quoted

_LOCAL_USER = re.compile(r"unix:(\S{1,256})")
_SUPERUSER = ("root", "#0")


class WorkerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Users and groups are patterns, as in a shell."""

    users: tuple[str, ...] = ()  # Whoever controls a worker gets their rights, to other hosts' rows too.
    groups: tuple[str, ...] = ()  # Tokens and JWTs have groups of the same names, so none is safe to assume.
    most: Annotated[int, msgspec.Meta(ge=0)] = 20_000


@dataclass(frozen=True)
class Vouching:
    allowed: WorkerSettings
    admins: tuple[str, ...]

    @property
    def digest(self) -> str:
        """The same at nodes that would make the same of any worker's caller."""
        lists = (self.allowed.users, self.allowed.groups, self.admins)
        return hashlib.sha256(msgspec.json.encode([sorted(set(each)) for each in lists])).hexdigest()[:32]

    def principal(self, claimed: Principal, worker: str, address: str) -> Principal:
        """A worker's admin may claim to be anyone, so is no more than the worker itself."""
        user = _LOCAL_USER.fullmatch(claimed.name)
        if (
            user
            and user[1] not in _SUPERUSER
            and claimed.name not in self.admins
            and _matches(user[1], self.allowed.users)
        ):
            groups = (attribute.group for attribute in claimed.attributes)
            attributes = tuple(Attribute(group) for group in groups if _matches(group, self.allowed.groups))
            return Principal(claimed.name, address, attributes, scopes=claimed.scopes)
        if claimed.is_admin:
            return Principal(f"worker:{worker}", address, scopes=claimed.scopes)
        raise PermanentError(
            "forbidden",
            f"Worker {worker} cannot vouch for {quoted(claimed.name)}: it speaks only for the local users "
            "in its site's workers.users, and never for root or an admin. Ask at the site's node, or have "
            "its admin list you there.",
        )


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)

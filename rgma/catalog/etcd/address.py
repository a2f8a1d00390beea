"""Where a catalog is in etcd, and what it takes to get in."""

import re
from dataclasses import dataclass

from rgma.model.errors import PermanentError

_MEMBER = re.compile(r"(?P<host>[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[0-9]{1,5}))?")
_URL = re.compile(r"etcd://(?P<members>[^/]+)(?:/(?P<name>[A-Za-z0-9._-]{1,255})?)?")
_USUAL_PORT = 2379


@dataclass(frozen=True)
class Address:
    members: tuple[str, ...]  # Each as HOST:PORT.
    name: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        """The error does not quote the URL, which may have a password."""
        if whole := _URL.fullmatch(url):
            given = whole["members"].split(",")
            found = [(m["host"], int(m["port"] or _USUAL_PORT)) for m in map(_MEMBER.fullmatch, given) if m]
            if len(found) == len(given) and all(0 < port < 65_536 for _, port in found):
                return cls(tuple(f"{host}:{port}" for host, port in found), whole["name"] or "default")
        raise PermanentError(
            "invalid_request",
            "A catalog's URL is etcd://HOST[:PORT],HOST[:PORT],…[/NAME]. A user and a password go in the "
            "settings etcd.user and etcd.password_file.",
        )

    def __str__(self) -> str:
        return f"etcd://{','.join(self.members)}/{self.name}"


@dataclass(frozen=True, repr=False)
class Credentials:
    """The certificates and the key are in PEM."""

    uses_tls: bool = False
    ca: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = None
    user: str | None = None
    password: str = ""

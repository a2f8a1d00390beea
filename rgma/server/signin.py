"""Who is calling."""

import hmac
import ipaddress
from collections.abc import Mapping
from functools import lru_cache

from aiohttp import web
from yarl import URL

from rgma.model.caller import Principal
from rgma.model.errors import PermanentError

OWNER = "owner"


class SignIn:
    def __init__(self, owner_token: str, join_token: str, *, is_open: bool) -> None:
        """If it `is_open`, every caller is the owner, and any node may join."""
        self._owner_token, self._join_token = owner_token.encode(), join_token.encode()
        self._is_open = is_open

    def principal(self, request: web.BaseRequest) -> Principal:
        self._check(request, self._owner_token, "`rgma token` prints the owner's")
        return _owner_at(request.remote or "")

    def check_peer(self, request: web.BaseRequest) -> None:
        self._check(request, self._join_token, "`rgma token join` prints the one for nodes")

    def _check(self, request: web.BaseRequest, expected: bytes, remedy: str) -> None:
        if self._is_open:
            return _refuse_other_sites(request.headers)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise PermanentError("unauthenticated", f"Send Authorization: Bearer TOKEN. {remedy}.")
        if not hmac.compare_digest(token.strip().encode(errors="replace"), expected):
            raise PermanentError("unauthenticated", f"This node does not know that token. {remedy}.")


@lru_cache(4096)
def _owner_at(address: str) -> Principal:
    return Principal(OWNER, address, is_admin=True)


def _refuse_other_sites(headers: Mapping[str, str]) -> None:
    """Any web page can make a browser call a loopback port, directly or under a name of its own."""
    host = headers.get("Host", "localhost")
    if (
        not _names_loopback(host)
        or headers.get("Origin", f"http://{host}") != f"http://{host}"
        or headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    ):
        raise PermanentError(
            "forbidden", "A node without authentication refuses requests that come from other sites."
        )


def _names_loopback(host: str) -> bool:
    try:
        name = URL(f"http://{host}").host or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False

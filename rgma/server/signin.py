"""Who is calling."""

import ipaddress

from aiohttp import web
from yarl import URL

from rgma.model.caller import Principal
from rgma.model.clock import Clock
from rgma.model.errors import PermanentError
from rgma.server.credentials import OWNER, Credential, Watch, principal_at, unauthenticated
from rgma.server.tokens import Tokens, digest_of
from rgma.server.trust import Trust

_OWNER = Credential(OWNER, is_admin=True)
_HOW_TO_GET_ONE = "`rgma token` prints the owner's, and `rgma token create` makes others"


class SignIn:
    def __init__(
        self, owner_token: str, trust: Trust, tokens: Tokens, clock: Clock, *, is_open: bool
    ) -> None:
        """If it `is_open`, every caller is the owner, and any node may join."""
        self.trust = trust
        self.tokens = tokens
        self.watch = Watch(clock)
        self._owner_digest, self._join_digest = digest_of(owner_token), digest_of(trust.secret)
        self._is_open = is_open

    async def principal(self, request: web.BaseRequest) -> Principal:
        """Call it in the request's own task, which is cancelled when the caller's credential ends."""
        if self._is_open:
            _refuse_other_sites(request)
            credential = _OWNER
        elif (token := _bearer(request)) is None:
            raise unauthenticated(f"Send Authorization: Bearer TOKEN. {_HOW_TO_GET_ONE}.")
        elif (digest := digest_of(token)) == self._owner_digest:  # Timing tells only of the digest.
            credential = _OWNER
        elif issued := self.tokens.by_digest.get(digest):
            credential = issued
        else:
            raise unauthenticated(f"This node does not know that token. {_HOW_TO_GET_ONE}.")
        if credential.ends is not None:
            if self.watch.has_ended(credential):
                raise unauthenticated(f"The credential of {credential.name} has expired. Get a new one.")
            self.watch.follow(credential)
        return principal_at(credential, request.remote or "")

    def check_peer(self, request: web.BaseRequest) -> None:
        if self._is_open:
            _refuse_other_sites(request)
        elif digest_of(_bearer(request) or "") != self._join_digest:
            raise unauthenticated("Send Authorization: Bearer TOKEN, with what `rgma token join` prints.")


def _bearer(request: web.BaseRequest) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _refuse_other_sites(request: web.BaseRequest) -> None:
    """Any web page can make a browser call a loopback port, directly or under a name of its own."""
    headers = request.headers
    origin = f"{request.scheme}://{(host := headers.get('Host', 'localhost'))}"
    if (
        not _names_loopback(host)
        or headers.get("Origin", origin) != origin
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

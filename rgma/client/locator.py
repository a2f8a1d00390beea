"""Which node a client talks to, and as whom.

The owner's token is read only for a node that is announced at that moment, and goes only to the
address that this node announced. Once a client has found a local node it stays with that data
folder, whatever the port: a retried write is safe only at the node that saw the first try.
"""

import hashlib
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from rgma.client import local
from rgma.client.protocol import Unreachable
from rgma.model.errors import PermanentError, quoted

DEFAULT_URL = "http://127.0.0.1:8484"
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    prefix: str

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.prefix}"

    @staticmethod
    def parse(url: str) -> "Address":
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            port = {"http": 80, "https": 443}[parts.scheme] if parts.port is None else parts.port
            if parts.scheme in ("http", "https") and parts.hostname and _is_one_word(url):
                return Address(parts.scheme, parts.hostname, port, parts.path.rstrip("/"))
        except (KeyError, ValueError):
            pass
        raise PermanentError("invalid_request", f"{quoted(url)} is not a node's URL, such as {DEFAULT_URL}.")

    def dialled(self) -> "Address":
        """Where to connect to a node that listens here."""
        return self._replace(host=_LOOPBACK_OF_WILDCARD.get(self.host, self.host))

    def is_named_by(self, other: "Address") -> bool:
        """Whether `other` means the node that listens here."""
        names = {self.host, self.dialled().host}
        if names & {"127.0.0.1", "::1", "localhost"}:
            names |= {"localhost", "127.0.0.1"} if self.host == "localhost" else {"localhost"}
        if self.host in _LOOPBACK_OF_WILDCARD:
            names.add(socket.gethostname().lower())
        return other.host in names and other._replace(host=self.host) == self


@dataclass(frozen=True, repr=False)
class Endpoint:
    address: Address
    token: str | None

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}


@dataclass(frozen=True)
class Destination:
    """A locator without its secret, fit to be kept on disk."""

    url: str | None
    data: str | None
    caller: str | None  # A digest of the token, if one was given.

    def __str__(self) -> str:
        return f"the node of {self.data}" if self.data else self.url or "your node on this host"


class Locator:
    def __init__(self, url: str | None, token: str | None, data: Path | None = None) -> None:
        if token is not None and not _is_one_word(token):
            raise PermanentError("invalid_request", "A token is one word of ASCII; this one is not.")
        self._address = Address.parse(url) if url else None
        self._token = token
        self._data = data
        self.has_reached_node = False

    @staticmethod
    def from_environment(url: str | None = None, token: str | None = None) -> "Locator":
        url = url or os.environ.get("RGMA_URL", "")
        token = token or os.environ.get("RGMA_TOKEN", "")
        return Locator(url.strip() or None, token.strip() or None)

    def settle(self) -> None:
        """Choose the local node now, if one is running, so that a later one cannot take its place."""
        with suppress(Unreachable):
            self.locate()

    def locate(self) -> Endpoint:
        """Where to connect now."""
        if node := self._own_node():
            self._data = node.data
            return Endpoint(Address.parse(node.url).dialled(), self._token or local.owner_token(node.data))
        if self._data:
            raise Unreachable("unavailable", f"The node of {self._data} is not running.")
        if self._address or self._token:
            return Endpoint((self._address or Address.parse(DEFAULT_URL)).dialled(), self._token)
        raise Unreachable(
            "unavailable",
            "You have no node running on this host. Start one with `rgma serve`, "
            "or set RGMA_URL and RGMA_TOKEN.",
        )

    def reached(self, endpoint: Endpoint) -> None:
        self.has_reached_node = True
        if self._data is None:
            self._address = endpoint.address

    def _own_node(self) -> local.LocalNode | None:
        if self._data:
            return next((node for node in local.running_nodes() if node.data == self._data), None)
        if self._address is None:
            return local.own_node()
        if self._token is None:
            for node in local.running_nodes():
                if Address.parse(node.url).is_named_by(self._address):
                    return node
        return None

    @property
    def destination(self) -> Destination:
        url = str(self._address) if self._address else None
        return Destination(url, str(self._data) if self._data else None, _digest(self._token))

    def towards(self, destination: Destination) -> "Locator":
        """A locator for the same node and caller as another client's, if this client can be that caller."""
        data = Path(destination.data) if destination.data else None
        if destination.caller == _digest(self._token):
            return Locator(destination.url, self._token, data)
        as_owner = Locator(destination.url, None, data)
        if destination.caller in (None, _digest(as_owner.locate().token)):
            return as_owner
        raise PermanentError("unauthenticated", "Set RGMA_TOKEN to the token that the producer used.")

    def shares_node_with(self, other: "Locator") -> bool:
        mine, theirs = self.locate().address, other.locate().address
        return mine.is_named_by(theirs) or theirs.is_named_by(mine)


def _is_one_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


def _digest(token: str | None) -> str | None:
    return token and hashlib.sha256(token.encode()).hexdigest()

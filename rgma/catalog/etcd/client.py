"""Calls to whichever member of an etcd answers.

aetcd gives the protocol's messages. Its own client knows one member and no TLS. The calls block, each on
a thread, since gRPC's asyncio binding serves only one event loop in a process.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import grpc
from aetcd import rpc

from rgma.catalog.etcd.address import Address, Credentials
from rgma.peer.link import RefusedError, absent

T = TypeVar("T")

_SECONDS = 1.5  # For one member to answer. It doubles once none has.
_ELECTION_SECONDS = 6  # Past this etcd counts as down, and a call tries each member just once.
_RETRY_SECONDS = 0.1
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_NEEDS_LEADER = ("hasleader", "true")  # A member that is cut off then fails at once, and ends its watches.
_REFUSALS = (
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class Span(NamedTuple):
    """The keys from `first`, and below `end`. With no end, just that one."""

    first: str
    end: str | None = None


def under(folder: str, first: str = "") -> Span:
    return Span(f"{folder}/{first}", f"{folder}0")  # "0" comes after "/".


class _Member:
    def __init__(self, address: str, credentials: Credentials) -> None:
        self.address, self._credentials = address, credentials
        tls = grpc.ssl_channel_credentials(credentials.ca, credentials.key, credentials.certificate)
        self.channel = (
            grpc.secure_channel(f"dns:///{address}", tls, _OPTIONS)
            if credentials.uses_tls
            else grpc.insecure_channel(f"dns:///{address}", _OPTIONS)
        )
        self.keys, self.leases = rpc.KVStub(self.channel), rpc.LeaseStub(self.channel)
        self._token: str | None = None

    def run(self, call: Callable[["_Member", dict[str, Any]], T], seconds: float) -> T:
        """`call` gets the options for its requests."""
        while True:
            had_token = self._token is not None
            try:
                return call(self, {"timeout": seconds, "metadata": self.metadata(seconds)})
            except grpc.RpcError as error:
                # A token ends with time, and with any change to etcd's users.
                if not had_token or error.code() not in (grpc.StatusCode.UNAUTHENTICATED, *_REFUSALS):
                    raise
                self._token = None

    def metadata(self, seconds: float) -> list[tuple[str, str]]:
        if not self._credentials.user:
            return [_NEEDS_LEADER]
        if (token := self._token) is None:
            request = rpc.AuthenticateRequest(
                name=self._credentials.user, password=self._credentials.password
            )
            token = self._token = rpc.AuthStub(self.channel).Authenticate(request, timeout=seconds).token
        return [_NEEDS_LEADER, ("token", token)]


class Etcd:
    """Keys are relative to the catalog's folder. Any call may reach etcd twice."""

    def __init__(self, address: Address, credentials: Credentials) -> None:
        self.address = address
        self._root = f"/rgma/{address.name}/"
        self._members = [_Member(member, credentials) for member in address.members]
        self._current = self._members[0]
        self._down_since: float | None = None
        self._watch: Any = None

    def close(self) -> None:
        for member in self._members:
            member.channel.close()

    async def read(self, *spans: Span, seconds: float = _SECONDS) -> dict[str, bytes]:
        """At one moment, which is after every write that etcd has acknowledged."""
        ranges = [rpc.RequestOp(request_range=rpc.RangeRequest(**self._bounds(span))) for span in spans]
        reply = await self._transact(rpc.TxnRequest(success=ranges), seconds)
        return {
            item.key.decode().removeprefix(self._root): item.value
            for response in reply.responses
            for item in response.response_range.kvs
        }

    async def write(
        self,
        values: Mapping[str, bytes],
        *,
        expecting: Mapping[str, bytes | None] = {},
        deleting: Sequence[Span] = (),
    ) -> bool:
        """All of it if each key has the expected value, where None is none. Says whether they had."""
        conditions = [
            rpc.Compare(key=self._key(key), target=rpc.Compare.VERSION, version=0)
            if value is None
            else rpc.Compare(key=self._key(key), target=rpc.Compare.VALUE, value=value)
            for key, value in expecting.items()
        ]
        puts = [rpc.PutRequest(key=self._key(key), value=value) for key, value in values.items()]
        deletes = [rpc.DeleteRangeRequest(**self._bounds(span)) for span in deleting]
        steps = [rpc.RequestOp(request_put=put) for put in puts]
        steps += [rpc.RequestOp(request_delete_range=delete) for delete in deletes]
        return bool((await self._transact(rpc.TxnRequest(compare=conditions, success=steps))).succeeded)

    async def lease(self, key: str, seconds: int) -> int:
        """Make a key that lasts until the lease goes that long without being renewed."""

        def grant(member: _Member, options: dict[str, Any]) -> int:
            id: int = member.leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=seconds), **options).ID
            member.keys.Put(rpc.PutRequest(key=self._key(key), lease=id), **options)
            return id

        return await self._call(grant)

    async def renew(self, leases: Collection[int]) -> set[int]:
        """Gives those that had not yet ended."""

        def keep_alive(member: _Member, options: dict[str, Any]) -> set[int]:
            requests = iter([rpc.LeaseKeepAliveRequest(ID=id) for id in leases])
            return {reply.ID for reply in member.leases.LeaseKeepAlive(requests, **options) if reply.TTL > 0}

        return await self._call(keep_alive) if leases else set()

    async def leased(self, span: Span) -> dict[str, int]:
        """The lease of each key."""
        request = rpc.RangeRequest(**self._bounds(span))
        reply = await self._call(lambda member, options: member.keys.Range(request, **options))
        return {item.key.decode().removeprefix(self._root): item.lease for item in reply.kvs}

    async def watch(self, key: str, on_change: Callable[[], None]) -> None:
        """Call `on_change` after each change of the key, and whenever one may have been missed."""
        loop = asyncio.get_running_loop()
        request = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=self._key(key)))

        def start(member: _Member, options: dict[str, Any]) -> Any:
            return rpc.WatchStub(member.channel).Watch(iter([request]), metadata=options["metadata"])

        def listen(replies: Iterator[Any]) -> None:
            with suppress(grpc.RpcError):
                for reply in replies:
                    if reply.canceled:
                        return
                    loop.call_soon_threadsafe(on_change)

        while True:
            with suppress(grpc.RpcError):
                replies = self._watch = await asyncio.to_thread(self._current.run, start, _SECONDS)
                try:
                    await asyncio.to_thread(listen, replies)
                finally:
                    replies.cancel()
            await asyncio.sleep(5 * _RETRY_SECONDS)

    def _key(self, key: str) -> bytes:
        return (self._root + key).encode()

    def _bounds(self, span: Span) -> dict[str, bytes]:
        return {"key": self._key(span.first), "range_end": self._key(span.end) if span.end else b""}

    async def _transact(self, request: Any, seconds: float = _SECONDS) -> Any:
        return await self._call(lambda member, options: member.keys.Txn(request, **options), seconds)

    async def _call(self, call: Callable[[_Member, dict[str, Any]], T], seconds: float = _SECONDS) -> T:
        began = time.monotonic()
        while True:
            first, errors = self._members.index(self._current), {}
            for member in self._members[first:] + self._members[:first]:
                try:
                    reply = await asyncio.to_thread(member.run, call, seconds)
                except grpc.RpcError as error:
                    if error.code() in _REFUSALS:
                        reason = f"{self.address} refuses this node ({error.details()})"
                        raise RefusedError("unavailable", reason) from None
                    errors[member.address] = error
                    self._move_on_from(member)
                else:
                    self._down_since = None
                    return reply
            self._down_since = min(self._down_since or began, began)
            if time.monotonic() > self._down_since + _ELECTION_SECONDS:
                reasons = "; ".join(f"{address}: {error.details()}" for address, error in errors.items())
                raise absent(f"no member of etcd answers ({reasons})")
            if any(error.code() is grpc.StatusCode.DEADLINE_EXCEEDED for error in errors.values()):
                seconds *= 2
            await asyncio.sleep(_RETRY_SECONDS)

    def _move_on_from(self, member: _Member) -> None:
        if member is self._current:
            self._current = self._members[(self._members.index(member) + 1) % len(self._members)]
            if self._watch:  # One at a frozen member would never end.
                self._watch.cancel()

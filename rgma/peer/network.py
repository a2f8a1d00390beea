"""Typed calls to any node: here, over a link of its own, or passed along the links between.

Trusted nodes believe each other. A worker may call only the node at the other end of its link, in its own
name, and for the few operations that say so.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from rgma.model.errors import PermanentError, quoted
from rgma.peer.link import PATIENCE, Body, Link, Send, Socket, absent, unreadable

Request = TypeVar("Request")
Part = TypeVar("Part")
Reply = TypeVar("Reply")

Dial = Callable[[str], Awaitable[tuple[Socket, str]]]  # From a URL to a connection and the node there.

_encode = msgspec.msgpack.Encoder().encode


class Operation(Generic[Request, Part, Reply]):
    """One kind of call, with the types of its messages."""

    def __init__(self, name: str, request: Any, part: Any, reply: Any, *, for_workers: bool = False) -> None:
        self.name = name
        self.is_for_workers = for_workers
        self.read_request, self.read_part, self.read_reply = (
            msgspec.msgpack.Decoder(type).decode for type in (request, part, reply)
        )


@dataclass(frozen=True, slots=True)
class Caller(Generic[Part]):
    """What a handler knows of a call, and its way to send parts."""

    node: str
    link: Link | None  # That the call came over.
    send: Callable[[Part], Awaitable[None]]


class Hop(NamedTuple):
    """The next node on the way to another. With no URL, only a link that is already there reaches it."""

    node: str
    url: str | None


class _Envelope(msgspec.Struct, array_like=True):
    sender: str
    target: str | None  # None is whoever is at the other end of the link.
    operation: str
    patience: float
    hops: int
    request: msgspec.Raw


_read_envelope = msgspec.msgpack.Decoder(_Envelope).decode
_MOST_HOPS = 32
_LEAST_WAIT = 0.1


async def no_parts(_: object) -> None:
    raise AssertionError("This operation sends no parts.")


class Network:
    def __init__(self, node: str, dial: Dial, next_hop: Callable[[str], Hop]) -> None:
        self.node = node
        self.links: dict[str, Link] = {}  # By the node at the other end.
        self._dial = dial
        self._next_hop = next_hop
        self._handlers: dict[str, tuple[Operation[Any, Any, Any], Callable[..., Awaitable[Any]]]] = {}
        self._dialling: dict[Hop, asyncio.Task[Link]] = {}
        self._silent_since: dict[Hop, float] = {}
        self._running: dict[Link, asyncio.Task[None] | None] = {}

    def serve(
        self,
        operation: Operation[Request, Part, Reply],
        handler: Callable[[Request, Caller[Part]], Awaitable[Reply]],
    ) -> None:
        self._handlers[operation.name] = operation, handler

    async def call(
        self,
        node: str | Link,
        operation: Operation[Request, Part, Reply],
        request: Request,
        on_part: Callable[[Part], Awaitable[None]] = no_parts,
        *,
        patience: float = PATIENCE,
    ) -> Reply:
        """An error with the code `unavailable` means that the node is away."""
        if node == self.node:
            reply: Reply = await self._handlers[operation.name][1](request, Caller(self.node, None, on_part))
            return reply
        target = node if isinstance(node, str) else None
        envelope = _Envelope(self.node, target, operation.name, patience, 0, msgspec.Raw(_encode(request)))
        link = await self._link_towards(node, patience) if isinstance(node, str) else node
        try:
            body = await link.call(
                _encode(envelope), lambda part: on_part(operation.read_part(part)), patience
            )
            reply = operation.read_reply(body)
        except msgspec.DecodeError:
            raise unreadable() from None
        return reply

    async def connect(self, url: str) -> tuple[Link, str]:
        """A new link, and the node that is at its other end."""
        socket, node = await self._dial(url)
        link = Link(socket, self._answer, url)
        self._running[link] = asyncio.create_task(self._run(link))
        return link, node

    async def accept(self, socket: Socket, address: str, worker: str | None) -> None:
        """Carry calls until the other node hangs up."""
        link = Link(socket, self._answer, address, worker)
        self._running[link] = None
        await self._run(link)

    def open_links(self) -> list[Link]:
        return [link for link in self._running if link.is_open]

    def operations(self) -> list[Operation[Any, Any, Any]]:
        return [operation for operation, _ in self._handlers.values()]

    async def close(self) -> None:
        for dialling in self._dialling.values():
            dialling.cancel()
        tasks = [*self._dialling.values(), *filter(None, self._running.values())]
        for link in self._running:
            link.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, link: Link) -> None:
        try:
            await link.run()
        finally:
            del self._running[link]

    async def _link_towards(self, node: str, patience: float) -> Link:
        hop = self._next_hop(node)
        if (link := self.links.get(hop.node)) and link.is_open:
            return link
        if hop.url is None:
            raise absent("it is not connected" if hop.node == node else "a node on the way to it is away")
        now = time.monotonic()
        if hop not in self._dialling:
            self._silent_since.setdefault(hop, now - link.silence if link else now)
            self._dialling[hop] = asyncio.create_task(self._link_to(hop.node, hop.url))
            self._dialling[hop].add_done_callback(partial(self._dialled, hop, now))
        dialling = self._dialling[hop]
        # Callers do not each wait anew for a node that has long been silent.
        seconds = max(self._silent_since[hop] + patience - now, _LEAST_WAIT)
        if not (await asyncio.wait([dialling], timeout=seconds))[0] or dialling.cancelled():
            raise absent(f"{hop.url} does not answer")
        return dialling.result()

    async def _link_to(self, node: str, url: str) -> Link:
        link, found = await self.connect(url)
        if found != node:
            link.close()
            raise absent(f"another node is now at {url}")
        self.links[node] = link
        return link

    def _dialled(self, hop: Hop, started: float, task: "asyncio.Task[Link]") -> None:
        del self._dialling[hop]
        has_failed = task.cancelled() or task.exception()
        if not has_failed or time.monotonic() - started < PATIENCE:  # A refusal is an answer too.
            del self._silent_since[hop]
            if has_failed and (link := self.links.get(hop.node)) and not link.is_open:
                del self.links[hop.node]

    async def _answer(self, link: Link, body: memoryview, send: Send) -> Body:
        envelope = _read_envelope(body)
        if link.worker:
            self._check_open_to(link.worker, envelope)
        if envelope.target not in (None, self.node):
            return await self._pass_on(envelope, send)
        operation, handler = self._handlers[envelope.operation]
        caller: Caller[Any] = Caller(envelope.sender, link, lambda part: send(_encode(part)))
        return _encode(await handler(operation.read_request(envelope.request), caller))

    def _check_open_to(self, worker: str, envelope: _Envelope) -> None:
        if envelope.sender != worker:
            raise PermanentError("forbidden", "A worker speaks for no other node.")
        if envelope.target not in (None, self.node):
            raise PermanentError("forbidden", "A worker may call only its site.")
        if not ((known := self._handlers.get(envelope.operation)) and known[0].is_for_workers):
            raise PermanentError("forbidden", f"A worker may not ask for {quoted(envelope.operation)}.")

    async def _pass_on(self, envelope: _Envelope, send: Send) -> Body:
        assert envelope.target
        if envelope.hops >= _MOST_HOPS:
            raise absent("the way to it goes round in a circle")
        envelope.hops += 1
        onward = await self._link_towards(envelope.target, envelope.patience)
        return await onward.call(_encode(envelope), send, envelope.patience)

"""On-demand producers in other processes. Each gets requests over its own connection, and answers."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from rgma.catalog.access import Access
from rgma.catalog.holdings import Holdings
from rgma.catalog.registry import Producer
from rgma.catalog.schema import Schema
from rgma.model.caller import Action, Principal
from rgma.model.errors import PermanentError, RgmaError, TemporaryError
from rgma.model.overlap import may_overlap, restricted_to
from rgma.model.predicate import And, Predicate, to_json
from rgma.model.table import Table
from rgma.peer.link import PATIENCE
from rgma.store.chunk import Chunk

_RETRY_SECONDS = 2


@dataclass(eq=False)
class Responder:
    producer: Producer
    # Requests to send it, or why it must stop.
    outbox: "asyncio.Queue[dict[str, Any] | RgmaError]" = field(default_factory=asyncio.Queue)


@dataclass(frozen=True)
class Request:
    responder: Responder
    table: Table
    answer: "asyncio.Future[list[Chunk]]"

    def fail(self, reason: str) -> None:
        if not self.answer.done():
            message = f"The on-demand producer of {self.table.name} failed: {reason:.2000}"
            self.answer.set_exception(PermanentError("query_failed", message))


class Responders:
    def __init__(self, holdings: Holdings, most_each: int) -> None:
        self.connected: dict[str, list[Responder]] = {}  # By table.
        self._holdings = holdings
        self._most_each = most_each
        self._counts: Counter[str] = Counter()  # By caller.
        self._requests: dict[str, Request] = {}
        self._withdrawing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def standing(self, producer: Producer) -> AsyncIterator[Responder]:
        table, responder = producer.table.id, Responder(producer)
        caller = producer.principal
        if not caller.is_admin and self._counts[caller.name] >= self._most_each:
            raise TemporaryError(
                "busy",
                f"You have the {self._most_each:,} on-demand producers that limits.caller_producers allows.",
            )
        self._counts[caller.name] += 1
        self.connected.setdefault(table, []).append(responder)
        try:
            await self._register(table)
            yield responder
        finally:
            self._counts[caller.name] -= 1
            self.connected[table].remove(responder)
            if not self.connected[table]:
                del self.connected[table]
            for request in self._requests.values():
                if request.responder is responder and not request.answer.done():
                    request.answer.set_result([])  # As if it had gone just before.
            self.withdraw_absent(table)

    async def _register(self, table: str) -> None:
        await self._holdings.set_on_demand(
            table, lambda: [responder.producer.predicate for responder in self.connected.get(table, ())]
        )

    def withdraw_absent(self, table: str) -> None:
        """In the background: until then queries only ask this node for nothing."""

        async def withdraw() -> None:
            while True:
                with suppress(RgmaError):
                    return await self._register(table)
                await asyncio.sleep(_RETRY_SECONDS)

        self._withdrawing.add(task := asyncio.create_task(withdraw()))
        task.add_done_callback(self._withdrawing.discard)

    def end(self, table: str, reason: RgmaError) -> None:
        for responder in self.connected.get(table, ()):
            responder.outbox.put_nowait(reason)

    async def close(self) -> None:
        if self._withdrawing:
            for task in (await asyncio.wait(self._withdrawing, timeout=1))[1]:
                task.cancel()

    async def ask(
        self, schema: Schema, table: Table, wanted: Predicate, named: Sequence[str], seconds: float | None
    ) -> list[Chunk]:
        filter = to_json(restricted_to(wanted, table.by_slot))
        asked: dict[str, Request] = {}
        for responder in self.connected.get(table.id, ()):
            is_named = not named or responder.producer.id in named
            allowed = Access(schema, responder.producer.principal).rows(table, Action.INSERT)
            if is_named and allowed and may_overlap(And((responder.producer.predicate, allowed)), wanted):
                id = secrets.token_hex(12)
                asked[id] = Request(responder, table, asyncio.get_running_loop().create_future())
                responder.outbox.put_nowait({"request": id, "filter": filter})
        self._requests |= asked
        try:
            async with asyncio.timeout(seconds := min(seconds or PATIENCE, PATIENCE)):
                answers = await asyncio.gather(*(request.answer for request in asked.values()))
        except TimeoutError:
            raise TemporaryError(
                "unavailable", f"its on-demand producer was silent for {seconds:.2g} s"
            ) from None
        finally:
            for id in asked:
                self._requests.pop(id).answer.cancel()
        return [chunk for answer in answers for chunk in answer]

    def request(self, principal: Principal, id: str) -> Request:
        request = self._requests.get(id)
        if request is None or request.responder.producer.principal.name != principal.name:
            raise PermanentError("not_found", "No query is waiting for that answer. It may have timed out.")
        return request

"""Takes the controls that are inserted at this node, and brings each to its hosts.

Delivery is repeated until the host has the control or it expires, also after a restart. The host's
`Executor` makes that safe.
"""

import asyncio
import secrets
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from rgma.model.caller import Principal
from rgma.model.clock import DAY, MINUTE
from rgma.model.errors import PermanentError, RgmaError, TemporaryError, quoted
from rgma.model.service import Context, Row
from rgma.monitor.actuator import Action, Control
from rgma.monitor.executor import RESULTS, Executor, find_result, has_had, result

_TABLE = "monitor.controls"
_NEW = f"SELECT *, RgmaTimestamp AS submitted FROM {_TABLE} WHERE RgmaTimestamp > make_timestamp(?::BIGINT)"
_LONGEST_TEXT = 1024
_MOST_WAITING = 10_000
_RETRY_SECONDS = 0.5


def _invalid(message: str) -> PermanentError:
    return PermanentError("invalid_value", message)


class Controls:
    def __init__(self, context: Context, actions: Mapping[str, Action]) -> None:
        self._context = context
        self._actions = actions
        self._executor = Executor(context, actions)
        self._has_news = asyncio.Event()
        self._queues: dict[
            tuple[str, str], deque[Control]
        ] = {}  # By host and caller, so each keeps its order.
        self._waiting: Counter[str] = Counter()  # By caller.
        self._mark = context.folder / "delivered"  # Every control up to this time needs no more delivery.
        self._read_to = 0
        self._has_been_read: set[Control] = set()  # Those of that very time.

    async def start(self) -> None:
        context = self._context
        await self._executor.start()
        with suppress(FileNotFoundError, ValueError):
            self._read_to = int(self._mark.read_text())
        context.complete(_TABLE, self._completed)
        context.watch(_TABLE, self._has_news.set)
        if context.has_rows(_TABLE):
            self._has_news.set()
        context.spawn(self._keep_reading())

    def _completed(self, principal: Principal, row: Row) -> Row:
        now = self._context.clock.now()
        if row["action"] not in self._actions:
            raise _invalid(f"The action is one of {', '.join(self._actions)}, not {quoted(row['action'])}.")
        if row["host"] != "*" and not self._context.has_node(row["host"]):
            raise _invalid(f"There is no node {quoted(row['host'])}. rgma.nodes lists them.")
        if not row["target"]:
            raise _invalid("A control needs a target.")
        if any(len(row[name] or "") > _LONGEST_TEXT for name in ("target", "value", "id")):
            raise _invalid(f"A control's target, value and id may each have {_LONGEST_TEXT:,} characters.")
        if (row["expires"] or now) > now + DAY:
            raise _invalid("A control expires within a day.")
        own = {"caller": principal.name, "by_admin": principal.is_admin}
        if any(row[name] not in (None, value) for name, value in own.items()):
            raise PermanentError("forbidden", "Leave caller and by_admin out. The node fills them in.")
        if self._waiting[principal.name] >= _MOST_WAITING:
            raise TemporaryError("busy", f"You have {_MOST_WAITING:,} controls on their way.")
        defaults = {"id": secrets.token_hex(8), "dry_run": False, "expires": now + MINUTE}
        return row | {name: value for name, value in defaults.items() if row[name] is None} | own

    async def _keep_reading(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            try:
                await self._read_new()
            except TemporaryError:
                self._has_news.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _read_new(self) -> None:
        """Arrival never decreases, but a later write may share that of the last one read."""
        rows = await self._context.query(_NEW, [self._read_to - 1], here=True)
        controls = sorted((Control(**row) for row in rows), key=lambda control: control.submitted)
        deliveries = [
            replace(control, host=host)
            for control in controls
            if control not in self._has_been_read
            for host in await self._hosts_of(control)
        ]
        if controls:
            self._read_to = controls[-1].submitted
            self._has_been_read = {control for control in controls if control.submitted == self._read_to}
        for control in deliveries:
            if (key := (control.host, control.caller)) not in self._queues:
                self._queues[key] = deque()
                self._context.spawn(self._drain(key))
            self._queues[key].append(control)
            self._waiting[control.caller] += 1

    async def _hosts_of(self, control: Control) -> list[str]:
        if control.host != "*":
            return [control.host]
        if find := self._actions[control.action].hosts:
            try:
                return await find(control)
            except RgmaError as error:
                await self._give_up(control, "refused", error.message)
                return []
        return self._context.nodes()

    async def _drain(self, key: tuple[str, str]) -> None:
        queue = self._queues[key]
        while queue:
            await self._deliver(queue[0])
            self._waiting[queue.popleft().caller] -= 1
        del self._queues[key]
        if not self._queues:
            with suppress(OSError):  # An older mark only repeats deliveries.
                self._mark.write_text(str(self._read_to))

    async def _deliver(self, control: Control) -> None:
        while True:
            try:
                if self._context.was_reimaged(control.host) and await has_had(self._context, control):
                    return None
                return await self._executor.send(control)
            except PermanentError as error:
                return await self._give_up(control, "failed", error.message)
            except TemporaryError as error:
                if self._context.clock.now() > control.expires:
                    return await self._give_up(
                        control, "expired", f"{control.host} was away: {error.reason}."
                    )
            await asyncio.sleep(_RETRY_SECONDS)

    async def _give_up(self, control: Control, state: str, message: str) -> None:
        """The host may have had it after all. Its own rows are stamped later, and so hide this one."""
        with suppress(TemporaryError):
            if await find_result(self._context, control, here=False):
                return
        while True:
            with suppress(TemporaryError):
                return await self._context.publish(
                    RESULTS, [result(control, control.submitted, state, message)]
                )
            await asyncio.sleep(_RETRY_SECONDS)

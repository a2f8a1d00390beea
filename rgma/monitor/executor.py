"""Carries out the controls that reach this host. Each is on disk as running before it starts."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from rgma.model.errors import PermanentError, RgmaError, TemporaryError, quoted
from rgma.model.service import Context, Row
from rgma.monitor.actuator import Action, Control

RESULTS = "monitor.control_results"

_OPERATION = "control"
_KEY = "host = ? AND caller = ? AND id = ? AND dry_run = ?"
_ONE = f"SELECT state FROM {RESULTS} WHERE {_KEY}"
_BY_ITS_HOST = f"SELECT 1 FROM history({RESULTS}) WHERE {_KEY} AND RgmaOriginalServer = host"
_RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


def result(control: Control, time: int, state: str, message: str) -> Row:
    return vars(control) | {"time": time, "state": state, "message": message}


async def find_result(context: Context, control: Control, *, here: bool) -> list[Row]:
    return await context.query(_ONE, [control.host, control.caller, control.id, control.dry_run], here=here)


async def has_had(context: Context, control: Control) -> bool:
    """Whether its host ever recorded it. A reimaged one has forgotten, but its site's archive has not."""
    key = [control.host, control.caller, control.id, control.dry_run]
    return bool(await context.query(_BY_ITS_HOST, key, partial=True))


class Executor:
    def __init__(self, context: Context, actions: Mapping[str, Action]) -> None:
        self._context = context
        self._actions = actions
        self._accepting = asyncio.Lock()
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def start(self) -> None:
        context = self._context
        if context.has_rows(RESULTS):
            cut_short = await context.query(f"FROM {RESULTS} WHERE state = 'running'", here=True)
            ending = {"state": "interrupted", "message": "The node stopped. It may have been done, or not."}
            await context.publish(RESULTS, [row | ending | {"time": row["time"] + 1} for row in cut_short])
        context.serve(_OPERATION, Control, self._accept)

    async def send(self, control: Control) -> None:
        """Returns once its host has recorded it."""
        await self._context.call(control.host, _OPERATION, control)

    async def _accept(self, control: Control) -> None:
        """A lost connection cancels this, which must not part the record from the deed."""
        accepted = asyncio.get_running_loop().create_future()
        self._context.spawn(self._see_through(control, accepted))
        await asyncio.shield(accepted)

    async def _see_through(self, control: Control, accepted: "asyncio.Future[None]") -> None:
        try:
            async with self._accepting:
                if is_new := not await find_result(self._context, control, here=True):
                    time = await self._record(control, control.submitted, "running", "")
        except RgmaError as error:
            return accepted.set_exception(error)
        accepted.set_result(None)
        if is_new:
            turn = self._turns.setdefault((control.caller, control.target), asyncio.Lock())
            async with turn:
                outcome = await self._outcome(control)
            while True:
                with suppress(TemporaryError):
                    await self._record(control, time, *outcome)
                    return
                await asyncio.sleep(_RETRY_SECONDS)

    async def _record(self, control: Control, after: int, state: str, message: str) -> int:
        time = max(self._context.clock.now(), after + 1)
        await self._context.publish(RESULTS, [result(control, time, state, message)])
        return time

    async def _outcome(self, control: Control) -> tuple[str, str]:
        if self._context.clock.now() > control.expires:
            return "expired", "It came too late."
        state = "refused"
        try:
            if control.action not in self._actions:
                raise PermanentError("unsupported", f"This host has no action {quoted(control.action)}.")
            effect = await self._actions[control.action].plan(control)
            if control.dry_run:
                return "would run", effect.description
            state = "failed"
            output = await effect.perform()
            return "done", f"{effect.description}: {output}" if output else effect.description
        except RgmaError as error:
            return state, error.message
        except Exception:
            logger.exception("The control %s failed", control.action)
            return "failed", "The node met a fault of its own. Its log has more."

"""The control `signal_job`, which sends a signal to every process of a job."""

import asyncio
import os
import signal
from collections.abc import Collection
from contextlib import suppress

from rgma.job import proc
from rgma.job.proc import Process
from rgma.model.errors import PermanentError, quoted
from rgma.model.service import Context
from rgma.monitor.actuator import Action, Control, Effect
from rgma.monitor.jobs.ledger import Ledger
from rgma.monitor.jobs.runs import WRAPPERS, Kind, Part, Run
from rgma.monitor.jobs.wrapped import Wrapped

RUNNING = (
    "SELECT DISTINCT owner, RgmaOriginalServer AS node FROM monitor.jobs WHERE gid = $1 AND state = 'running'"
)


def signal_action(context: Context, ledger: Ledger, wrapped: Wrapped) -> Action:
    async def plan(control: Control) -> Effect:
        number, owner = _value_of(control)
        parts = [part for run in runs_of(ledger, control, owner) for part in run.living]
        direct = [part for part in parts if part.keeper and os.geteuid() in (0, part.uid)]
        # A node that is not root may not signal other users' processes, but their wrappers may.
        relays = [p for p in parts if p not in direct and p.kind is Kind.WRAPPER and wrapped.is_listening(p)]
        if not (direct or relays):
            raise PermanentError("forbidden", f"This node can reach no process of {quoted(control.target)}.")

        async def perform() -> None:
            for part in relays:
                wrapped.wake(part, number)
            keepers = [part.keeper for part in parts if part.keeper and part.kind in WRAPPERS]
            reached = await asyncio.to_thread(lambda: proc.send_signal(_members(direct, keepers), number))
            if not (reached or relays):
                raise PermanentError("not_found", "It has no process left to signal.")

        return Effect(f"send {number.name} to {control.target}", perform)

    async def hosts(control: Control) -> list[str]:
        return await nodes_of(context, control, _value_of(control)[1])

    return Action(plan, hosts)


def runs_of(ledger: Ledger, control: Control, owner: str | None = None) -> list[Run]:
    """The living runs here of the job that a control targets. Raises if its caller has none."""
    runs = [run for run in ledger.living.values() if run.key.gid == control.target]
    chosen = chosen_owner(control, owner, {run.key.owner for run in runs})
    return [run for run in runs if run.key.owner == chosen]


async def nodes_of(
    context: Context, control: Control, owner: str | None = None, sql: str = RUNNING
) -> list[str]:
    try:
        rows = await context.query(sql, [control.target])
    except PermanentError:  # A worker may read only its own.
        rows = await context.query(sql, [control.target], here=True)
    chosen = chosen_owner(control, owner, {row["owner"] for row in rows})
    return [row["node"] for row in rows if row["owner"] == chosen]


def chosen_owner(control: Control, named: str | None, owners: set[str]) -> str:
    """Another's job is as good as absent, so that its id is not given away."""
    allowed = sorted(o for o in owners if named in (None, o) and (control.by_admin or o == control.caller))
    if not allowed:
        whose = "" if control.by_admin else " of yours"
        raise PermanentError("not_found", f"No job {quoted(control.target)}{whose} is running.")
    if len(allowed) > 1:
        raise PermanentError(
            "conflict",
            f"{' and '.join(allowed[:10])} each have a job {quoted(control.target)}. "
            "End the value with its owner.",
        )
    return allowed[0]


def _value_of(control: Control) -> tuple[signal.Signals, str | None]:
    name, _, owner = (control.value or "TERM").strip().partition(" ")
    with suppress(KeyError, ValueError):
        number = int(name) if name.isdecimal() else signal.Signals[f"SIG{name.upper().removeprefix('SIG')}"]
        return signal.Signals(number), owner.strip() or None
    raise PermanentError("invalid_value", f"The value is a signal, such as TERM or 9, not {quoted(name)}.")


def _members(parts: list[Part], keepers: Collection[str]) -> list[Process]:
    """Wrappers are left out, to clean up and report. So is what the job's user could not signal."""
    wrappers = set()
    for keeper in filter(None, map(proc.living, keepers)):
        front = proc.process(keeper.parent)
        wrappers |= {keeper.pid, front.pid} if front and front.name == keeper.name else {keeper.pid}
    members = {}
    for part in parts:
        root = proc.living(part.keeper or "")
        for member in proc.descendants(root.pid) if root else ():
            if member.pid not in wrappers and proc.real_uid(member.pid) == part.uid:
                members[member.pid] = member
    return list(members.values())

"""The control `trace_job`, which switches a running job's tracing on, off or to summaries."""

from rgma.model.errors import PermanentError, quoted
from rgma.model.service import Context
from rgma.monitor.actuator import Action, Control, Effect
from rgma.monitor.jobs.ledger import Ledger
from rgma.monitor.jobs.signalling import RUNNING, chosen_owner, nodes_of
from rgma.monitor.traces.register import HOSTS, Labels, Register
from rgma.trace.reader import Mode

_TRACED = f"{RUNNING} UNION SELECT owner, RgmaOriginalServer FROM {HOSTS} WHERE gid = $1 AND is_live"


def trace_action(context: Context, ledger: Ledger, register: Register) -> Action:
    async def plan(control: Control) -> Effect:
        mode, owner = _value_of(control)
        runs = {Labels(*run.key[:3]): run for run in ledger.living.values() if run.key.gid == control.target}
        here = {*runs, *(labels for labels in list(register.traces) if labels.gid == control.target)}
        owner = chosen_owner(control, owner, {labels.owner for labels in here})
        chosen = [labels for labels in here if labels.owner == owner]
        for trace in filter(None, map(register.traces.get, chosen)):
            if mode is Mode.ON and (reason := register.shortfall(trace)):
                raise PermanentError("forbidden", reason)

        async def perform() -> None:
            for labels in chosen:
                register.switch(register.trace(labels, runs.get(labels)), mode, f"{control.caller} asked.")

        return Effect(f"switch the tracing of {control.target} to {mode}", perform)

    async def hosts(control: Control) -> list[str]:
        return await nodes_of(context, control, _value_of(control)[1], _TRACED)

    return Action(plan, hosts)


def _value_of(control: Control) -> tuple[Mode, str | None]:
    word, _, owner = (control.value or "").strip().partition(" ")
    try:
        return Mode(word.lower()), owner.strip() or None
    except ValueError:
        raise PermanentError(
            "invalid_value", f"The value is on, off or summaries, not {quoted(word)}."
        ) from None

"""The controls of sensors, and those that a host's own configuration lists."""

from functools import partial

from rgma.model.clock import DAY, SECOND
from rgma.model.errors import PermanentError, quoted
from rgma.model.period import parse_period, period_text
from rgma.monitor.actuator import Action, Control, Effect
from rgma.monitor.programs import last_words, output_of
from rgma.monitor.sensors.station import Station
from rgma.monitor.settings import MonitorSettings

_PERIODS = range(SECOND // 10, 7 * DAY + 1)


def _invalid(message: str) -> PermanentError:
    return PermanentError("invalid_value", message)


def period_action(station: Station) -> Action:
    async def plan(control: Control) -> Effect:
        name, value = station.known(control.target), (control.value or "").strip().lower()
        if value == "default":
            return Effect(f"sample {name} as configured", partial(station.set_period, name, None))
        if value == "never":
            return Effect(f"sample {name} only on demand", partial(station.set_period, name, 0))
        if (period := parse_period(value)) not in _PERIODS:
            raise _invalid(f"A period is from 0.1 seconds to 7 days, and {quoted(value)} is not.")
        change = partial(station.set_period, name, period / SECOND)
        return Effect(f"sample {name} every {period_text(period)}", change)

    return Action(plan)


def switch_action(station: Station) -> Action:
    async def plan(control: Control) -> Effect:
        name, value = station.known(control.target), (control.value or "").strip().lower()
        if value not in ("on", "off"):
            raise _invalid(f"The value is on or off, not {quoted(control.value)}.")
        return Effect(f"switch {name} {value}", partial(station.switch, name, is_on=value == "on"))

    return Action(plan)


def listed_action(settings: MonitorSettings) -> Action:
    """Nothing of a control reaches the command."""

    async def plan(control: Control) -> Effect:
        if (command := settings.actions.get(control.target)) is None:
            raise _invalid(f"This host's configuration lists no action {quoted(control.target)}.")
        if control.value is not None:
            raise _invalid("A listed action takes no value.")

        async def perform() -> str:
            return last_words(await output_of(command, settings.action_seconds))

        return Effect(f"run {control.target}", perform)

    return Action(plan)

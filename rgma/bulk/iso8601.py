"""Arrow's counts of time in ISO 8601, beyond the years and the precision of `datetime`."""

from datetime import date, timedelta

from rgma.bulk.types import NANOSECONDS

_CYCLE_DAYS = 146_097  # The calendar repeats every 400 years.
_EPOCH = date(1970, 1, 1)


def date_text(days: int) -> str:
    if abs(days) == 2**31 - 1:  # As DuckDB marks them.
        return "infinity" if days > 0 else "-infinity"
    cycles, days = divmod(days, _CYCLE_DAYS)
    day = _EPOCH + timedelta(days)
    year = day.year + 400 * cycles
    return f"{year:{'04' if 0 <= year <= 9999 else '+05'}}-{day.month:02}-{day.day:02}"


def time_text(ticks: int, unit: str, padded: bool = False) -> str:
    """A fraction has all the digits of its unit. If it is zero, it shows only when `padded`."""
    per_second = 10**9 // NANOSECONDS[unit]
    seconds, fraction = divmod(ticks, per_second)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{text}.{str(per_second + fraction)[1:]}" if fraction or (padded and unit != "s") else text


def timestamp_text(ticks: int, unit: str, zoned: bool, padded: bool = False) -> str:
    if abs(ticks) == 2**63 - 1:
        return "infinity" if ticks > 0 else "-infinity"
    days, ticks = divmod(ticks, 86_400 * 10**9 // NANOSECONDS[unit])
    return f"{date_text(days)}T{time_text(ticks, unit, padded)}{'Z' * zoned}"


def interval_text(months: int, days: int, nanoseconds: int) -> str:
    """Such as P1Y2M3DT4H5M6.5S. Each part has its own sign, as in PostgreSQL."""
    years, months = (part if months > 0 else -part for part in divmod(abs(months), 12))
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    sign = "-" * (nanoseconds < 0)
    rest = f"{seconds % 60}.{fraction:09}".rstrip("0").rstrip(".")
    calendar = [(years, "Y"), (months, "M"), (days, "D")]
    clock = [(str(seconds // 3600), "H"), (str(seconds // 60 % 60), "M"), (rest, "S")]
    before = "".join(f"{count}{unit}" for count, unit in calendar if count)
    after = "".join(f"{sign}{count}{unit}" for count, unit in clock if count != "0")
    return f"P{before}T{after}" if after else f"P{before or 'T0S'}"

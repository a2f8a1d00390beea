"""The units of figures, and the kinds of target that judge them."""

from collections.abc import Callable
from dataclasses import dataclass

Unit = Callable[[float], str]


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _unit(*steps: tuple[float, str]) -> Unit:
    """Writes a figure in the first of these multiples that it reaches, or else in the last."""

    def write(value: float) -> str:
        size, name = next((step for step in steps if value >= step[0]), steps[-1])
        return _three_digits(value / size) + name

    return write


ROWS_A_SECOND = _unit((1e6, " M rows/s"), (1e3, " k rows/s"), (1, " rows/s"))
A_SECOND = _unit((1, "/s"))
SECONDS = _unit((1, " s"), (1e-3, " ms"))
NANOSECONDS = _unit((1e-9, " ns"))
BYTES = _unit((1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1, " B"))
PERCENT = _unit((0.01, "%"))
TIMES = _unit((1, "\N{MULTIPLICATION SIGN}"))


@dataclass(frozen=True)
class Target:
    """A bound on the ratio of our figure to the peer's or, in a row with no peer, on our figure."""

    bound: float
    is_ceiling: bool
    inverted: bool = False

    def ratio(self, ours: float, theirs: float) -> float:
        return theirs / ours if self.inverted else ours / theirs

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound

    def describe(self, unit: Unit) -> str:
        return f"{'≤' if self.is_ceiling else '≥'} {unit(self.bound)}"


def at_least(bound: float) -> Target:
    return Target(bound, is_ceiling=False)


def at_most(bound: float) -> Target:
    return Target(bound, is_ceiling=True)


def faster(times: float) -> Target:
    """For durations: the peer takes this many times as long."""
    return Target(times, is_ceiling=False, inverted=True)

"""A holding that lists the values of one text column, and stays small however many come and go."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from rgma.model.predicate import And, Compare, OneOf, Or, Predicate
from rgma.model.table import Column

MOST_VALUES = 1024
_MOST_RANGES = 16

Range = tuple[str, str]  # Both ends are in it.


@dataclass(frozen=True)
class LabelSet:
    values: frozenset[str] = frozenset()
    ranges: tuple[Range, ...] = ()

    def __contains__(self, value: str) -> bool:
        return value in self.values or any(low <= value <= high for low, high in self.ranges)

    def __or__(self, other: "LabelSet") -> "LabelSet":
        return LabelSet(self.values | other.values, self.ranges + other.ranges)

    def predicate(self, column: Column) -> Predicate:
        spans = (And((Compare(column, ">=", low), Compare(column, "<=", high))) for low, high in self.ranges)
        return Or((OneOf(column, self.values), *spans))

    @staticmethod
    def of(predicate: Predicate, column: Column) -> "LabelSet":
        """The reverse of `predicate`, past any tests of other columns."""
        match predicate:
            case And((Compare(first, ">=", low), Compare(second, "<=", high))) if first == second == column:
                return LabelSet(ranges=((low, high),))
            case And(parts) | Or(parts):
                found = LabelSet()
                for part in parts:
                    found |= LabelSet.of(part, column)
                return found
            case OneOf(tested, values, False) if tested == column:
                return LabelSet(values)
            case Compare(tested, "=", value) if tested == column:
                return LabelSet(frozenset([value]))
        return LabelSet()

    def shrunk(self, newest_last: Sequence[str]) -> "LabelSet":
        """With all that it has and those too. The newest stay listed, and the rest become ranges."""
        listed = frozenset(newest_last[-MOST_VALUES // 2 :])
        older = self.values.union(newest_last) - listed
        return LabelSet(listed, _covering([*self.ranges, *((value, value) for value in older)]))


def _shared_start(a: str, b: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _covering(ranges: list[Range]) -> tuple[Range, ...]:
    """Cuts where neighbours differ earliest, which keeps `slurm:…` apart from `job-…`."""
    apart: list[Range] = []
    for low, high in sorted(ranges):
        if apart and low <= apart[-1][1]:
            apart[-1] = apart[-1][0], max(apart[-1][1], high)
        else:
            apart.append((low, high))
    gaps = sorted(range(1, len(apart)), key=lambda n: _shared_start(apart[n - 1][1], apart[n][0]))
    cuts = sorted({0, *gaps[: _MOST_RANGES - 1], len(apart)})
    return tuple((apart[start][0], apart[end - 1][1]) for start, end in pairwise(cuts))

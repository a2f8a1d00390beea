"""Sets of log positions, as sorted spans that do not touch. A span has its first position and not its end.

An empty span marks how far a reader has got, where all the rows had expired.
"""

from collections.abc import Iterable

Spans = tuple[tuple[int, int], ...]

ENDLESS = 1 << 62


def united(spans: Iterable[tuple[int, int]]) -> Spans:
    result: list[tuple[int, int]] = []
    for first, end in sorted(span for span in spans if span[0] <= span[1]):
        if result and first <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((first, end))
    return tuple(result)


def within(spans: Spans, first: int, end: int) -> Spans:
    return united((max(low, first), min(high, end)) for low, high in spans)


def contain(spans: Spans, first: int, end: int) -> bool:
    return first >= end or any(low <= first and end <= high for low, high in spans)


def end_of(spans: Spans) -> int:
    return spans[-1][1] if spans else 0

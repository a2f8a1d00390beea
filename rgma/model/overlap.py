"""What two predicates say about each other. When unsure: they may overlap, and neither implies the other."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

from rgma.model.predicate import ALWAYS, And, Compare, IsNull, OneOf, Or, Predicate, matches, negate

Leaf = Compare | OneOf | IsNull

_MOST_CASES = 512


def may_overlap(a: Predicate, b: Predicate) -> bool:
    """Whether some row could match both."""
    cases = _cases(And((a, b)))
    return any(case is not None for case in islice(cases, _MOST_CASES)) or any(True for _ in islice(cases, 1))


def implies(a: Predicate, b: Predicate) -> bool:
    """Whether every row that matches `a` surely matches `b`."""
    return not may_overlap(a, _fails(b))


def restricted_to(predicate: Predicate, slots: Collection[str]) -> Predicate:
    """What the predicate says of these columns alone."""
    if isinstance(predicate, And | Or):
        return type(predicate)(tuple(restricted_to(part, slots) for part in predicate.parts))
    return predicate if predicate.column.slot in slots else ALWAYS


def pinned_values(predicate: Predicate) -> dict[str, frozenset[Any]]:
    """The columns that can only have certain values, by slot."""
    match predicate:
        case Compare(column, "=", value):
            return {column.slot: frozenset([value])}
        case OneOf(column, values, False):
            return {column.slot: values}
        case And(parts):
            pins: dict[str, frozenset[Any]] = {}
            for part in parts:
                pins |= {slot: pins.get(slot, some) & some for slot, some in pinned_values(part).items()}
            return pins
        case Or(parts) if parts:
            first, *rest = each = [pinned_values(part) for part in parts]
            shared = set(first).intersection(*rest)
            return {slot: frozenset().union(*(pins[slot] for pins in each)) for slot in shared}
    return {}


def either(a: Predicate, b: Predicate) -> Predicate:
    """`a OR b`, with the values that they allow one column in one set, however many there are."""
    sets: dict[str, OneOf] = {}
    others = []
    for part in (part for side in (a, b) for part in (side.parts if isinstance(side, Or) else [side])):
        match part:
            case And(()):
                return ALWAYS
            case Compare(column, "=") | OneOf(column, _, False):
                known = sets[column.slot].values if column.slot in sets else frozenset()
                sets[column.slot] = OneOf(column, known | pinned_values(part)[column.slot])
            case _:
                others.append(part)
    parts = (*sets.values(), *others)
    return parts[0] if len(parts) == 1 else Or(parts)


def _fails(predicate: Predicate) -> Predicate:
    """Matches the rows for which the predicate is FALSE or NULL."""
    if isinstance(predicate, And | Or):
        return (Or if isinstance(predicate, And) else And)(tuple(map(_fails, predicate.parts)))
    opposite = negate(predicate)
    return opposite if isinstance(predicate, IsNull) else Or((opposite, IsNull(predicate.column)))


def _cases(predicate: Predicate) -> Iterator[Sequence[Leaf] | None]:
    """Each way of choosing among the ORs: its tests, or None as soon as they contradict each other."""
    pending: list[tuple[tuple[Leaf, ...], tuple[Predicate, ...]]] = [((), (predicate,))]
    while pending:
        chosen, rest = pending.pop()
        leaves, choices, unread = list(chosen), [], list(rest)
        while unread:
            if isinstance(part := unread.pop(), And):
                unread += part.parts
            elif isinstance(part, Or):
                choices.append(part)
            else:
                leaves.append(part)
        if not _is_possible(leaves):
            yield None
        elif not choices:
            yield leaves
        else:
            choices.sort(key=lambda choice: len(choice.parts))
            pending += ((tuple(leaves), (part, *choices[1:])) for part in choices[0].parts)
            yield None


def _is_possible(leaves: Sequence[Leaf]) -> bool:
    by_slot: dict[str, list[Leaf]] = {}
    for leaf in leaves:
        by_slot.setdefault(leaf.column.slot, []).append(leaf)
    return all(len(tests) == 1 or _has_a_value(slot, And(tuple(tests))) for slot, tests in by_slot.items())


def _has_a_value(slot: str, tests: And) -> bool:
    if any(isinstance(test, IsNull) and not test.negated for test in tests.parts):
        return matches(tests, {})
    if (values := pinned_values(tests).get(slot)) is not None:
        return any(matches(tests, {slot: value}) for value in values)
    lows = [test.value for test in tests.parts if isinstance(test, Compare) and test.op in (">", ">=")]
    highs = [test.value for test in tests.parts if isinstance(test, Compare) and test.op in ("<", "<=")]
    return not (lows and highs) or max(lows) < min(highs) or matches(tests, {slot: max(lows)})

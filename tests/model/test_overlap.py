"""What is said of predicates and spans holds for every row and position."""

from itertools import pairwise, product
from random import Random

import pytest

from rgma.model import spans
from rgma.model.overlap import either, implies, may_overlap, pinned_values, restricted_to
from rgma.model.predicate import ALWAYS, COMPARISONS, NEVER, And, Compare, IsNull, OneOf, Or, matches
from rgma.model.table import Column
from rgma.model.types import ColumnType

X, Y = (Column(slot, slot, ColumnType.parse("DOUBLE")) for slot in "xy")
CONSTANTS = [0.0, 1.0, 2.0, float("inf")]
# With a value in each gap between the constants, these rows show every way that predicates can differ.
VALUES = [None, -1.0, 0.5, 1.5, 3.0, float("nan"), *CONSTANTS]
ROWS = [{"x": x, "y": y} for x, y in product(VALUES, repeat=2)]


def predicate(random, depth=2):
    if depth and random.random() < 0.6:
        parts = tuple(predicate(random, depth - 1) for _ in range(random.choice([0, 1, 2, 2, 2, 3, 3])))
        return random.choice([And, Or])(parts)
    column, negated = random.choice([X, X, Y]), random.random() < 0.4
    comparison = Compare(
        column, random.choice([op for op in COMPARISONS if "like" not in op]), random.choice(CONSTANTS)
    )
    values = frozenset(random.sample(CONSTANTS, random.randint(1, 3)))
    return random.choice([comparison, comparison, OneOf(column, values, negated), IsNull(column, negated)])


def picked(predicate):
    return {number for number, row in enumerate(ROWS) if matches(predicate, row)}


@pytest.fixture(scope="module")
def pairs():
    random = Random(0)
    pairs = [(predicate(random), predicate(random)) for _ in range(1200)]
    return [(a, b, picked(a), picked(b)) for a, b in pairs]


def test_predicates_that_are_said_not_to_overlap_share_no_row(pairs):
    apart = [not (some & others) for _, _, some, others in pairs]
    proved = [not may_overlap(a, b) for a, b, *_ in pairs]
    assert [pair[:2] for pair, said, true in zip(pairs, proved, apart, strict=True) if said > true] == []
    assert sum(proved) > 0.9 * sum(apart) > 100


def test_an_implied_predicate_has_all_the_rows(pairs):
    included = [some <= others for _, _, some, others in pairs]
    proved = [implies(a, b) for a, b, *_ in pairs]
    assert [pair[:2] for pair, said, true in zip(pairs, proved, included, strict=True) if said > true] == []
    assert sum(proved) > 0.9 * sum(included) > 100


def test_either_has_just_the_rows_of_both(pairs):
    for a, b, some, others in pairs:
        assert picked(either(a, b)) == some | others, (a, b)


def test_a_restricted_predicate_holds_whatever_the_other_columns_are(pairs):
    for a, _, some, _ in pairs:
        restricted = restricted_to(a, ["x"])
        assert all(matches(restricted, {"x": ROWS[number]["x"]}) for number in some), a
    assert picked(restricted_to(And((IsNull(X), IsNull(Y))), ["x"])) == picked(IsNull(X))


def test_matching_rows_have_the_pinned_values(pairs):
    pins = [(a, some, *pin) for a, _, some, _ in pairs for pin in pinned_values(a).items()]
    assert len(pins) > 100
    for a, some, slot, values in pins:
        assert {ROWS[number][slot] for number in some} <= values, a


def test_too_many_cases_prove_nothing():
    """Only the last of the choices satisfies this."""
    choices = [Or((Compare(X, "=", -1.0), Compare(X, "<>", float(n)))) for n in range(600)]
    hard = And((*choices, Compare(X, ">", 1000.0)))
    assert matches(hard, {"x": 2000.0})
    assert may_overlap(hard, ALWAYS) and not implies(hard, NEVER)


def positions(some):
    return {position for span in some for position in range(*span)}


def test_spans_are_sets_of_positions():
    random = Random(0)
    for _ in range(2000):
        (first, end), *given = ((random.randrange(12), random.randrange(12)) for _ in range(5))
        united, held, wanted = spans.united(given), positions(given), set(range(first, end))
        assert positions(united) == held and all(a[1] < b[0] for a, b in pairwise(united))
        assert positions(spans.within(united, first, end)) == held & wanted
        assert spans.contain(united, first, end) == (wanted <= held)
        assert spans.end_of(united) == max((high for low, high in given if low <= high), default=0)

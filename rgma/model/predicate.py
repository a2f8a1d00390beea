"""Simple conditions on a row: columns against constants, joined by AND and OR.

A predicate says only whether a condition is TRUE. NOT is pushed down to the leaves, and a leaf is
never TRUE for NULL, so two truth values give the same rows as SQL's three. NaN equals itself and
is above every other number, as in DuckDB.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from rgma.model.hidden import HIDDEN
from rgma.model.table import Column, Table
from rgma.model.values import as_text

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "like": lambda text, pattern: _is_like(text, pattern),
    "not like": lambda text, pattern: not _is_like(text, pattern),
}
_HIDDEN = {column.slot: column for column in HIDDEN}
_OPPOSITE = {"=": "<>", "<": ">=", ">": "<=", "like": "not like"}
_OPPOSITE |= {opposite: op for op, opposite in _OPPOSITE.items()}


def _is_like(text: str, pattern: str) -> bool:
    return fnmatchcase(text, pattern.translate(_AS_GLOB))


_AS_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


@dataclass(frozen=True, slots=True)
class Compare:
    column: Column
    op: str
    value: Any  # In stored form; neither NULL nor NaN.


@dataclass(frozen=True, slots=True)
class OneOf:
    column: Column
    values: frozenset[Any]
    negated: bool = False


@dataclass(frozen=True, slots=True)
class IsNull:
    column: Column
    negated: bool = False


@dataclass(frozen=True, slots=True)
class And:
    parts: tuple["Predicate", ...]


@dataclass(frozen=True, slots=True)
class Or:
    parts: tuple["Predicate", ...]


Predicate = Compare | OneOf | IsNull | And | Or
ALWAYS = And(())
NEVER = Or(())


def negate(predicate: Predicate) -> Predicate:
    match predicate:
        case Compare(column, op, value):
            return Compare(column, _OPPOSITE[op], value)
        case OneOf(column, values, negated):
            return OneOf(column, values, not negated)
        case IsNull(column, negated):
            return IsNull(column, not negated)
        case And(parts):
            return Or(tuple(map(negate, parts)))
        case Or(parts):
            return And(tuple(map(negate, parts)))


def matches(predicate: Predicate, row: Mapping[str, Any]) -> bool:
    """Test one row of stored values, by slot. A slot that is absent is NULL.

    Each small INSERT comes here, and `match` on classes or `any` would take four times as long.
    """
    if isinstance(predicate, (And, Or)):
        decisive = isinstance(predicate, Or)
        for part in predicate.parts:
            if matches(part, row) is decisive:
                return decisive
        return not decisive
    value = row.get(predicate.column.slot)
    if isinstance(predicate, IsNull):
        return (value is None) != predicate.negated
    if value is None:
        return False
    if isinstance(predicate, OneOf):
        return (value in predicate.values) != predicate.negated
    op = predicate.op
    return bool(COMPARISONS[op](value, predicate.value)) if value == value else op in ("<>", ">", ">=")


def conjuncts(predicate: Predicate) -> Iterator[Predicate]:
    if isinstance(predicate, And):
        for part in predicate.parts:
            yield from conjuncts(part)
    else:
        yield predicate


def columns_of(predicate: Predicate) -> set[Column]:
    if isinstance(predicate, And | Or):
        return set().union(*map(columns_of, predicate.parts))
    return {predicate.column}


def for_table(predicate: Predicate, table: Table) -> Predicate:
    """The predicate on the columns as they are now, after a rename or a change of type."""
    if isinstance(predicate, And | Or):
        return type(predicate)(tuple(for_table(part, table) for part in predicate.parts))
    return replace(predicate, column=table.by_slot[predicate.column.slot])


def to_json(predicate: Predicate, *, by_slot: bool = False) -> list[Any]:
    """With `by_slot`, in a form that outlasts a column's rename."""
    if isinstance(predicate, And | Or):
        parts = (to_json(part, by_slot=by_slot) for part in predicate.parts)
        return ["and" if isinstance(predicate, And) else "or", *parts]
    column = predicate.column
    label = column.slot if by_slot else column.name
    match predicate:
        case Compare(_, op, value):
            return [op, label, as_text(value, column.type)]
        case OneOf(_, values, negated):
            return ["not in" if negated else "in", label, *sorted(as_text(v, column.type) for v in values)]
        case IsNull(_, negated):
            return ["is not null" if negated else "is null", label]


def from_json(tree: list[Any], table: Table, *, by_slot: bool = False) -> Predicate:
    """With `by_slot`, a test of a column that has since been dropped promises nothing."""
    op, *operands = tree
    if op in ("and", "or"):
        return (And if op == "and" else Or)(tuple(from_json(p, table, by_slot=by_slot) for p in operands))
    column = (
        (table.by_slot.get(operands[0]) or _HIDDEN.get(operands[0])) if by_slot else table.column(operands[0])
    )
    if column is None:
        return ALWAYS
    values = [text if op.endswith("like") else column.coerce(text) for text in operands[1:]]
    if op in COMPARISONS:
        return Compare(column, op, values[0])
    return OneOf(column, frozenset(values), op == "not in") if values else IsNull(column, op == "is not null")

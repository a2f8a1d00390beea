"""Simple conditions on a row: columns against constants, joined by AND and OR.

A predicate says only whether a condition is TRUE. NOT is pushed down to the leaves, and a leaf is
never TRUE for NULL, so two truth values give the same rows as SQL's three. NaN equals itself and
is above every other number, as in DuckDB.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rgma.model.table import Column, Table
from rgma.model.values import as_text

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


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
    """Test one row of stored values, by slot. A slot that is absent is NULL."""
    match predicate:
        case Compare(column, op, constant):
            if (value := row.get(column.slot)) is None:
                return False
            return bool(COMPARISONS[op](value, constant)) if value == value else op in ("<>", ">", ">=")
        case OneOf(column, values, negated):
            return (value := row.get(column.slot)) is not None and (value in values) != negated
        case IsNull(column, negated):
            return (row.get(column.slot) is None) != negated
        case And(parts):
            return all(matches(part, row) for part in parts)
        case Or(parts):
            return any(matches(part, row) for part in parts)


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


def to_json(predicate: Predicate) -> list[Any]:
    match predicate:
        case Compare(column, op, value):
            return [op, column.name, as_text(value, column.type)]
        case OneOf(column, values, negated):
            texts = sorted(as_text(value, column.type) for value in values)
            return ["not in" if negated else "in", column.name, *texts]
        case IsNull(column, negated):
            return ["is not null" if negated else "is null", column.name]
        case And(parts) | Or(parts):
            return ["and" if isinstance(predicate, And) else "or", *map(to_json, parts)]


def from_json(tree: list[Any], table: Table) -> Predicate:
    op, *operands = tree
    if op in ("and", "or"):
        return (And if op == "and" else Or)(tuple(from_json(part, table) for part in operands))
    column = table.column(operands[0])
    values = [column.coerce(text) for text in operands[1:]]
    if op in COMPARISONS:
        return Compare(column, op, values[0])
    return OneOf(column, frozenset(values), op == "not in") if values else IsNull(column, op == "is not null")

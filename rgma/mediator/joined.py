"""Recognises a look-up through a view that needs no DuckDB.

The view joins each row of one table to the row of another whose key it holds, and the query picks the first
table's rows by the first column of their key.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from sqlglot import exp

from rgma.bulk.types import arrow_type
from rgma.catalog.schema import Schema
from rgma.language.conditions import Conditions, NotSimpleError, has_only, parse_with_sqlglot
from rgma.mediator.plan import Mode, Plan, Source
from rgma.model.predicate import ALWAYS
from rgma.model.table import DEFAULT_VDB, Column, Name
from rgma.model.types import FLOATS

Picked = tuple[str, int, Column]  # A result's column: its name, its table's number, and what it is there.


@dataclass(frozen=True)
class JoinedLookUp:
    sources: tuple[Source, Source]
    pinned: Column  # It equals the only parameter.
    link: Column  # Of the first table. It holds the second's key.
    picked: tuple[Picked, ...]

    @cached_property
    def slots(self) -> list[tuple[int, str, pa.DataType]]:
        return [(side, column.slot, arrow_type(column.type)) for _, side, column in self.picked]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((name, arrow_type(column.type)) for name, _, column in self.picked)


def joined_look_up(sql: str, plan: Plan, schema: Schema) -> JoinedLookUp | None:
    """`plan` is that of `sql`."""
    if len(plan.reads) != 3 or [source.mode for source in plan.sources] != [Mode.LATEST] * 2:
        return None
    guard = plan.guards[0]
    view = schema.views.get(guard.name.folded)
    if view is None or view.renames or view.rollup or guard.allowed != ALWAYS:
        return None
    try:
        (first, second), link, offered = _join(_select(view.sql, "joins"), plan)
        pinned, picked = _look_up(_select(sql, "where"), offered)
    except NotSimpleError:
        return None
    is_by_key = pinned[1] == 0 and pinned[2].slot == first.table.key[0] and pinned[2].type.kind not in FLOATS
    return JoinedLookUp((first, second), pinned[2], link, picked) if is_by_key else None


def _select(sql: str, clause: str) -> Any:
    select = parse_with_sqlglot(sql)
    _require(type(select) is exp.Select and has_only(select, "expressions", "from_", clause))
    assert select
    _require(select.args.get("from_") and select.args.get(clause))
    return select


def _join(select: Any, plan: Plan) -> tuple[list[Source], Column, list[Picked]]:
    join, *more = select.args["joins"]
    on = join.args.get("on")
    _require(not more and has_only(join, "this", "on") and type(on) is exp.EQ)
    tables = [_table(select.args["from_"].this), _table(join.this)]
    by_name = {source.table.name.folded: source for source in plan.sources}
    names = [Name(table.db or DEFAULT_VDB, table.name).folded for table in tables]
    _require(set(names) == by_name.keys())
    sources = [by_name[name] for name in names]
    sides = [Conditions(s.table.by_name, t.alias_or_name, ()) for s, t in zip(sources, tables, strict=True)]
    _require(tables[0].alias_or_name.lower() != tables[1].alias_or_name.lower())

    def pick(item: Any) -> Picked:
        node = item.unalias()
        _require(type(node) is exp.Column and node.table)
        side = int(node.table.lower() == tables[1].alias_or_name.lower())
        column = sides[side].column(node)
        return item.alias or column.name, side, column

    ends = {side: column for _, side, column in map(pick, (on.this, on.expression))}
    _require(len(ends) == 2 and ends[0].type == ends[1].type and (ends[1].slot,) == sources[1].table.key)
    _require(ends[0].type.kind not in FLOATS)  # NaN equals itself in SQL alone.
    return sources, ends[0], list(map(pick, select.expressions))


def _look_up(select: Any, offered: list[Picked]) -> tuple[Picked, tuple[Picked, ...]]:
    _table(select.args["from_"].this)
    by_name = {picked[0].lower(): picked for picked in offered}
    _require(len(by_name) == len(offered))

    def pick(node: Any) -> Picked:
        _require(type(node) is exp.Column and has_only(node, "this") and node.name.lower() in by_name)
        return by_name[node.name.lower()]

    test = select.args["where"].this
    _require(
        type(test) is exp.EQ and type(test.expression) is exp.Placeholder and test.expression.name == "1"
    )
    picked: list[Picked] = []
    for item in select.expressions:
        picked += offered if type(item) is exp.Star and has_only(item) else [pick(item)]
    return pick(test.this), tuple(picked)


def _table(node: Any) -> Any:
    _require(
        type(node) is exp.Table and has_only(node, "this", "db", "alias") and not node.alias_column_names
    )
    return node


def _require(condition: object) -> None:
    if not condition:
        raise NotSimpleError

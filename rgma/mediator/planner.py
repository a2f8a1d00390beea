"""Checks a query, and replaces each table that it names by a source.

Sources and views become CTEs at the top of the query, so that DuckDB still pushes filters and
columns down into them.
"""

import secrets
from collections.abc import Mapping, Sequence

from rgma.catalog.schema import Schema, View
from rgma.language import tree
from rgma.language.functions import AGGREGATES, check_allowed
from rgma.language.tree import Node
from rgma.mediator import metadata
from rgma.mediator.plan import Mode, Plan, Source
from rgma.model.errors import PermanentError, quoted
from rgma.model.table import DEFAULT_VDB, METADATA, Column, Name, Table

MOST_SOURCES = 256
MOST_VIEW_DEPTH = 32


def plan_query(sql: str, schema: Schema) -> Plan:
    return _Planner(schema).plan(tree.parse_query(sql))


def plan_row_by_row(
    sql: str, schema: Schema, mode: Mode | None, hidden: Sequence[Column] = METADATA
) -> tuple[Plan, Source]:
    """Plan a SELECT that only filters and projects one table, reading that table in `mode` if given.

    Also gives the source as the query names it: HISTORY for `history(t)`, and LATEST for a plain `t`.
    """
    query = tree.parse_query(sql)
    verb = "SUBSCRIBE" if mode is Mode.STREAM else "DELETE"
    if obstacle := _not_row_by_row(query, allow_subqueries=mode is not Mode.STREAM):
        raise PermanentError(
            "unsupported", f"{verb} takes the rows of one table, one at a time, so it cannot have {obstacle}."
        )
    planner = _Planner(schema, hidden, query["from_table"], mode)
    plan = planner.plan(query)
    if planner.target is None:
        raise PermanentError(
            "unsupported", f"{verb} needs a table that stores rows, not a view or a function."
        )
    schema.stored_table(planner.target.table.name)
    return plan, planner.target


def _not_row_by_row(query: Node, *, allow_subqueries: bool) -> str | None:
    if query["type"] != "SELECT_NODE" or query["cte_map"]["map"]:
        return "UNION or WITH"
    table = query["from_table"]
    if table["type"] not in ("BASE_TABLE", "TABLE_FUNCTION") or table["column_name_alias"]:
        return "a join or a subquery"
    if query["modifiers"] or query["sample"] or table["sample"]:
        return "ORDER BY, LIMIT, DISTINCT or a sample"
    is_grouped = query["group_sets"] or query["having"] or query["aggregate_handling"] != "STANDARD_HANDLING"
    for node in tree.walk(query, into_subqueries=False):
        if is_grouped or node.get("class") == "WINDOW" or node.get("function_name", "").lower() in AGGREGATES:
            return "aggregates or windows"
        if node.get("class") == "SUBQUERY" and not allow_subqueries:
            return "a subquery"
    return None


class _Planner:
    def __init__(
        self,
        schema: Schema,
        hidden: Sequence[Column] = METADATA,
        target: Node | None = None,
        mode: Mode | None = None,
    ) -> None:
        self.target: Source | None = None
        self._schema = schema
        self._hidden = hidden
        self._target_node, self._target_mode = target, mode
        self._mark = f"rgma_{secrets.token_hex(12)}"
        self._sources: list[Source] = []
        self._ctes: list[Node] = []
        self._cte_names: dict[Source | str, str] = {}  # By source, or by a view's folded name.
        self._reads: set[str] = set()

    def plan(self, query: Node) -> Plan:
        _keep_column_names(query)
        self._rewrite(query, ())
        query["cte_map"]["map"][:0] = self._ctes
        for node in tree.walk(query):
            if node.get("class") == "PARAMETER":
                name = f"{self._mark}_parameter_{node.pop('identifier')}"
                node.update({"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": [name]})
        sql = tree.query_text(query)
        self._check_as_written(sql)
        return Plan(sql, self._mark, tuple(self._sources), frozenset(self._reads))

    def _check_as_written(self, sql: str) -> None:
        """The text is what runs, so hold it to the same rules as the tree that it was written from."""
        query = tree.parse_query(sql, generated=True)
        check_allowed(query)
        for table in tree.table_references(query):
            if table["type"] == "BASE_TABLE" and not table["table_name"].startswith(self._mark):
                raise PermanentError(
                    "unsupported", f"Cannot tell what {quoted(table['table_name'])} refers to."
                )

    def _rewrite(self, query: Node, within: tuple[str, ...]) -> None:
        """`within` has the views that this query is part of."""
        check_allowed(query)
        hidden = metadata.named_in(query, self._hidden)
        sources: dict[int, Table] = {}
        names: dict[int, str] = {}
        for node in list(tree.table_references(query)):
            if (reference := _reference(node)) is None:
                continue
            name, is_history, interval = reference
            found = self._schema.stored_table(name) if is_history else self._schema.relation(name)
            self._reads.add(found.name.folded)
            names[id(node)] = found.name.folded
            if isinstance(found, View):
                cte = self._view(found, within)
            else:
                mode = (
                    Mode.ON_DEMAND
                    if found.on_demand
                    else Mode.HISTORY
                    if is_history or not found.key
                    else Mode.LATEST
                )
                source = Source(found, mode, hidden, self._interval(interval) if interval else None)
                if node is self._target_node:
                    self.target = source if is_history else Source(found, Mode.LATEST, hidden)
                    # A stream's interval bounds its replay, not the rows that follow.
                    bound = None if self._target_mode is Mode.STREAM else source.interval
                    source = Source(found, self._target_mode or mode, hidden, bound)
                cte = self._source(source)
                sources[id(node)] = found
            kept = {key: node[key] for key in ("sample", "column_name_alias")}
            kept["alias"] = node["alias"] or name.table
            node.clear()
            node.update(tree.table_reference(cte) | kept)
        _drop_vdb_from_columns(query, names)
        if hidden:
            metadata.hide_from_stars(query, hidden, sources)

    def _source(self, source: Source) -> str:
        if source not in self._cte_names:
            query = tree.template("FROM t")
            query["from_table"] = tree.table_reference(f"{self._mark}_source_{len(self._sources)}")
            self._sources.append(source)
            self._add_cte(source, f"{source.mode}({source.table.name})", query, ())
        return self._cte_names[source]

    def _view(self, view: View, within: tuple[str, ...]) -> str:
        name = view.name.folded
        if name in within or len(within) >= MOST_VIEW_DEPTH:
            raise PermanentError(
                "invalid_statement",
                f"View {view.name} reads itself, or lies under more than {MOST_VIEW_DEPTH} views.",
            )
        if name not in self._cte_names:
            query = tree.parse_query(view.sql)
            _keep_column_names(query)
            self._rewrite(query, (*within, name))
            self._add_cte(name, f"view({view.name})", query, view.renames)
        return self._cte_names[name]

    def _add_cte(self, key: Source | str, label: str, query: Node, renames: Sequence[str]) -> None:
        if len(self._ctes) >= MOST_SOURCES:
            raise PermanentError("too_large", f"A query may read {MOST_SOURCES} tables and views.")
        name = self._cte_names[key] = f"{label}#{len(self._ctes) + 1}"
        # A view is left to DuckDB, which computes it once if it is used twice.
        materialized = "CTE_MATERIALIZE_NEVER" if isinstance(key, Source) else "CTE_MATERIALIZE_DEFAULT"
        cte = {"aliases": list(renames), "materialized": materialized, "query_node": query}
        self._ctes.insert(0 if isinstance(key, Source) else len(self._ctes), {"key": name, "value": cte})

    def _interval(self, expression: Node) -> Plan:
        if any(node.get("class") in ("SUBQUERY", "COLUMN_REF") for node in tree.walk(expression)):
            raise PermanentError(
                "invalid_statement", "history() takes a constant interval, such as INTERVAL 1 HOUR."
            )
        return _Planner(self._schema).plan(tree.selecting(expression))


def _reference(node: Node) -> tuple[Name, bool, Node | None] | None:
    """The table's name, whether its history is meant, and over what interval. None for another function."""
    if node["type"] == "BASE_TABLE":
        return _name(node["qualified_name"]["path"]), False, None
    if node["function"]["function_name"].lower() != "history":
        return None
    table, interval, *extra = [
        *(argument["expression"] for argument in node["function"]["arguments"]),
        None,
        None,
    ]
    if (
        table is None
        or table["class"] != "COLUMN_REF"
        or len(extra) > 2
        or node["with_ordinality"] == "WITH_ORDINALITY"
    ):
        raise PermanentError("invalid_statement", "Write history(table), or history(table, INTERVAL 1 HOUR).")
    return _name(table["column_names"]), True, interval


def _name(path: list[str]) -> Name:
    return Name(".".join(path[:-1]) or DEFAULT_VDB, path[-1])


def _drop_vdb_from_columns(query: Node, tables: Mapping[int, str]) -> None:
    """`vdb.t.c` becomes `t.c`, since DuckDB knows the source by the table's name alone.

    `tables` has the folded name that each table reference stood for, by its id().
    """
    pending: list[tuple[Node, dict[str, set[str | None]]]] = [(query, {})]
    while pending:
        node, scope = pending.pop()
        if node.get("type") == "SELECT_NODE":
            own: dict[str, set[str | None]] = {}
            for item in filter(tree.is_table, tree.walk(node["from_table"], into_subqueries=False)):
                alias = item["alias"] or item.get("table_name", "")
                own.setdefault(alias.lower(), set()).add(tables.get(id(item)))
            scope = scope | own
        pending += ((child, scope) for child in tree.children(node))
        path = node.get("column_names", ())
        if len(path) > 2 and (name := _name(path[:2]).folded) in tables.values():
            if scope.get(path[1].lower(), {name}) != {name}:
                raise PermanentError(
                    "unsupported",
                    f"Another table is also called {path[1]} where the query names {'.'.join(path)}. "
                    "Give each an alias.",
                )
            del path[0]


def _keep_column_names(query: Node) -> None:
    """DuckDB names a column after its expression, so fix the names of those that planning changes."""
    # Outer items come first, so that their names show no alias that is added here.
    for item in [item for node in tree.walk(query) for item in node.get("select_list", ())]:
        if not item["alias"]:
            classes = {node.get("class") for node in tree.walk(item, into_subqueries=False)}
            if classes & {"SUBQUERY", "PARAMETER"} and "STAR" not in classes:
                item["alias"] = tree.expression_text(item)

"""Copies a WHERE clause's tests of one column across joins, and down into subqueries, unions, CTEs and views.

`FROM profile WHERE gid = 'a'` then asks only the nodes that have that job, and for only its rows. Each
test also stays where it was. When unsure: copy nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

import msgspec

from rgma.catalog.schema import View
from rgma.language import tree
from rgma.language.functions import ROW_MAKERS
from rgma.language.tree import Node
from rgma.mediator.references import conjuncts, is_preserved, require
from rgma.model.table import Table

_OF_A_TEST = {"COLUMN_REF", "COMPARISON", "BETWEEN", "CONJUNCTION", "OPERATOR", "CAST", "TYPE"}
_OF_A_TEST |= {"CONSTANT", "PARAMETER", ""}
_OPERATORS = {"COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_NOT"}
_STAR_OPTIONS = (
    "relation_name",
    "exclude_list",
    "replace_list",
    "columns",
    "qualified_exclude_list",
    "rename_list",
)
_MOST_TESTS = 16  # Of one WHERE clause.
_DEEPEST = 32


class Test(NamedTuple):
    column: str  # In lower case.
    condition: bytes  # Its tree, less the column's name and its place in the text.

    def of(self, path: list[str]) -> Node:
        condition: Node = msgspec.json.decode(self.condition)
        for node in tree.walk(condition):
            if node.get("class") == "COLUMN_REF":
                node["column_names"] = path
        return condition


class _Column(NamedTuple):
    item: int  # Among those of the FROM clause.
    name: str


class _Output(NamedTuple):
    type: str | None  # If values that are equal in it pass the same tests.
    path: list[str] | None = None  # Within a subquery: the column of its FROM clause that this is.


class _United(NamedTuple):
    type: str | None
    names: list[str]  # In each branch of the union.


Tests = frozenset[Test]
_Outputs = dict[str, _Output]


def sink_tests(query: Node, tests: Tests, find: Callable[[Node], Table | View | None]) -> dict[int, Tests]:
    """`tests` are of the query's own columns. Gives those of each table or view, by its reference's id()."""
    sinker = _Sinker(query, find)
    sinker.add(query, tests)
    pending, ctes = [query], set[int]()
    while pending:
        node = pending.pop()
        if id(node) in ctes and (references := sinker.references.get(node["key"].lower())):
            each = (sinker.tests.get(id(reference), frozenset()) for reference in references)
            sinker.add(node["value"]["query_node"], frozenset.intersection(*each))
        elif node.get("type") == "SELECT_NODE":
            sinker.sink(node)
        if tree.is_query(node):  # A CTE comes after all that may refer to it.
            pending += node["cte_map"]["map"]
            ctes.update(map(id, node["cte_map"]["map"]))
        pending += (child for child in tree.children(node) if child is not node.get("cte_map"))
    return sinker.tests


class _Sinker:
    def __init__(self, query: Node, find: Callable[[Node], Table | View | None]) -> None:
        self.tests: dict[int, Tests] = {}
        self.references: dict[str, list[Node]] = {}  # To each CTE whose name means nothing else.
        self._found = {id(node): find(node) for node in tree.table_references(query)}
        self._known: dict[int, _Outputs | None] = {}
        nodes = list(tree.walk(query))
        ctes = [cte for node in nodes if tree.is_query(node) for cte in node["cte_map"]["map"]]
        counts = Counter(cte["key"].lower() for cte in ctes)
        self._ctes = {cte["key"].lower(): cte["value"] for cte in ctes if not cte["value"]["aliases"]}
        for node in nodes:
            if node.get("type") == "BASE_TABLE" and id(node) not in self._found:
                name = node["table_name"].lower()
                if counts[name] == 1 and name in self._ctes:
                    self.references.setdefault(name, []).append(node)

    def sink(self, select: Node) -> None:
        items = list(_items(select["from_table"]))
        tests = [found for part in conjuncts(select["where_clause"]) if (found := _as_test(part))]
        if not tests or select["sample"]:
            return
        equal = self._equal_columns(select, items)
        joined_on = {name.lower() for join in _joins(select["from_table"]) for name in join["using_columns"]}
        for path, condition in tests[:_MOST_TESTS]:
            if tested := self._resolve(path, select, items):
                for column in equal.get(tested, [tested]):
                    item, test = items[column.item], Test(column.name, condition)
                    if is_preserved(select["from_table"], item):
                        self.tests[id(item)] = self.tests.get(id(item), frozenset()) | {test}
                        is_new = column != tested or (len(path) == 1 and column.name in joined_on)
                        if is_new and (alias := self._alias(item)):
                            require(select, test.of([alias, column.name]))
        for item in items:
            if item["type"] == "SUBQUERY":
                self.add(item["subquery"]["node"], self.tests.get(id(item), frozenset()))

    def add(self, query: Node, tests: Tests) -> None:
        """Apply tests of a query's result before it groups or numbers its rows, where that is the same."""
        if query["type"] == "SET_OPERATION_NODE":
            return self._add_to_branches(query, tests)
        if not tests or not (outputs := self._results(query, 0)) or not _keeps_rows_apart(query):
            return
        items = list(_items(query["from_table"]))
        clauses = [query[clause] for clause in ("select_list", "qualify", "modifiers", "having")]
        windows = [n for n in tree.walk({"": clauses}, into_subqueries=False) if n.get("class") == "WINDOW"]
        partitions = [
            [self._resolve(part.get("column_names", []), query, items) for part in window["partitions"]]
            for window in windows
        ]
        for test in sorted(tests):
            if (output := outputs.get(test.column)) and output.path:
                column = self._resolve(output.path, query, items)
                if column and all(column in columns for columns in partitions):
                    require(query, test.of(output.path))

    def _add_to_branches(self, union: Node, tests: Tests) -> None:
        columns = self._union_columns(union, 0) if tests else None
        for test in sorted(tests):
            if (named := (columns or {}).get(test.column)) and named.type:
                for branch, name in zip(union["children"], named.names, strict=True):
                    self.add(branch, frozenset({test._replace(column=name)}))

    def _union_columns(self, union: Node, depth: int) -> dict[str, _United] | None:
        if union["setop_type"] != "UNION" or not union["setop_all"] or union["modifiers"]:
            return None
        branches = []
        for branch in union["children"]:
            outputs = self._results(branch, depth + 1) if branch["type"] == "SELECT_NODE" else None
            if outputs is None or any(item["class"] == "STAR" for item in branch["select_list"]):
                return None
            names = list(map(_name_of, branch["select_list"]))
            branches.append([(n, outputs[n].type if names.count(n) == 1 else None) for n in names])
        columns: dict[str, _United] = {}
        for column in zip(*branches, strict=False):  # DuckDB will refuse branches of different widths.
            types = {type for _, type in column}  # A cast to a common type could change a test's result.
            united = _United(types.pop() if len(types) == 1 else None, [name for name, _ in column])
            columns.setdefault(united.names[0], united)
        return columns

    def _equal_columns(self, select: Node, items: list[Node]) -> dict[_Column, list[_Column]]:
        conditions, pairs = list(conjuncts(select["where_clause"])), []
        for join in _joins(select["from_table"]):
            sides = [list(_items(join[side])) for side in ("left", "right")]
            if join["join_type"] == "INNER" and all(
                is_preserved(select["from_table"], i) for i in _items(join)
            ):
                conditions += conjuncts(join["condition"])
                for name in join["using_columns"]:
                    pairs.append([self._first_with(name.lower(), side, items) for side in sides])
        for equality in (part for part in conditions if part["type"] == "COMPARE_EQUAL"):
            paths = (equality[side].get("column_names", []) for side in ("left", "right"))
            pairs.append([self._resolve(path, select, items) for path in paths])
        equal: dict[_Column, list[_Column]] = {}
        for a, b in pairs:
            if a and b and (type := self._type(a, items)) and type == self._type(b, items):
                joined = list(dict.fromkeys([*equal.get(a, [a]), *equal.get(b, [b])]))
                equal |= dict.fromkeys(joined, joined)
        return equal

    def _resolve(self, path: list[str], select: Node, items: list[Node]) -> _Column | None:
        *qualifier, name = [part.lower() for part in path] or [""]
        if qualifier:
            named = [item for item in items if [self._alias(item).lower()] == qualifier]
            return self._first_with(name, named, items) if len(named) == 1 else None
        joins = list(_joins(select["from_table"]))
        if any(join["join_type"] not in ("INNER", "LEFT") or join["ref_type"] == "NATURAL" for join in joins):
            return None  # A column that they join on may come from either side.
        return self._first_with(name, items, items)

    def _first_with(self, name: str, some: list[Node], items: list[Node]) -> _Column | None:
        for item in some:
            if (outputs := self._outputs(item, 0)) is None:
                return None
            if name in outputs:
                return _Column(next(n for n, other in enumerate(items) if other is item), name)
        return None

    def _type(self, column: _Column, items: list[Node]) -> str | None:
        return (self._outputs(items[column.item], 0) or {})[column.name].type

    def _alias(self, item: Node) -> str:
        found = self._found.get(id(item))
        return str(item["alias"] or (found.name.table if found else item.get("table_name", "")))

    def _outputs(self, item: Node, depth: int) -> _Outputs | None:
        """The columns of an item of a FROM clause, if they are all known."""
        if id(item) not in self._known:
            self._known[id(item)] = None  # For a CTE that reads itself.
            if not (item.get("column_name_alias") or item["sample"] or depth > _DEEPEST):
                self._known[id(item)] = self._work_out(item, depth)
        return self._known[id(item)]

    def _work_out(self, item: Node, depth: int) -> _Outputs | None:
        found = self._found.get(id(item))
        if isinstance(found, Table):
            return {name: _Output(str(column.type)) for name, column in found.by_name.items()}
        if isinstance(found, View):  # A user's may hide a collation in a type.
            return {
                name.lower(): _Output(type if found.is_services else None) for name, type in found.columns
            }
        if item["type"] == "SUBQUERY":
            return self._results(item["subquery"]["node"], depth + 1)
        if item["type"] == "BASE_TABLE" and (name := item["table_name"].lower()) in self.references:
            return self._results(self._ctes[name]["query_node"], depth + 1)
        return None

    def _results(self, query: Node, depth: int) -> _Outputs | None:
        if query["type"] == "SET_OPERATION_NODE" and (united := self._union_columns(query, depth)):
            return {name: _Output(column.type) for name, column in united.items()}
        if query["type"] != "SELECT_NODE":
            return None
        items, outputs = list(_items(query["from_table"])), _Outputs()
        sources = [self._outputs(item, depth) for item in items]
        for expression in query["select_list"]:
            if expression["class"] == "STAR":
                if (
                    any(expression[option] for option in _STAR_OPTIONS)
                    or len(items) > 1
                    or sources[0] is None
                ):
                    return None
                outputs = {
                    name: _Output(source.type, [name]) for name, source in sources[0].items()
                } | outputs
            elif _may_make_columns(expression):
                return None
            else:
                path = expression.get("column_names", [])
                column = self._resolve(path, query, items)
                output = _Output(self._type(column, items), path) if column else _Output(None)
                outputs.setdefault(_name_of(expression), output)
        return outputs


def _name_of(item: Node) -> str:
    return str(item["alias"] or "".join(item.get("column_names", [])[-1:])).lower()


def _as_test(condition: Node) -> tuple[list[str], bytes] | None:
    """The one column that it compares with constants, and the condition as a `Test` has it."""
    if not all(map(_is_of_a_test, tree.walk(condition))):
        return None
    nodes = list(tree.walk(condition := deepcopy(condition)))
    paths = [node["column_names"] for node in nodes if "column_names" in node]
    if not paths or any(path != paths[0] for path in paths):
        return None
    for node in nodes:
        node |= {key: 0 for key in ("query_location", "query_location_length") if key in node}
        node |= {"column_names": []} if "column_names" in node else {}
    return paths[0], msgspec.json.encode(condition)


def _is_of_a_test(node: Node) -> bool:
    """A cast could tell apart two values that are equal, such as 0.0 and -0.0."""
    if node.get("class") == "CAST":
        return node["child"]["class"] in ("CONSTANT", "PARAMETER")
    return (
        node["type"] in _OPERATORS if node.get("class") == "OPERATOR" else node.get("class", "") in _OF_A_TEST
    )


def _keeps_rows_apart(select: Node) -> bool:
    """Whether what it makes of some groups or partitions does not depend on there being others."""
    return (
        not select["sample"]
        and len(select["group_sets"]) <= 1
        and all(
            modifier["type"] == "ORDER_MODIFIER" or modifier.get("distinct_on_targets") == []
            for modifier in select["modifiers"]
        )
    )


def _may_make_columns(expression: Node) -> bool:
    nodes = tree.walk(expression, into_subqueries=False)
    return any(n.get("class") == "STAR" or n.get("function_name", "").lower() in ROW_MAKERS for n in nodes)


def _is_open_join(table: Node) -> bool:
    return bool(table["type"] == "JOIN" and not table["alias"])


def _items(table: Node) -> Iterator[Node]:
    pending = [table]
    while pending:
        if _is_open_join(table := pending.pop()):
            pending += [table["right"], table["left"]]
        else:
            yield table


def _joins(table: Node) -> Iterator[Node]:
    pending = [table]
    while pending:
        if _is_open_join(table := pending.pop()):
            yield table
            pending += [table["right"], table["left"]]

"""Gives a query one time, so that all the nodes that work on it agree on `now()`."""

from collections.abc import Collection

from rgma.language import tree
from rgma.language.tree import Node

_TIMES = frozenset({"now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"})
_DATES = frozenset({"today", "current_date"})
_KEYWORDS = ("current_timestamp", "current_date")


def clock_read_by(node: Node) -> str | None:
    """The name by which this expression is the time or the date, unless it is a column's."""
    if node.get("class") == "FUNCTION" and not node["arguments"] and len(node["qualified_name"]["path"]) == 1:
        return name if (name := node["function_name"].lower()) in _TIMES | _DATES else None
    path = node.get("column_names", ())
    return path[0].lower() if len(path) == 1 and path[0].lower() in _KEYWORDS else None


def fix_clock(query: Node, mark: str, columns: Collection[str]) -> None:
    """Put `mark` in place of the time. `columns` has the lower-case names of the tables' columns."""
    if not (readers := [(node, name) for node in tree.walk(query) if (name := clock_read_by(node))]):
        return
    taken = set(columns)
    for node in tree.walk(query):
        if not clock_read_by(node):
            names = node.get("alias", ""), *node.get("column_name_alias", ()), *node.get("aliases", ())
            taken.update(name.lower() for name in names)
    for node, name in readers:
        if node["class"] == "FUNCTION" or name not in taken:
            time = tree.column_reference(mark)
            date = {**tree.template("SELECT CAST(c AS DATE)")["select_list"][0], "child": time}
            tree.overwrite(node, date if name in _DATES else time)

"""The queries that DELETE and SUBSCRIBE can take: those that treat each row of one table by itself."""

from rgma.language import tree
from rgma.language.functions import AGGREGATES
from rgma.language.tree import Node
from rgma.model.errors import PermanentError


def first_table(query: Node) -> Node:
    table: Node = query["from_table"]
    while table["type"] == "JOIN":
        table = table["left"]
    return table


def check_row_by_row(query: Node, verb: str, *, may_join: bool) -> None:
    if obstacle := _obstacle(query, may_join):
        raise PermanentError(
            "unsupported", f"{verb} takes the rows of one table, one at a time, so it cannot have {obstacle}."
        )


def _obstacle(query: Node, may_join: bool) -> str | None:
    if query["type"] != "SELECT_NODE" or query["cte_map"]["map"]:
        return "UNION or WITH"
    table = query["from_table"]
    while may_join and table["type"] == "JOIN":
        if table["join_type"] not in ("INNER", "LEFT", "SEMI", "ANTI") or table["ref_type"] == "POSITIONAL":
            return "a RIGHT, FULL or POSITIONAL join"
        table = table["left"]
    if table["type"] not in ("BASE_TABLE", "TABLE_FUNCTION") or table["column_name_alias"]:
        return (
            "a subquery in that table's place" if may_join else "a join or a subquery in that table's place"
        )
    if query["modifiers"] or query["sample"] or table["sample"]:
        return "ORDER BY, LIMIT, DISTINCT or a sample"
    is_grouped = query["group_sets"] or query["having"] or query["aggregate_handling"] != "STANDARD_HANDLING"
    for node in tree.walk(query, into_subqueries=False):
        if is_grouped or node.get("class") == "WINDOW" or node.get("function_name", "").lower() in AGGREGATES:
            return "aggregates or windows"
    return None

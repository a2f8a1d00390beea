"""An old client's SELECT, and what it is in the engine's SQL."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from rgma.catalog.schema import Schema, View
from rgma.language import tree
from rgma.language.literals import identifier, qualified
from rgma.language.parser import parse
from rgma.language.statements import Select
from rgma.language.tokens import Tokens
from rgma.language.tree import Node
from rgma.mediator.row_by_row import check_row_by_row
from rgma.model.errors import PermanentError, quoted
from rgma.model.table import DEFAULT_VDB, METADATA, Name, Table
from rgma.rgma6.dialect import RESERVED, prefixed_name, refused

_TESTS = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_LESSTHAN", "COMPARE_GREATERTHAN"}
_TESTS |= {"COMPARE_LESSTHANOREQUALTO", "COMPARE_GREATERTHANOREQUALTO"}
_STAR_CLAUSES = ("exclude_list", "replace_list", "rename_list", "qualified_exclude_list", "columns", "expr")


class QueryType(StrEnum):
    CONTINUOUS = "continuous"
    LATEST = "latest"
    HISTORY = "history"
    STATIC = "static"


@dataclass(frozen=True)
class Translation:
    text: str  # As the client sent it.
    type: QueryType
    sql: str
    named: list[Table | View]
    tables: list[Table]  # The stored ones that it reads, also through views.
    columns: list[str] | None  # If it selects plain columns.


def translate(text: str, type: QueryType, interval: int | None, schema: Schema) -> Translation:
    """Blocks. Only a continuous query has its interval in the SQL."""
    select = parse(text)
    if not isinstance(select, Select) or select.parameters:
        raise refused(f"{quoted(text)} is not a SELECT without parameters.")
    try:
        query = tree.parse_query(select.sql)
    except PermanentError:
        query = tree.parse_query(_with_names_quoted(select.sql, schema))
    if type in (QueryType.CONTINUOUS, QueryType.STATIC):
        _check_simple(query, type)
    items = query.get("select_list", [])
    is_plain = all(item["class"] == "COLUMN_REF" for item in items)
    columns = [item["column_names"][-1] for item in items] if is_plain else None
    paths = ((node, _path(node)) for node in tree.table_references(query))
    references = [(node, schema.relation(_name(path))) for node, path in paths if path]
    _put_metadata_after_stars(query, {id(node): found for node, found in references})
    if type is QueryType.HISTORY or (type is QueryType.CONTINUOUS and interval is not None):
        for node, found in references:
            if node["type"] == "BASE_TABLE" and _has_history(found):
                _read_history(node, found.name, interval if type is QueryType.CONTINUOUS else None)
    named = [found for _, found in references]
    return Translation(text, type, tree.query_text(query), named, _tables_under(named, schema), columns)


def _with_names_quoted(sql: str, schema: Schema) -> str:
    """R-GMA 6 has no quotes, and lets a table or column be called by what DuckDB reserves, such as `end`."""
    spans = [(token.start, token.end + 1) for token in Tokens(sql).all]
    words, names = {sql[start:end].lower() for start, end in spans}, set[str]()
    for found in schema.relations():
        if found.name.table.lower() in words:
            columns = (
                found.by_name if isinstance(found, Table) else (name.lower() for name, _ in found.columns)
            )
            names.update([found.name.table.lower(), *columns])
    pieces, done = [], 0
    for start, end in spans:
        if (word := sql[start:end]).lower() in names and not RESERVED.fullmatch(word):
            pieces += [sql[done:start], identifier(word)]
            done = end
    return "".join([*pieces, sql[done:]])


def _path(table: Node) -> list[str]:
    """The name of a table, also in `history()`. Any other function has none."""
    if table["type"] == "BASE_TABLE":
        return list(table["qualified_name"]["path"])
    call = table["function"]
    is_history = call["function_name"].lower() == "history" and call["arguments"]
    return list(call["arguments"][0]["expression"].get("column_names", ())) if is_history else []


def _name(path: list[str]) -> Name:
    return Name(".".join(path[:-1]) or DEFAULT_VDB, path[-1])


def _has_history(found: Table | View) -> bool:
    return found.has_history if isinstance(found, View) else not found.on_demand


def _tables_under(named: list[Table | View], schema: Schema) -> list[Table]:
    names = {found.name.folded for found in named}
    names.update(*(found.reads for found in named if isinstance(found, View) and not found.rollup))
    tables = (schema.tables.get(name) for name in sorted(names))
    return [table for table in tables if table and not (table.on_demand or table.internal)]


def _read_history(node: Node, name: Name, seconds: int | None) -> None:
    interval = "" if seconds is None else f", to_seconds({seconds})"
    history = tree.parse_query(f"FROM history({qualified(name)}{interval})")["from_table"]
    kept = {key: node[key] for key in ("sample", "column_name_alias")} | {
        "alias": node["alias"] or name.table
    }
    node.clear()
    node.update(history | kept)


def _put_metadata_after_stars(query: Node, named: dict[int, Table | View]) -> None:
    """Only in the outermost select list, and over tables that are joined with no column in common."""
    if query["type"] != "SELECT_NODE":
        for side in query.get("children", ()):
            _put_metadata_after_stars(side, named)
        return
    sources = list(_sources(query["from_table"]))
    items = []
    for item in query["select_list"]:
        is_star = item["class"] == "STAR" and not any(item[clause] for clause in _STAR_CLAUSES)
        if not (is_star and all(id(source) in named for source in sources)):
            items.append(item)
            continue
        expanded = []
        for source in sources:
            found = named[id(source)]
            alias = source["alias"] or found.name.table
            if item["relation_name"].lower() in ("", alias.lower()):
                metadata = METADATA if isinstance(found, Table) and not found.on_demand else ()
                expanded += [f"{identifier(alias)}.{name}" for name in ("*", *(c.name for c in metadata))]
        items += tree.parse_query(f"SELECT {', '.join(expanded)}")["select_list"] if expanded else [item]
    query["select_list"] = items


def _sources(table: Node) -> Iterator[Node]:
    is_side_by_side = table["type"] == "JOIN" and table["join_type"] not in ("SEMI", "ANTI")
    if is_side_by_side and table["ref_type"] != "NATURAL" and not table["using_columns"]:
        yield from _sources(table["left"])
        yield from _sources(table["right"])
    else:
        yield table


def _check_simple(query: Node, type: QueryType) -> None:
    check_row_by_row(query, f"A {type} query", may_join=False)
    table, where = query["from_table"], query["where_clause"]
    has_subquery = any(node.get("class") == "SUBQUERY" for node in tree.walk(query))
    if table["type"] != "BASE_TABLE" or has_subquery or (where and not _is_simple(where)):
        raise refused(
            f"A {type} query reads one table. Its WHERE may compare columns and unsigned literals by "
            "=, <>, <, <=, >, >= or LIKE, and join those by AND."
        )
    prefixed_name(".".join(table["qualified_name"]["path"]))
    if type is QueryType.STATIC and any(
        i["class"] not in ("COLUMN_REF", "STAR") for i in query["select_list"]
    ):
        raise refused("A static query selects columns, not expressions.")


def _is_simple(test: Node) -> bool:
    if test["type"] == "CONJUNCTION_AND":
        return all(map(_is_simple, test["children"]))
    if test.get("function_name") == "~~":
        return all(_is_operand(argument["expression"]) for argument in test["arguments"])
    return test["type"] in _TESTS and _is_operand(test["left"]) and _is_operand(test["right"])


def _is_operand(node: Node) -> bool:
    if node["class"] != "CONSTANT":
        return bool(node["class"] == "COLUMN_REF")
    literal = node["literal"]
    return literal["kind"] == "STRING" or not literal.get("text", "").startswith("-")


def with_more_columns(text: str, names: list[str]) -> str:
    """A simple query that also selects these."""
    select = parse(text)
    assert isinstance(select, Select)
    query = tree.parse_query(select.sql)
    query["select_list"] += map(tree.column_reference, names)
    return tree.query_text(query).replace(f"{identifier(DEFAULT_VDB)}.", f"{DEFAULT_VDB}.", 1)

"""A SELECT as the protocol wants it: tables with their VDB, and columns in place of `*` and `**`."""

from collections.abc import Callable

from rgma.cli.shell.lexing import Token, significant

_AFTER_TABLES = {"where", "group", "having", "order", "limit", "union", "select"}
_NOT_AN_ALIAS = {"", ",", ")", "join", "inner", "left", "right", "full", "cross", "on", *_AFTER_TABLES}


def completed(select: str, vdb: str, columns: Callable[..., list[str]]) -> str:
    """`columns` is as in `Servlets`."""
    tokens = list(significant(select))
    words = [*(token.text.lower() for token in tokens), "", "", "", ""]
    tables: list[tuple[str, str]] = []  # Each one's full name, and the name that qualifies its columns.
    for index in reversed(_table_places(tokens, words)):
        token, size = tokens[index], 3 if words[index + 1] == "." else 1
        name = "".join(part.text for part in tokens[index : index + size])
        if size == 1:
            name = f"{vdb}.{name}"
            select = select[: token.start] + name + select[token.end :]
        alias = words[index + size + (words[index + size] == "as")]
        tables.insert(0, (name, name if alias in _NOT_AN_ALIAS else alias))
    first = 2 if words[1] in ("all", "distinct") else 1
    stars = words[first : words.index("from")] if "from" in words else []
    if stars not in (["*"], ["*", "*"]) or not tables:
        return select
    listed = [
        f"{qualifier}.{column}" if len(tables) > 1 else column
        for table, qualifier in tables
        for column in columns(table, with_metadata=len(stars) == 2)
    ]
    return f"{select[: tokens[first].start]} {', '.join(listed)} {select[tokens[first + len(stars)].start :]}"


def _table_places(tokens: list[Token], words: list[str]) -> list[int]:
    """R-GMA 6 has no subqueries, so only the outermost FROM clause counts."""
    places, depth, is_in_from = [], 0, False
    for index, word in enumerate(words[: len(tokens) - 1]):
        depth += (word == "(") - (word == ")")
        if not depth:
            is_in_from = word == "from" or (is_in_from and word not in _AFTER_TABLES)
            if is_in_from and word in ("from", "join", ",") and tokens[index + 1].kind == "word":
                places.append(index + 1)
    return places

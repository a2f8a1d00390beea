"""SQL text to a statement."""

from functools import lru_cache

from sqlglot.tokenizer_core import TokenType

from rgma.language import statements as s
from rgma.language.definitions import parse_alter, parse_create, parse_drop
from rgma.language.grants import parse_grant
from rgma.language.inserts import parse_insert, scan_insert
from rgma.language.tokens import Tokens
from rgma.model.errors import PermanentError
from rgma.model.table import DEFAULT_VDB

_LONGEST_CACHED = 8192
_QUERY_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "(", "PIVOT", "UNPIVOT", "TABLE")


def parse(sql: str) -> s.Statement:
    return scan_insert(sql) or (_parse_cached if len(sql) <= _LONGEST_CACHED else parse_tokens)(sql)


def parse_tokens(sql: str) -> s.Statement:
    tokens = Tokens(sql)
    statement = _statement(tokens)
    tokens.expect_end()
    if tokens.parameters and isinstance(statement, s.Definition):
        raise PermanentError("unsupported", "A definition takes no parameters.")
    return statement


_parse_cached = lru_cache(1024)(parse_tokens)


def _statement(tokens: Tokens) -> s.Statement:
    if tokens.sees(*_QUERY_STARTS):
        return _query(tokens)
    if tokens.sees("SUMMARIZE"):
        return s.Select(f"FROM ({tokens.rest()})", tokens.parameter_count)
    if tokens.accept("SUBSCRIBE"):
        return s.Subscribe(_query(tokens))
    if tokens.accept("INSERT"):
        return parse_insert(tokens)
    if tokens.accept("DELETE"):
        return _delete(tokens)
    if tokens.accept("CREATE"):
        return parse_create(tokens)
    if tokens.accept("ALTER"):
        return parse_alter(tokens)
    if tokens.accept("DROP"):
        return parse_drop(tokens)
    if tokens.sees("GRANT", "REVOKE"):
        return parse_grant(tokens, revoke=tokens.take().text.upper() == "REVOKE")
    if tokens.accept("EXPLAIN"):
        return _explain(tokens)
    if tokens.accept("DESCRIBE") or tokens.accept("DESC"):
        return _describe(tokens)
    if tokens.accept("SHOW ALL TABLES"):
        return s.ShowTables(None)
    if tokens.accept("SHOW TABLES"):
        return s.ShowTables(tokens.identifier() if tokens.accept("FROM") else DEFAULT_VDB)
    if tokens.accept("CHECKPOINT"):
        return s.Checkpoint(None if tokens.at_end else tokens.name())
    if tokens.sees("UPDATE", "MERGE"):
        raise PermanentError(
            "unsupported", "Rows are never updated. INSERT the key again: its newest row becomes the latest."
        )
    tokens.fail(
        "SELECT, SUBSCRIBE, INSERT, DELETE, CREATE, ALTER, DROP, GRANT, REVOKE, DESCRIBE, SHOW TABLES, "
        "EXPLAIN or CHECKPOINT"
    )


def _query(tokens: Tokens) -> s.Select:
    if not tokens.sees(*_QUERY_STARTS):
        tokens.fail("SELECT")
    return s.Select(tokens.rest(), tokens.parameter_count)


def _explain(tokens: Tokens) -> s.Explain:
    if tokens.kind() is TokenType.STRING:  # sqlglot leaves what follows EXPLAIN in one piece.
        rest = Tokens(tokens.take().text)
        analyze = rest.accept("ANALYZE")
        return s.Explain(_query(rest), analyze)
    tokens.fail("SELECT")


def _describe(tokens: Tokens) -> s.Describe | s.Select:
    if tokens.sees(*_QUERY_STARTS):
        return s.Select(f"FROM (DESCRIBE {tokens.rest()})", tokens.parameter_count)
    return s.Describe(tokens.name())


def _delete(tokens: Tokens) -> s.Delete:
    tokens.expect("FROM")
    start = tokens.index
    from_history = tokens.accept("HISTORY (")
    name = tokens.name()
    tokens.index = start
    return s.Delete(name, from_history, s.Select(tokens.rest(), tokens.parameter_count))

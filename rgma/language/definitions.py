"""The grammar of CREATE, ALTER and DROP.

It reads tokens, because sqlglot's trees lose the lengths of text types and accept many clauses that
would then have to be refused one by one.
"""

from collections.abc import Iterator

from sqlglot.tokenizer_core import TokenType

from rgma.language import statements as s
from rgma.language.tokens import Tokens
from rgma.model.errors import PermanentError
from rgma.model.table import DEFAULT_VDB, Name
from rgma.model.types import ColumnType

_KINDS = ("TABLE", "VIEW", "MATERIALIZED VIEW", "ARCHIVE", "INDEX", "SCHEMA")
_KINDS_IN_WORDS = f"{', '.join(_KINDS[:-1])} or {_KINDS[-1]}"
_UNSUPPORTED_CONSTRAINTS = ("DEFAULT", "UNIQUE", "CHECK", "REFERENCES", "FOREIGN KEY", "GENERATED", "COLLATE")
_AFTER_TYPE = (",", ")", "NOT", "NULL", "PRIMARY KEY", "CONSTRAINT", "USING", *_UNSUPPORTED_CONSTRAINTS)


def parse_create(tokens: Tokens) -> s.Definition:
    comment = _comment(tokens, 0, 1)
    or_replace = tokens.accept("OR REPLACE")
    if tokens.accept("VIEW"):
        if_not_exists, name = tokens.accept("IF NOT EXISTS"), tokens.name()
        columns = tokens.list_of(tokens.identifier) if tokens.sees("(") else ()
        tokens.expect("AS")
        return s.CreateView(name, columns, tokens.rest(), or_replace, if_not_exists)
    if or_replace:
        raise PermanentError(
            "unsupported", "Only a plain view can be replaced. To lose stored rows, DROP them."
        )
    if tokens.accept("TABLE"):
        return _create_table(tokens, comment)
    if tokens.accept("SCHEMA"):
        if_not_exists = tokens.accept("IF NOT EXISTS")
        return s.CreateSchema(tokens.identifier(), if_not_exists)
    if tokens.accept("INDEX"):
        if_not_exists, index = tokens.accept("IF NOT EXISTS"), tokens.identifier()
        tokens.expect("ON")
        return s.CreateIndex(
            index, tokens.name(), tokens.list_of(lambda: _index_column(tokens)), if_not_exists
        )
    if tokens.accept("MATERIALIZED VIEW"):
        if_not_exists, name = tokens.accept("IF NOT EXISTS"), tokens.name()
        options = _options(tokens) if tokens.accept("WITH") else {}
        tokens.expect("AS")
        return s.CreateRollup(name, options, tokens.rest(), if_not_exists)
    if tokens.accept("ARCHIVE"):
        return _create_archive(tokens)
    tokens.fail(_KINDS_IN_WORDS)


def _create_archive(tokens: Tokens) -> s.CreateArchive:
    if_not_exists, name = tokens.accept("IF NOT EXISTS"), tokens.name()
    tokens.expect("ON")
    source, where = tokens.name(), None
    if tokens.accept("WHERE"):
        first = tokens.index
        while not (tokens.at_end or tokens.sees("WITH (")):
            tokens.take()
        where = tokens.text(first, tokens.index)
    options = _options(tokens) if tokens.accept("WITH") else {}
    return s.CreateArchive(name, source, where, options, if_not_exists)


def _index_column(tokens: Tokens) -> str:
    name = tokens.identifier("a column's name")
    _ = tokens.accept("ASC") or tokens.accept("DESC")
    return name


def _create_table(tokens: Tokens, comment: str) -> s.CreateTable:
    if_not_exists, name = tokens.accept("IF NOT EXISTS"), tokens.name()
    if tokens.sees("AS"):
        raise PermanentError("unsupported", "Declare the table's columns, then fill it with INSERT … SELECT.")
    columns: list[s.ColumnSpec] = []
    keys: list[tuple[str, ...]] = []

    def element() -> None:
        if tokens.accept("CONSTRAINT"):
            tokens.identifier()
        if tokens.accept("PRIMARY KEY"):
            keys.append(tokens.list_of(tokens.identifier))
            return
        if tokens.sees("UNIQUE (", "CHECK (", "FOREIGN KEY"):
            _refuse_constraint(tokens)
        column, is_key = _column(tokens)
        columns.append(column)
        if is_key:
            keys.append((column.name,))

    tokens.list_of(element)
    if len(keys) > 1:
        raise PermanentError(
            "invalid_statement", "A table has one key. For several columns, write PRIMARY KEY (a, b)."
        )
    options = _options(tokens) if tokens.accept("WITH") else {}
    return s.CreateTable(name, tuple(columns), keys[0] if keys else (), options, if_not_exists, comment)


def _column(tokens: Tokens) -> tuple[s.ColumnSpec, bool]:
    """A column, and whether it says PRIMARY KEY."""
    first = tokens.index
    name, type = tokens.identifier("a column's name"), _type(tokens)
    not_null = is_key = False
    while True:
        if tokens.accept("NOT NULL"):
            not_null = True
        elif tokens.accept("PRIMARY KEY"):
            is_key = True
        elif tokens.sees(*_UNSUPPORTED_CONSTRAINTS):
            _refuse_constraint(tokens)
        elif not tokens.accept("NULL"):
            end = tokens.index + tokens.sees(",")  # A comment follows the comma.
            return s.ColumnSpec(name, type, not_null, _comment(tokens, first, end)), is_key


def _refuse_constraint(tokens: Tokens) -> None:
    word = tokens.take().text.upper()
    raise PermanentError(
        "unsupported", f"{word} is not supported. A column may be NOT NULL, or part of the PRIMARY KEY."
    )


def _type(tokens: Tokens) -> ColumnType:
    first, depth = tokens.index, 0
    while not tokens.at_end and (depth or not tokens.sees(*_AFTER_TYPE)):
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(tokens.take().token_type, 0)
    if tokens.index == first:
        tokens.fail("a column's type")
    return ColumnType.parse(" ".join(token.text for token in tokens.all[first : tokens.index])[:200])


def _comment(tokens: Tokens, first: int, end: int) -> str:
    return " ".join(comment.strip() for token in tokens.all[first:end] for comment in token.comments)


def _options(tokens: Tokens) -> dict[str, str | None]:
    def option() -> tuple[str, str | None]:
        name = tokens.identifier("history, latest, time, host or measured").lower()
        tokens.expect("=")
        if tokens.accept("NULL"):
            return name, None
        if tokens.accept("TRUE"):
            return name, "true"
        tokens.accept("INTERVAL")
        if tokens.kind() is TokenType.STRING:
            return name, tokens.take().text
        return name, tokens.identifier("a period in quotes, such as '7 days', or a column's name")

    options = tokens.list_of(option)
    if len(dict(options)) < len(options):
        raise PermanentError("invalid_statement", "An option is given twice.")
    return dict(options)


def parse_alter(tokens: Tokens) -> s.AlterTable | s.AlterArchive:
    if tokens.accept("ARCHIVE"):
        name = tokens.name()
        if not tokens.sees("SET", "RESET") or not isinstance(change := _alteration(tokens), s.SetOptions):
            tokens.fail("SET or RESET")
        return s.AlterArchive(name, change.options)
    tokens.expect("TABLE")
    if_exists, name = tokens.accept("IF EXISTS"), tokens.name()
    return s.AlterTable(name, tuple(_alterations(tokens)), if_exists)


def _alterations(tokens: Tokens) -> Iterator[s.Alteration]:
    yield _alteration(tokens)
    while tokens.accept(","):
        yield _alteration(tokens)


def _alteration(tokens: Tokens) -> s.Alteration:
    if tokens.accept("ADD"):
        tokens.accept("COLUMN")
        if_not_exists = tokens.accept("IF NOT EXISTS")
        column, is_key = (None, True) if tokens.sees("PRIMARY KEY", "CONSTRAINT") else _column(tokens)
        if is_key or column is None:
            raise PermanentError(
                "unsupported", "A table's key cannot change. Make a new table and INSERT … SELECT."
            )
        return s.AddColumn(column, if_not_exists)
    if tokens.accept("DROP"):
        tokens.accept("COLUMN")
        if_exists = tokens.accept("IF EXISTS")
        return s.DropColumn(tokens.identifier(), if_exists)
    if tokens.accept("RENAME TO"):
        return s.RenameTable(tokens.identifier())
    if tokens.accept("RENAME"):
        tokens.accept("COLUMN")
        name = tokens.identifier()
        tokens.expect("TO")
        return s.RenameColumn(name, tokens.identifier())
    if tokens.accept("ALTER"):
        tokens.accept("COLUMN")
        name = tokens.identifier()
        if tokens.accept("DROP NOT NULL"):
            return s.AllowNull(name)
        if not (tokens.accept("TYPE") or tokens.accept("SET DATA TYPE")):
            tokens.fail("TYPE or DROP NOT NULL")
        return s.RetypeColumn(name, _type(tokens))
    if tokens.accept("SET"):
        return s.SetOptions(_options(tokens))
    if tokens.accept("RESET"):
        return s.SetOptions({name.lower(): None for name in tokens.list_of(tokens.identifier)})
    tokens.fail("ADD, DROP, RENAME, ALTER, SET or RESET")


def parse_drop(tokens: Tokens) -> s.Drop:
    kind = next((kind for kind in _KINDS if tokens.accept(kind)), None)
    if kind is None:
        tokens.fail(_KINDS_IN_WORDS)
    if_exists = tokens.accept("IF EXISTS")
    name = Name(DEFAULT_VDB, tokens.identifier()) if kind == "SCHEMA" else tokens.name()
    return s.Drop(kind, name, if_exists, not tokens.accept("RESTRICT") and tokens.accept("CASCADE"))

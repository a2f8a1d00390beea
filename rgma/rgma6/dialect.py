"""R-GMA 6's names, types, definitions and predicates, which are a small part of what `/sql` takes."""

import re
from dataclasses import replace

from sqlglot.tokenizer_core import TokenType

from rgma.catalog.schema import View
from rgma.language import statements as s
from rgma.language.conditions import declared_predicate
from rgma.language.literals import identifier, qualified
from rgma.language.parser import parse
from rgma.language.tokens import Tokens
from rgma.model.errors import PermanentError, quoted
from rgma.model.predicate import ALWAYS, Compare, Predicate, conjuncts
from rgma.model.table import Name, Table
from rgma.model.types import NUMBERS, TEXTS, ColumnType, Kind

NAME = r"[A-Za-z][A-Za-z0-9_$]{0,127}"

_NAMES = rf"{NAME}(?: , {NAME})*"
_SIZE = r" \( [0-9]+ \)"
_TYPE = rf"(?:INTEGER|REAL|DOUBLE PRECISION|DOUBLE|DATE|(?:TIMESTAMP|TIME|CHAR)(?:{_SIZE})?|VARCHAR{_SIZE})"
_ELEMENT = rf"(?:PRIMARY KEY \( {_NAMES} \)|{NAME} {_TYPE}(?: NOT NULL| PRIMARY KEY){{0,2}})"
_TABLE = rf"CREATE TABLE {NAME} \( {_ELEMENT}(?: , {_ELEMENT})* \)"
_INDEX = rf"CREATE INDEX {NAME} ON {NAME} \( {_NAMES} \)"
_VIEW = rf"CREATE VIEW ({NAME}) AS SELECT ({_NAMES}) FROM ({NAME})"
_EQUALITY = rf"(?:{NAME} \. )?{NAME} = (?:''|(?:\. )?[0-9][0-9.eE+-]*)"
_PREDICATE = rf"WHERE {_EQUALITY}(?: AND {_EQUALITY})*"
_TYPES_IN_WORDS = "INTEGER, REAL, DOUBLE PRECISION, DATE, TIME, TIMESTAMP, CHAR or VARCHAR(n)"
RESERVED = re.compile(
    "ALL|AND|AS|ASC|BETWEEN|BY|CREATE|DESC|DISTINCT|FROM|GROUP|HAVING|IN|INSERT|INTO|IS|JOIN|LIKE|NOT|NULL|"
    "ON|OR|ORDER|PRIMARY|SELECT|TABLE|UNION|VALUES|WHERE",
    re.IGNORECASE,
)
# Old clients fail on a type that they do not know, so each of the others goes by one that holds its text.
_NEAREST = {
    Kind.SMALLINT: Kind.INTEGER,
    Kind.BIGINT: Kind.DOUBLE,
    Kind.DECIMAL: Kind.DOUBLE,
    Kind.TIMESTAMP_NS: Kind.TIMESTAMP,
    Kind.BOOLEAN: Kind.VARCHAR,
    Kind.BLOB: Kind.VARCHAR,
}


def refused(message: str) -> PermanentError:
    return PermanentError("invalid_statement", message)


def _in_form(sql: str, pattern: str, form: str) -> re.Match[str]:
    """Matches the tokens, with one space between them and with every text made empty."""
    words = (
        "''" if token.token_type is TokenType.STRING else " ".join(sql[token.start : token.end + 1].split())
        for token in Tokens(sql).all
    )
    if found := re.fullmatch(pattern, " ".join(words), re.IGNORECASE):
        return found
    raise refused(f"Cannot read {quoted(sql)}. Write {form}.")


def checked_name(name: str) -> str:
    if not re.fullmatch(NAME, name) or RESERVED.fullmatch(name):
        raise refused(
            f"{quoted(name)} cannot be a name: use a letter and up to 127 more letters, digits and _$, "
            "and no SQL keyword."
        )
    return name


def prefixed_name(text: str) -> Name:
    if "." not in text:
        raise refused(f"Table {quoted(text)} needs its VDB in front, such as default.{text:.128}.")
    return Name.parse(text.strip())


def create_table(sql: str, vdb: str) -> s.CreateTable:
    form = f"CREATE TABLE name (column type [NOT NULL] [PRIMARY KEY], ...), with the types {_TYPES_IN_WORDS}"
    _in_form(sql, _TABLE, form)
    create = parse(sql)
    assert isinstance(create, s.CreateTable)
    if not (key := {name.lower() for name in create.key}):
        raise refused(f"Table {create.name.table} needs a PRIMARY KEY.")
    for column in create.columns:
        if checked_name(column.name).lower() not in key and column.not_null:
            raise refused(f"Column {column.name} is not in the key, so it cannot be NOT NULL.")
    return replace(create, name=Name(vdb, checked_name(create.name.table)))


def create_index(sql: str, vdb: str) -> s.CreateIndex:
    _in_form(sql, _INDEX, "CREATE INDEX name ON table (column, ...)")
    create = parse(sql)
    assert isinstance(create, s.CreateIndex)
    return replace(create, name=checked_name(create.name), table=Name(vdb, create.table.table))


def create_view(sql: str, vdb: str) -> tuple[Name, Name, list[str]]:
    """The view, its table and its columns."""
    view, columns, table = _in_form(sql, _VIEW, "CREATE VIEW name AS SELECT column, ... FROM table").groups()
    return Name(vdb, checked_name(view)), Name(vdb, table), columns.split(" , ")


def view_sql(table: Table, columns: list[str]) -> str:
    return f"SELECT {', '.join(map(identifier, columns))} FROM {qualified(table.name)}"


def has_only_columns(view: View, table: Table) -> bool:
    """Whether it is a view as R-GMA 6 makes them."""
    return view.sql == view_sql(table, [name for name, _ in view.columns])


def column_type(text: str) -> ColumnType:
    return ColumnType.parse(_in_form(text, _TYPE, _TYPES_IN_WORDS)[0])


def described_type(type: ColumnType) -> tuple[str, int]:
    """A name that old clients know, and a size."""
    return _NEAREST.get(type.kind, type.kind).value, (
        type.size or 0
    ) if type.kind in TEXTS else type.precision


def producer_predicate(where: str, table: Table) -> Predicate:
    if not where:
        return ALWAYS
    words = _in_form(where, _PREDICATE, "WHERE column = literal [AND ...], with no brackets or signs")[0]
    predicate = declared_predicate(where, table)
    for test, written in zip(conjuncts(predicate), re.findall(r" = (.)", words), strict=True):
        assert isinstance(test, Compare)
        if (test.column.type.kind in NUMBERS) == (written == "'"):
            raise refused(
                f"{quoted(where)} compares {test.column.name} {test.column.type} with another type."
            )
    return predicate

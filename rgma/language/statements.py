"""What a statement asks for. Nothing here knows which tables exist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rgma.model.caller import Action
from rgma.model.table import Name
from rgma.model.types import ColumnType


@dataclass(frozen=True, slots=True)
class Select:
    sql: str
    parameters: int = 0


@dataclass(frozen=True, slots=True)
class Subscribe:
    query: Select


@dataclass(frozen=True, slots=True)
class Explain:
    query: Select
    analyze: bool


@dataclass(frozen=True, slots=True)
class Describe:
    name: Name


@dataclass(frozen=True, slots=True)
class ShowTables:
    vdb: str | None  # None is all of them.


class Placeholder(NamedTuple):
    number: int


class Expression(NamedTuple):
    sql: str


# One column of a VALUES list, and the first row whose literal is a number or a truth value. A literal
# is kept as its text, for the column's type to read.
Cells = tuple[Sequence[str | Placeholder | Expression | None], int | None]


class Insert(NamedTuple):
    name: Name
    columns: tuple[str, ...] | None
    cells: Sequence[Cells]
    is_literal: bool = True
    parameters: int = 0


@dataclass(frozen=True, slots=True)
class InsertSelect:
    name: Name
    columns: tuple[str, ...] | None
    by_name: bool
    query: Select


@dataclass(frozen=True, slots=True)
class Delete:
    name: Name
    from_history: bool
    query: Select  # What follows DELETE FROM, which is a query's FROM and WHERE.


@dataclass(frozen=True, slots=True)
class Checkpoint:
    name: Name | None


@dataclass(frozen=True, slots=True)
class RuleSpec:
    actions: frozenset[Action] | None  # None is all that apply.
    who: str | None  # A condition on `CREDENTIALS`. None is everyone.
    where: str | None  # A condition on rows, with those credentials as parameters.
    grantee: str  # These three are for showing.
    shown_where: str | None
    text: str | None = None  # The R-GMA rule string that it came from.


@dataclass(frozen=True, slots=True)
class Grant:
    name: Name  # A schema's name is in `table`.
    is_schema: bool
    rules: tuple[RuleSpec, ...]
    revoke: bool


@dataclass(frozen=True, slots=True)
class SetRules:
    """Replaces all the rules of a table or view. Only R-GMA's protocol says this."""

    name: Name
    rules: tuple[RuleSpec, ...]


@dataclass(frozen=True, slots=True)
class ColumnSpec:
    name: str
    type: ColumnType
    not_null: bool
    comment: str = ""


@dataclass(frozen=True, slots=True)
class CreateTable:
    name: Name
    columns: tuple[ColumnSpec, ...]
    key: tuple[str, ...]
    options: Mapping[str, str | None]
    if_not_exists: bool
    comment: str = ""
    rules: tuple[RuleSpec, ...] | None = None  # In place of SQL's grant to the creator.


@dataclass(frozen=True, slots=True)
class AddColumn:
    column: ColumnSpec
    if_not_exists: bool


@dataclass(frozen=True, slots=True)
class DropColumn:
    name: str
    if_exists: bool


@dataclass(frozen=True, slots=True)
class RenameColumn:
    name: str
    to: str


@dataclass(frozen=True, slots=True)
class RetypeColumn:
    name: str
    type: ColumnType


@dataclass(frozen=True, slots=True)
class AllowNull:
    name: str


@dataclass(frozen=True, slots=True)
class RenameTable:
    to: str


@dataclass(frozen=True, slots=True)
class SetOptions:
    options: Mapping[str, str | None]


Alteration = AddColumn | DropColumn | RenameColumn | RetypeColumn | AllowNull | RenameTable | SetOptions


@dataclass(frozen=True, slots=True)
class AlterTable:
    name: Name
    changes: tuple[Alteration, ...]
    if_exists: bool


@dataclass(frozen=True, slots=True)
class CreateSchema:
    vdb: str
    if_not_exists: bool


@dataclass(frozen=True, slots=True)
class CreateView:
    name: Name
    columns: tuple[str, ...]
    sql: str
    or_replace: bool
    if_not_exists: bool
    rules: tuple[RuleSpec, ...] | None = None


@dataclass(frozen=True, slots=True)
class CreateRollup:
    name: Name
    options: Mapping[str, str | None]
    sql: str
    if_not_exists: bool


@dataclass(frozen=True, slots=True)
class CreateArchive:
    name: Name
    source: Name
    where: str | None
    options: Mapping[str, str | None]
    if_not_exists: bool


@dataclass(frozen=True, slots=True)
class AlterArchive:
    name: Name
    options: Mapping[str, str | None]


@dataclass(frozen=True, slots=True)
class CreateIndex:
    name: str
    table: Name
    columns: tuple[str, ...]
    if_not_exists: bool


@dataclass(frozen=True, slots=True)
class Drop:
    kind: str  # TABLE, VIEW, MATERIALIZED VIEW, ARCHIVE, INDEX or SCHEMA.
    name: Name  # A schema's name is in `table`.
    if_exists: bool
    cascade: bool


Read = Select | Explain | Describe | ShowTables
Definition = (
    CreateTable
    | AlterTable
    | CreateSchema
    | CreateView
    | CreateRollup
    | CreateArchive
    | AlterArchive
    | CreateIndex
    | Drop
    | Grant
    | SetRules
)
Write = Insert | InsertSelect | Delete | Checkpoint | Definition
Statement = Read | Subscribe | Write


def parameter_count(statement: Statement) -> int:
    if isinstance(statement, (Insert, Select)):
        return statement.parameters
    return (
        statement.query.parameters
        if isinstance(statement, Subscribe | Explain | InsertSelect | Delete)
        else 0
    )

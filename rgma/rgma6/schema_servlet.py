"""SchemaServlet. A change answers whether it changed anything."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rgma.catalog.access import Access
from rgma.catalog.rules import rules_of
from rgma.catalog.schema import Index, Rule, Schema, View
from rgma.engine.call import Call
from rgma.engine.engine import Engine
from rgma.language import statements as s
from rgma.language.grants import is_user, parse_rule
from rgma.language.literals import text_literal
from rgma.model.caller import Action
from rgma.model.errors import PermanentError, quoted
from rgma.model.table import METADATA, Column, Name, Table
from rgma.model.types import TEXTS, ColumnType, Kind
from rgma.rgma6 import dialect, replies
from rgma.rgma6.dialect import refused
from rgma.rgma6.replies import Cell
from rgma.rgma6.request import Request, invalid

_METADATA = tuple(
    replace(c, not_null=True, type=ColumnType(Kind.VARCHAR, 255) if c.type.kind in TEXTS else c.type)
    for c in METADATA
)


@dataclass(frozen=True)
class SchemaServlet:
    engine: Engine

    async def _open(self, request: Request, *, changes: bool = False) -> tuple[Access, str]:
        """The caller's view of the current schema, and the VDB."""
        if changes and not request.flag("canForward"):
            raise invalid("A change to the schema needs canForward=true.")
        if changes and self.engine.membership.me.is_worker:
            raise invalid("This node is a worker. Change the schema at its site.")
        await self.engine.membership.replication.try_to_catch_up()
        schema = self.engine.catalog.schema
        return Access(schema, request.principal), schema.vdb(request.text("vdbName")).name

    async def _described(self, request: Request) -> tuple[Schema, Table | View]:
        access, vdb = await self._open(request)
        access.require(found := access.schema.relation(Name(vdb, request.text("tableName"))), Action.DESCRIBE)
        return access.schema, found

    async def _define(self, request: Request, operation: str, statement: s.Definition) -> bytes:
        await self.engine.run(call := Call(request.principal, operation), statement)
        return replies.value(call.has_changed_schema)

    async def create_table(self, request: Request) -> bytes:
        access, vdb = await self._open(request, changes=True)
        sql = request.text("createTableStatement")
        create = replace(dialect.create_table(sql, vdb), rules=_rules(request, "tableAuthz"))
        if isinstance(existing := access.schema.find(create.name), Table):
            _check_same_rules(access, existing, request.all("tableAuthz"))
            for column, wanted in zip(existing.columns, create.columns, strict=False):
                if column.type.precision != wanted.type.precision:
                    raise _conflict(f"Table {existing.name} exists with another precision for {column.name}.")
        return await self._define(request, sql, create)

    async def drop_table(self, request: Request) -> bytes:
        return await self._drop(request, "TABLE", "tableName")

    async def drop_view(self, request: Request) -> bytes:
        return await self._drop(request, "VIEW", "viewName")

    async def _drop(self, request: Request, kind: str, parameter: str) -> bytes:
        _, vdb = await self._open(request, changes=True)
        name = Name(vdb, request.text(parameter))
        return await self._define(request, f"DROP {kind} {name}", s.Drop(kind, name, True, True))

    async def create_index(self, request: Request) -> bytes:
        access, vdb = await self._open(request, changes=True)
        create = dialect.create_index(sql := request.text("createIndexStatement"), vdb)
        table = access.schema.stored_table(create.table)
        if existing := _index(access.schema, table, create.name):
            create = replace(create, name=existing.name.table)
        elif Name(vdb, create.name).folded in access.schema.indexes:
            # R-GMA's index names belong to a table, and ours to a VDB. No R-GMA name has a hyphen.
            create = replace(create, name=f"{create.name}-{table.id[:8]}")
        return await self._define(request, sql, create)

    async def drop_index(self, request: Request) -> bytes:
        access, vdb = await self._open(request, changes=True)
        table, name = access.schema.find(Name(vdb, request.text("tableName"))), request.text("indexName")
        if not (index := isinstance(table, Table) and _index(access.schema, table, name)):
            return replies.value(False)
        return await self._define(
            request, f"DROP INDEX {index.name}", s.Drop("INDEX", index.name, True, False)
        )

    async def create_view(self, request: Request) -> bytes:
        access, vdb = await self._open(request, changes=True)
        name, base, columns = dialect.create_view(sql := request.text("createViewStatement"), vdb)
        access.require(table := access.schema.stored_table(base), Action.ALTER)
        if isinstance(existing := access.schema.find(name), View):
            _check_same_rules(access, existing, request.all("viewAuthz"))
        rules = _view_rules(request, "viewAuthz")
        return await self._define(
            request, sql, s.CreateView(name, (), _select(table, columns), False, False, rules)
        )

    async def set_authorization_rules(self, request: Request) -> bytes:
        access, vdb = await self._open(request, changes=True)
        found = access.schema.relation(Name(vdb, request.text("tableName")))
        rules = (_view_rules if isinstance(found, View) else _rules)(request, "tableAuthz")
        operation = f"setAuthorizationRules {found.name} {request.all('tableAuthz')}"
        return await self._define(request, operation, s.SetRules(found.name, rules))

    async def alter(self, request: Request) -> bytes:
        access, vdb = await self._open(request, changes=True)
        kind, action = (
            request.choice("tableOrView", "table", "view"),
            request.choice("action", "add", "drop", "modify"),
        )
        found, column = access.schema.relation(Name(vdb, request.text("tableName"))), request.text("name")
        if isinstance(found, View) != (kind == "view"):
            raise refused(f"{found.name} is not a {kind}.")
        access.require(found, Action.ALTER)
        statement = (
            _altered_view(access, found, action, column)
            if isinstance(found, View)
            else _altered_table(access.schema, found, action, column, request)
        )
        if statement is None:
            return replies.value(False)
        operation = (
            f"ALTER {kind.upper()} {found.name} {action.upper()} {column} {request.optional('type') or ''}"
        )
        return await self._define(request, operation.strip(), statement)

    async def get_all_tables(self, request: Request) -> bytes:
        access, vdb = await self._open(request)
        return replies.table(([found.name.table] for found in access.visible() if found.name.vdb == vdb), 1)

    async def get_table_definition(self, request: Request) -> bytes:
        return replies.table(_definition(*await self._described(request)), 7)

    async def get_table_indexes(self, request: Request) -> bytes:
        schema, found = await self._described(request)
        if isinstance(found, View):
            return replies.table([], 2)
        indexes = indexes_of(schema, found)
        return replies.table(
            ([_own_name(i), found.by_slot[slot].name] for i in indexes for slot in i.slots), 2
        )

    async def get_authorization_rules(self, request: Request) -> bytes:
        schema, found = await self._described(request)
        rules = Access(schema, request.principal).rules_shown(found)
        texts = (_rule_texts(rule, of_view=isinstance(found, View)) for rule in rules)
        return replies.table(([text] for some in texts for text in some), 1)


def _conflict(message: str) -> PermanentError:
    return PermanentError("conflict", message)


def _rules(request: Request, parameter: str) -> tuple[s.RuleSpec, ...]:
    return tuple(parse_rule(text) for text in request.all(parameter) if text.strip())


def _view_rules(request: Request, parameter: str) -> tuple[s.RuleSpec, ...]:
    """R-GMA's views have no rules on their definition, so the caller keeps the right to change it."""
    rules, name = _rules(request, parameter), request.principal.name
    for rule in rules:
        if rule.actions != frozenset({Action.SELECT}):
            raise refused(f"A view's rules only grant R on rows, and {quoted(rule.text)} does more.")
    return (*rules, s.RuleSpec(frozenset({Action.DESCRIBE, Action.ALTER}), is_user(name), None, name, None))


def _check_same_rules(access: Access, existing: Table | View, wanted: list[str]) -> None:
    access.require(existing, Action.DESCRIBE)
    if {rule.text for rule in rules_of(access.schema, existing) if rule.text} != set(
        filter(str.strip, wanted)
    ):
        raise _conflict(f"{existing.name} exists with other rules. setAuthorizationRules changes them.")


def _rule_texts(rule: Rule, *, of_view: bool) -> Iterator[str]:
    """A rule that came from GRANT, or that the creator was given, is written as R-GMA would."""
    if rule.text:
        yield rule.text
        return
    who = rule.grantee if rule.who else ""
    if rule.who and "[" not in who:
        is_group = who.startswith("GROUP ")
        who = (
            f"[GROUP]={text_literal(who.removeprefix('GROUP '))}" if is_group else f"[DN]={text_literal(who)}"
        )
    if on_rows := "R" * (Action.SELECT in rule.actions) + "W" * (Action.INSERT in rule.actions):
        yield f"{f'WHERE {rule.shown_where}' if rule.shown_where else ''}:{who}:{on_rows}"
    on_definition = "R" * (Action.DESCRIBE in rule.actions) + "W" * (Action.ALTER in rule.actions)
    if on_definition and not of_view:
        yield f"{who}:{on_definition}"


def indexes_of(schema: Schema, table: Table) -> list[Index]:
    return [index for _, index in sorted(schema.indexes.items()) if index.table_id == table.id]


def _own_name(index: Index) -> str:
    return index.name.table.removesuffix(f"-{index.table_id[:8]}")


def _index(schema: Schema, table: Table, name: str) -> Index | None:
    return next(
        (index for index in indexes_of(schema, table) if _own_name(index).lower() == name.lower()), None
    )


def _column(table: Table, name: str) -> Column:
    return next(
        (column for column in _METADATA if column.name.lower() == name.lower()), None
    ) or table.column(name)


def _select(table: Table, columns: list[str]) -> str:
    names = [_column(table, name).name for name in columns]
    if len(set(names)) < len(names):
        raise refused(f"({', '.join(columns)}) names a column twice.")
    return dialect.view_sql(table, names)


def _base_table(schema: Schema, view: View) -> Table | None:
    tables = (schema.tables.get(name) for name in view.reads)
    return next((table for table in tables if table and dialect.has_only_columns(view, table)), None)


def _definition(schema: Schema, found: Table | View) -> Iterator[list[Cell]]:
    view_for = None
    if isinstance(found, Table):
        columns, key = [*found.columns, *_METADATA], found.key
    elif base := _base_table(schema, found):
        columns, key, view_for = [_column(base, name) for name, _ in found.columns], base.key, base.name.table
    else:
        columns, key = [Column("", name, _result_type(type)) for name, type in found.columns], ()
        view_for = ", ".join(
            schema.tables[name].name.table for name in sorted(found.reads & schema.tables.keys())
        )
    for column in columns:
        type = dialect.described_type(column.type)
        yield [found.name.table, column.name, *type, column.not_null, column.slot in key, view_for]


def _result_type(name: str) -> ColumnType:
    try:
        return ColumnType.parse("REAL" if name == "FLOAT" else name)
    except PermanentError:
        return ColumnType(Kind.DOUBLE if name.endswith(("INT", "INTEGER")) else Kind.VARCHAR)


def _altered_table(
    schema: Schema, table: Table, action: str, name: str, request: Request
) -> s.AlterTable | None:
    old = table.by_name.get(name.lower())
    if name.lower().startswith("rgma"):
        raise refused(f"Column {quoted(name)} cannot change: those that start with Rgma are the system's.")
    if action == "drop":
        if old is None:
            return None
        for index in indexes_of(schema, table):
            if old.slot in index.slots:
                raise _conflict(f"Column {old.name} is in index {_own_name(index)}. Drop that first.")
        return s.AlterTable(table.name, (s.DropColumn(name, False),), False)
    type = dialect.column_type(request.text("type"))
    if old and (old.type, old.type.precision) == (type, type.precision):
        return None
    if action == "add":
        spec = s.ColumnSpec(dialect.checked_name(name), type, False)
        return s.AlterTable(table.name, (s.AddColumn(spec, False),), False)
    if not {table.column(name).type.kind, type.kind} <= TEXTS:
        raise refused(f"Only CHAR and VARCHAR columns can be modified, and only to those types, not {name}.")
    return s.AlterTable(table.name, (s.RetypeColumn(name, type),), False)


def _altered_view(access: Access, view: View, action: str, name: str) -> s.CreateView | None:
    if action == "modify" or not (table := _base_table(access.schema, view)):
        raise refused("A view can only gain or lose a column, and only if it selects columns of one table.")
    access.require(table, Action.ALTER)
    columns = [column for column, _ in view.columns]
    others = [column for column in columns if column.lower() != name.lower()]
    if (others == columns) == (action == "drop"):
        return None
    if not (wanted := [*columns, name] if action == "add" else others):
        raise refused(f"{name} is the last column of view {view.name}.")
    return s.CreateView(view.name, (), _select(table, wanted), True, False)

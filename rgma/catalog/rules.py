"""Access rules: what they say, and how GRANT, REVOKE and R-GMA's rule strings change them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from sqlglot import exp

from rgma.catalog.schema import Rule, Schema, Vdb, View
from rgma.language import statements as s
from rgma.language.conditions import Conditions, NotSimpleError, parse_condition
from rgma.language.grants import CREDENTIALS, is_user
from rgma.language.tokens import DUCKDB
from rgma.model.caller import Action, Attribute, Principal
from rgma.model.errors import PermanentError, quoted
from rgma.model.predicate import ALWAYS, NEVER, Or, Predicate, matches
from rgma.model.table import Column, Table
from rgma.model.types import ColumnType, Kind

Guarded = Table | View | Vdb

MOST_RULES = 1000

_CALLER = {name: Column(name, name, ColumnType(Kind.VARCHAR)) for name in CREDENTIALS.values()}
_ON_ROWS = frozenset({Action.SELECT, Action.INSERT, Action.DELETE})
_parsed = lru_cache(4096)(parse_condition)


def key_of(guarded: Guarded) -> str:
    if isinstance(guarded, Table):
        return guarded.id
    return f"view {guarded.name.folded}" if isinstance(guarded, View) else f"schema {guarded.name.lower()}"


def rules_of(schema: Schema, guarded: Guarded) -> tuple[Rule, ...]:
    return schema.rules.get(key_of(guarded), ())


def rows_allowed(rule: Rule, guarded: Guarded, principal: Principal) -> Predicate | None:
    """None if the rule is not for this caller. Any one of a caller's attributes may satisfy it."""
    allowed = []
    for attribute in principal.attributes or [Attribute("")]:
        credentials = [principal.name, *(value or None for value in attribute)]
        if rule.who is None or matches(_who(rule.who), dict(zip(_CALLER, credentials, strict=True))):
            if rule.where is None:
                return ALWAYS
            try:
                allowed.append(_conditions(_columns(guarded), credentials).predicate(_parsed(rule.where)))
            except NotSimpleError:  # The credential is absent, or is no value of that column.
                allowed.append(NEVER)
    return Or(tuple(dict.fromkeys(allowed))) if allowed else None


def slots_in(rule: Rule) -> set[str]:
    return (
        {column.name for column in tree.find_all(exp.Column)}
        if rule.where and (tree := _parsed(rule.where))
        else set()
    )


def with_rules(schema: Schema, guarded: Guarded, rules: Iterable[Rule]) -> Schema:
    kept, key = tuple(dict.fromkeys(rules)), key_of(guarded)
    if len(kept) > MOST_RULES:
        raise PermanentError("too_large", f"{guarded.name} may have {MOST_RULES:,} rules. Grant to groups.")
    return schema if kept == rules_of(schema, guarded) else replace(schema, rules={**schema.rules, key: kept})


def granted(schema: Schema, guarded: Guarded, grant: s.Grant) -> Schema:
    rules = [compiled(spec, guarded) for spec in grant.rules]
    if not grant.revoke:
        return with_rules(schema, guarded, [*rules_of(schema, guarded), *rules])
    lost = {rule.who: rule.actions for rule in rules}
    kept = [
        replace(rule, actions=rule.actions - lost[rule.who], text=None)
        if rule.actions & lost.get(rule.who, set())
        else rule
        for rule in rules_of(schema, guarded)
    ]
    return with_rules(schema, guarded, [rule for rule in kept if rule.actions])


def first_rules(guarded: Guarded, specs: Sequence[s.RuleSpec] | None, creator: Principal) -> list[Rule]:
    """SQL gives the creator all. R-GMA gives the rules listed, and the definition if none is for that."""
    own = s.RuleSpec(None, is_user(creator.name), None, creator.name, None)
    if specs is None:
        return [compiled(own, guarded)]
    rules = [compiled(spec, guarded) for spec in specs]
    if all(rule.actions <= _ON_ROWS for rule in rules):
        rules.append(compiled(replace(own, actions=frozenset({Action.DESCRIBE, Action.ALTER})), guarded))
    return rules


def compiled(spec: s.RuleSpec, guarded: Guarded) -> Rule:
    possible = set(Action) - ({Action.CREATE} if not isinstance(guarded, Vdb) else set())
    possible -= {Action.INSERT, Action.DELETE} if isinstance(guarded, View) else set()
    actions = spec.actions or frozenset(possible & _ON_ROWS if spec.where else possible)
    for action in actions - possible:
        raise PermanentError("invalid_statement", f"{action} cannot be granted on {guarded.name}.")
    if spec.where and (isinstance(guarded, Vdb) or not actions <= _ON_ROWS):
        raise PermanentError(
            "invalid_statement", "A condition on rows goes with SELECT, INSERT or DELETE on a table or view."
        )
    who = spec.who and _by_slot(spec.who, _CALLER, spec.grantee)
    columns = {column.name.lower(): column for column in _columns(guarded).values()}
    where = spec.where and _by_slot(spec.where, columns, spec.shown_where or "")
    return Rule(actions, who, where, spec.grantee, spec.shown_where, spec.text)


def _by_slot(condition: str, columns: Mapping[str, Column], shown: str) -> str:
    """The condition in one spelling, which outlasts a column's rename."""
    tree = parse_condition(condition)
    for column in tree.find_all(exp.Column) if tree else ():
        if column.table or column.name.lower() not in columns:
            raise PermanentError(
                "invalid_statement",
                f"{quoted(shown)} names {quoted(column.sql())}, which a rule cannot test here.",
            )
        column.set("this", exp.to_identifier(columns[column.name.lower()].slot, quoted=True))
    try:
        _conditions({column.slot: column for column in columns.values()}, [""] * len(_CALLER)).predicate(tree)
    except (NotSimpleError, IndexError):
        raise PermanentError(
            "invalid_statement",
            f"{quoted(shown)} is not a rule's condition. Compare columns with constants of their own type, "
            "or text with current_user, by =, <>, <, >, BETWEEN, IN, LIKE or IS NULL, and join those by AND, "
            "OR and NOT.",
        ) from None
    assert tree
    return tree.sql(DUCKDB, comments=False)


@lru_cache(4096)
def _who(condition: str) -> Predicate:
    return _conditions(_CALLER, ()).predicate(_parsed(condition))


def _conditions(columns: Mapping[str, Column], credentials: Sequence[str | None]) -> Conditions:
    return Conditions(columns, "", credentials, with_like=True)


def _columns(guarded: Guarded) -> Mapping[str, Column]:
    """By slot. A view's columns have their lower-case names for slots."""
    if not isinstance(guarded, View):
        return guarded.by_slot if isinstance(guarded, Table) else {}
    columns = {}
    for name, type in guarded.columns:
        try:
            columns[name.lower()] = Column(
                name.lower(), name, ColumnType.parse("REAL" if type == "FLOAT" else type)
            )
        except PermanentError:
            continue
    return columns

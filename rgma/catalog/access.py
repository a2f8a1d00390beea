"""What one caller may do. Rules only grant, and nothing is allowed unless one does."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import NamedTuple

from rgma.catalog.rules import Guarded, key_of, rows_allowed, rules_of
from rgma.catalog.schema import Rule, Schema, Vdb, View
from rgma.model.caller import Action, Principal
from rgma.model.errors import PermanentError
from rgma.model.overlap import either
from rgma.model.predicate import ALWAYS, Predicate
from rgma.model.table import Name, Table, suggestion

_MOST_REMEMBERED = 65_536


class Rights(NamedTuple):
    """Whose rules a query runs under. Callers with equal rights share plans."""

    principal: Principal
    deletes: bool = False  # It picks the rows of its first table for a DELETE.


UNLIMITED = Rights(Principal("", "", is_admin=True))


@lru_cache(_MOST_REMEMBERED)
def rights_of(principal: Principal, deletes: bool = False) -> Rights:
    if principal.is_admin and principal.scopes is None and not principal.needs_data_rules:
        return UNLIMITED
    return Rights(replace(principal, address=""), deletes)


@dataclass(frozen=True, slots=True)
class Access:
    schema: Schema
    principal: Principal

    def rows(self, guarded: Guarded, action: Action) -> Predicate | None:
        """The rows that the caller may do this to. None if no rule lets them do it at all."""
        principal = self.principal
        if not (action is Action.DESCRIBE or principal.has_scope(action)):
            return None
        if principal.is_admin and not (
            principal.needs_data_rules and action in (Action.SELECT, Action.INSERT)
        ):
            return ALWAYS
        if isinstance(guarded, Table) and guarded.on_demand:  # Each shows callers only what they may see.
            return ALWAYS if action in (Action.SELECT, Action.DESCRIBE) else None
        decisions, key = self.schema.decisions, (principal, key_of(guarded), action)
        if (known := decisions.get(key)) is not None or key in decisions:
            return known
        if len(decisions) >= _MOST_REMEMBERED:
            decisions.clear()
        rows = decisions[key] = self._by_rules(guarded, action)
        return rows

    def _by_rules(self, guarded: Guarded, action: Action) -> Predicate | None:
        if isinstance(guarded, Table) and guarded.internal:
            return None
        principal = self.principal
        allowed = [
            ALWAYS if action is Action.DESCRIBE else predicate
            for owner in (
                [guarded] if isinstance(guarded, Vdb) else [guarded, self.schema.vdb(guarded.name.vdb)]
            )
            for rule in rules_of(self.schema, owner)
            if action in rule.actions
            or (action is Action.DESCRIBE and (owner is guarded or rule.actions != {Action.CREATE}))
            if (predicate := rows_allowed(rule, owner, principal)) is not None
        ]
        return reduce(either, allowed) if allowed else None

    def may(self, guarded: Guarded, action: Action) -> bool:
        return self.rows(guarded, action) is not None

    def reads_all_of(self, table: Table | View) -> bool:
        """Only then may a caller see what tells of its rows: who holds which, and how many."""
        return self.principal.sees_all or self.rows(table, Action.SELECT) == ALWAYS

    def rules_shown(self, found: Table | View) -> list[Rule]:
        """Rules quote values, so the DESCRIBE that other rules imply shows only the caller's own."""
        own = [
            rule
            for owner in (found, self.schema.vdb(found.name.vdb))
            for rule in rules_of(self.schema, owner)
            if rows_allowed(rule, owner, self.principal) is not None
        ]
        sees_all = self.may(found, Action.ALTER) or any(Action.DESCRIBE in rule.actions for rule in own)
        return [rule for rule in rules_of(self.schema, found) if sees_all or rule in own]

    def require(self, guarded: Guarded, action: Action) -> Predicate:
        if (rows := self.rows(guarded, action)) is not None:
            return rows
        if not self.principal.has_scope(action):
            raise PermanentError("forbidden", f"This token's scope does not include {action}.")
        what = f"SCHEMA {guarded.name}" if isinstance(guarded, Vdb) else guarded.name
        raise PermanentError("forbidden", f"{self.principal.name} has not been granted {action} on {what}.")

    def visible(self) -> list[Table | View]:
        found = (found for found in self.schema.relations() if self.may(found, Action.DESCRIBE))
        return sorted(found, key=lambda found: found.name.folded)

    def hint_for(self, name: Name) -> str:
        """What a caller may have meant by a table that does not exist, of what they may know of."""
        archive = self.schema.archives.get(name.folded)
        if archive and self.may(table := self.schema.by_id[archive.table_id], Action.DESCRIBE):
            return f" That is an archive: read history({table.name}), which has its rows."
        return suggestion(str(name), (str(known.name) for known in self.visible()))

    def column_names(self, tables: Collection[str]) -> Iterator[str]:
        """Of the visible tables and views, in any VDB, that have these lower-case names."""
        for found in self.visible():
            if found.name.table.lower() in tables:
                yield from (
                    (c.name for c in found.columns) if isinstance(found, Table) else dict(found.columns)
                )

    def require_admin(self, what: str) -> None:
        if not self.principal.is_admin or self.principal.scopes is not None:
            raise PermanentError("forbidden", f"Only an admin may {what}.")

"""What one caller may do. Rules only grant, and nothing is allowed unless one does."""

from dataclasses import dataclass
from functools import reduce

from rgma.catalog.rules import Guarded, rows_allowed, rules_of
from rgma.catalog.schema import Schema, Vdb
from rgma.model.caller import Action, Principal
from rgma.model.errors import PermanentError
from rgma.model.overlap import either
from rgma.model.predicate import ALWAYS, Predicate
from rgma.model.table import Table


@dataclass(frozen=True, slots=True)
class Access:
    schema: Schema
    principal: Principal

    def rows(self, guarded: Guarded, action: Action) -> Predicate | None:
        """The rows that the caller may do this to. None if no rule lets them do it at all."""
        principal = self.principal
        if principal.scopes is not None and action not in principal.scopes:
            return None
        if principal.is_admin and not (
            principal.needs_data_rules and action in (Action.SELECT, Action.INSERT)
        ):
            return ALWAYS
        if isinstance(guarded, Table) and guarded.on_demand:  # Each shows callers only what they may see.
            return ALWAYS if action in (Action.SELECT, Action.DESCRIBE) else None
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

    def require(self, guarded: Guarded, action: Action) -> Predicate:
        if (rows := self.rows(guarded, action)) is not None:
            return rows
        if self.principal.scopes is not None and action not in self.principal.scopes:
            raise PermanentError("forbidden", f"This token's scope does not include {action}.")
        what = f"SCHEMA {guarded.name}" if isinstance(guarded, Vdb) else guarded.name
        raise PermanentError("forbidden", f"{self.principal.name} has not been granted {action} on {what}.")

    def require_admin(self, what: str) -> None:
        if not self.principal.is_admin or self.principal.scopes is not None:
            raise PermanentError("forbidden", f"Only an admin may {what}.")

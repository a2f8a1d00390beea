"""The table that some rows need, as the statements that make it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from rgma.model.table import Name, identifier, qualified
from rgma.model.types import ColumnType


@dataclass(frozen=True)
class Definition:
    columns: Mapping[str, ColumnType]
    key: tuple[str, ...] = ()
    time: str | None = None
    options: tuple[str, ...] = ()  # Any others, as WITH takes them.

    def create(self, name: Name, *, may_exist: bool = True) -> str:
        parts = [f"{identifier(column)} {type}" for column, type in self.columns.items()]
        if self.key:
            parts.append(f"PRIMARY KEY ({', '.join(map(identifier, self.key))})")
        options = [f"time = {identifier(self.time)}", *self.options] if self.time else self.options
        create = f"CREATE TABLE {'IF NOT EXISTS ' * may_exist}{qualified(name)} ({', '.join(parts)})"
        return f"{create} WITH ({', '.join(options)})" if options else create

    def extend(self, name: Name, present: Container[str]) -> str | None:
        """Adds the columns whose names, in lower case, are not `present`. None if all are."""
        additions = [
            f"ADD COLUMN IF NOT EXISTS {identifier(column)} {type}"
            for column, type in self.columns.items()
            if column.lower() not in present
        ]
        return f"ALTER TABLE {qualified(name)} {', '.join(additions)}" if additions else None

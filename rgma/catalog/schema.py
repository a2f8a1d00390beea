"""Every definition at one revision. A schema is never changed; a change makes a new one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rgma.model.errors import PermanentError, quoted
from rgma.model.table import Name, Table, suggestion


@dataclass(frozen=True)
class View:
    name: Name
    sql: str
    renames: tuple[str, ...]  # The column names that CREATE VIEW listed.
    columns: tuple[tuple[str, str], ...] = ()  # Names and types.
    reads: frozenset[str] = frozenset()  # The folded names of the tables and views under it, at any depth.


@dataclass(frozen=True)
class Index:
    """Recorded only: segments are already sorted by key and time."""

    name: Name
    table_id: str
    slots: tuple[str, ...]


@dataclass(frozen=True)
class Vdb:
    name: str
    built_in: bool = False


@dataclass(frozen=True, eq=False)
class Schema:
    """Each mapping is by folded name."""

    vdbs: Mapping[str, Vdb]
    tables: Mapping[str, Table]
    views: Mapping[str, View]
    indexes: Mapping[str, Index]

    def find(self, name: Name) -> Table | View | None:
        return self.tables.get(name.folded) or self.views.get(name.folded)

    def relation(self, name: Name) -> Table | View:
        if found := self.find(name):
            return found
        hint = suggestion(str(name), (str(known.name) for known in self.relations()))
        raise PermanentError("unknown_table", f"There is no table {quoted(str(name))}.{hint}")

    def relations(self) -> Iterator[Table | View]:
        yield from self.tables.values()
        yield from self.views.values()

    def stored_table(self, name: Name) -> Table:
        """A table that can be written to, and that has a history."""
        found = self.relation(name)
        if isinstance(found, View) or found.on_demand:
            what = "a view" if isinstance(found, View) else "made when it is read"
            raise PermanentError(
                "unsupported", f"This needs a table that stores rows, and {found.name} is {what}."
            )
        return found

    def vdb(self, name: str) -> Vdb:
        if found := self.vdbs.get(name.lower()):
            return found
        raise PermanentError("not_found", f"There is no schema {quoted(name)}. CREATE SCHEMA makes one.")

    def views_on(self, name: Name) -> list[View]:
        return [view for view in self.views.values() if name.folded in view.reads]

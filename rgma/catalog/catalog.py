"""Keeps the schema on disk."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from rgma.catalog.keyvalue import KeyValue
from rgma.catalog.schema import Index, Schema, Vdb, View
from rgma.model.errors import TemporaryError
from rgma.model.table import DEFAULT_VDB, Table

_SECTIONS: dict[str, type] = {"vdbs": Vdb, "tables": Table, "views": View, "indexes": Index}


class Catalog:
    def __init__(self, path: Path, built_in: Iterable[Table]) -> None:
        self._entries = KeyValue(path)
        self._revision = self._entries.revision()
        sections = {section: self._load(section, type) for section, type in _SECTIONS.items()}
        sections["vdbs"][DEFAULT_VDB] = Vdb(DEFAULT_VDB)
        for table in built_in:
            sections["tables"][table.name.folded] = table
            sections["vdbs"][table.name.vdb] = Vdb(table.name.vdb, built_in=True)
        self.schema = Schema(**sections)

    def close(self) -> None:
        self._entries.close()

    def _load(self, section: str, type: type) -> dict[str, Any]:
        stored = self._entries.get_prefix(f"{section}/")
        return {name: msgspec.json.decode(value, type=type) for name, value in stored.items()}

    def dropped_tables(self) -> set[str]:
        """The ids of all tables that were ever dropped."""
        return set(self._entries.get_prefix("dropped/"))

    async def change(self, schema: Schema) -> None:
        """Make `schema` the current one, durably. One change at a time."""
        changes: dict[str, bytes | None] = {}
        for section in _SECTIONS:
            old: Mapping[str, object] = getattr(self.schema, section)
            new: Mapping[str, object] = getattr(schema, section)
            changes |= {f"{section}/{name}": None for name in old.keys() - new.keys()}
            changes |= {
                f"{section}/{name}": msgspec.json.encode(entry)
                for name, entry in new.items()
                if old.get(name) is not entry
            }
        changes |= {f"dropped/{table.id}": b"" for table in dropped_between(self.schema, schema)}
        if not await asyncio.to_thread(self._entries.compare_and_set, self._revision, changes):
            raise TemporaryError("unavailable", "The schema changed meanwhile. Try again.")
        self._revision += 1
        self.schema = schema


def dropped_between(old: Schema, new: Schema) -> list[Table]:
    kept = {table.id for table in new.tables.values()}
    return [table for table in old.tables.values() if table.id not in kept]

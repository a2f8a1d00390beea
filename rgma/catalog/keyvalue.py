"""The catalog's storage: values by key, and one revision that every change raises."""

from collections.abc import Mapping
from pathlib import Path

from rgma.model.storage import disk_errors, open_database

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS revision AS SELECT 0 AS number
"""


class KeyValue:
    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA)

    def close(self) -> None:
        self._database.close()

    def revision(self) -> int:
        return int(self._database.execute("SELECT number FROM revision").fetchone()[0])

    def get_prefix(self, prefix: str) -> dict[str, bytes]:
        """The entries under a prefix, by the rest of their keys."""
        sql = "SELECT key, value FROM entries WHERE key >= ? AND key < ?"
        rows = self._database.execute(sql, [prefix, prefix + "\U0010ffff"])
        return {key.removeprefix(prefix): value for key, value in rows}

    def compare_and_set(self, revision: int, changes: Mapping[str, bytes | None]) -> bool:
        """Make all the changes if the catalog is still at `revision`. None deletes a key."""
        with disk_errors(), self._database as database:
            if not database.execute(
                "UPDATE revision SET number = number + 1 WHERE number = ?", [revision]
            ).rowcount:
                return False
            for key, value in changes.items():
                if value is None:
                    database.execute("DELETE FROM entries WHERE key = ?", [key])
                else:
                    database.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", [key, value])
        return True

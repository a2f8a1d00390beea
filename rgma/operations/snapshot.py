"""Reads a folder's databases as they were at one moment, whether or not its node is running.

A node can start from any state that a crash could leave. So a catalog and a journal that were both
current at some instant make a whole folder, with the files that this journal lists.
"""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rgma.catalog.catalog import Catalog
from rgma.catalog.declared import first_schema
from rgma.model.errors import TemporaryError
from rgma.server.node import installed_services
from rgma.store.journal import JournalReader
from rgma.store.segment import Entry

CATALOG, JOURNAL = "catalog.sqlite", "journal.sqlite"
ATTEMPTS = 100

Listing = dict[Path, Entry]  # By the path within the folder.


@dataclass(frozen=True)
class Snapshot:
    catalog: sqlite3.Connection
    journal: sqlite3.Connection


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """It sees no later commit. A node's journal grows meanwhile, so be brief."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)) as database:
        database.execute("BEGIN")
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield database


@contextmanager
def snapshot(folder: Path) -> Iterator[Snapshot]:
    for _ in range(ATTEMPTS):
        with (
            reading(folder / CATALOG) as catalog,
            reading(folder / JOURNAL) as journal,
            reading(folder / CATALOG) as later,
        ):
            if _revision(catalog) == _revision(later):
                yield Snapshot(catalog, journal)
                return
    raise too_busy(folder)


def too_busy(folder: Path) -> TemporaryError:
    return TemporaryError(
        "busy", f"{folder} changed under each of {ATTEMPTS} attempts to read it. Try again."
    )


def _revision(catalog: sqlite3.Connection) -> object:
    return catalog.execute("SELECT * FROM revisions ORDER BY number DESC LIMIT 1").fetchall()


def listing(journal: sqlite3.Connection) -> Listing:
    reader = JournalReader(journal)
    return {
        Path("segments", log.id, entry.file): entry
        for log in reader.logs()
        for entry in reader.entries(log.id)
    }


def listing_now(folder: Path) -> Listing:
    with reading(folder / JOURNAL) as journal:
        return listing(journal)


def copy_database(database: sqlite3.Connection, path: Path) -> None:
    """As one file, which can be read where nothing can be written."""
    with closing(sqlite3.connect(path)) as copy:
        database.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")


def decoded(database: sqlite3.Connection) -> Catalog:
    """A closed catalog. Opening one writes to it, so this opens a copy."""
    with TemporaryDirectory() as scratch:
        copy_database(database, path := Path(scratch, CATALOG))
        catalog = Catalog(path, first_schema([], installed_services()))
        asyncio.run(catalog.close())
    return catalog

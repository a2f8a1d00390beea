"""Tab completion: tables where one is due, and elsewhere the columns of the statement's tables first."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

import rgma
from rgma.cli.running import printable
from rgma.cli.shell.commands import COMMANDS
from rgma.cli.shell.lexing import Token, significant, tokens
from rgma.cli.shell.script import Script
from rgma.cli.shell.settings import FORMATS
from rgma.cli.shell.vocabulary import KEYWORDS, RESERVED, functions
from rgma.client import protocol
from rgma.model.errors import RgmaError
from rgma.model.formats import Format
from rgma.model.table import DEFAULT_VDB, METADATA

Choice = tuple[str, str]  # The text, and what it is.
Tables = dict[tuple[str, str], list[Choice]]  # Columns, by VDB and table.

_COLUMNS = """SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns
              ORDER BY table_schema, table_name, ordinal_position"""
_PATIENCE_SECONDS = 2
_TYPED = re.compile(r"(?<![\w.$])(?:(?:\w+\.)*(\w+)\.)?(\w*)\Z")
_TABLE_IS_DUE = re.compile(
    r"(\b(from|join|into|table|view|describe|summarize|checkpoint|archive \w+ on)\s+|\bhistory\s*\(\s*"
    r"|^(\\d|\.schema)\s+)\Z",
    re.IGNORECASE,
)
_LONGEST_CONTEXT = 300


class SqlCompleter(Completer):
    def __init__(self, db: rgma.Connection) -> None:
        self._db = db
        self._known: Tables | None = None

    def forget(self) -> None:
        """Anyone may change the schema, so it is read afresh for each statement that Tab is pressed in."""
        self._known = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        cursor = document.cursor_position
        begun = [s for s in Script(document.text).statements() if s.start <= cursor <= s.start + len(s.text)]
        sql, before = (begun[0].text, document.text[begun[0].start : cursor]) if begun else ("", "")
        typed, choices = self._choices(sql, before)
        for text, kind in dict(choices).items():
            if text.strip('"').lower().startswith(typed.lower()) and text.isprintable():
                yield Completion(text, -len(typed), display_meta=printable(kind))

    def _choices(self, sql: str, before: str) -> tuple[str, Iterable[Choice]]:
        if re.fullmatch(r"\\\w*", before):
            return before, [(command.names[0], command.summary) for command in COMMANDS]
        is_in_text = any(t.end == len(before) and t.kind in ("string", "comment") for t in tokens(before))
        if is_in_text or not (found := _TYPED.search(before, max(0, len(before) - _LONGEST_CONTEXT))):
            return "", []
        qualifier, typed, lead = found[1], found[2], before[: found.start()][-_LONGEST_CONTEXT:]
        if lead.strip() in (r"\format", ".mode"):
            return typed, [(name, "format") for name in FORMATS]
        if _TABLE_IS_DUE.search(lead):
            return typed, self._table_names(qualifier)
        if qualifier:
            return typed, [*self._columns(sql, qualifier), *self._table_names(qualifier)]
        keywords = [(word.lower() if typed.islower() else word, "") for word in sorted(KEYWORDS)]
        if not lead:
            return typed, keywords
        others = [*keywords, *((f"{name}(", "function") for name in functions())] if typed else []
        return typed, [*self._columns(sql, None), *others]

    def _table_names(self, vdb: str | None) -> Iterator[Choice]:
        for owner, table in self._tables():
            if owner.lower() == (vdb or DEFAULT_VDB).lower():
                yield _written(table), "table"
        if vdb is None:
            yield from ((f"{_written(owner)}.", "VDB") for owner, _ in self._tables() if owner != DEFAULT_VDB)
            yield "history(", "every row"

    def _columns(self, sql: str, qualifier: str | None) -> Iterator[Choice]:
        """Of the tables that the statement names or, if it has yet to name one, of all."""
        tables = {(vdb.lower(), name.lower()): columns for (vdb, name), columns in self._tables().items()}
        named = [(table, names) for table, names in _mentions(list(significant(sql))) if table in tables]
        if qualifier:
            chosen = [table for table, names in named if qualifier.lower() in names]
        else:
            chosen = [table for table, _ in named] or list(tables)
        for table in chosen:
            yield from tables[table]
        if chosen:
            yield from ((column.name, str(column.type).lower()) for column in METADATA)

    def _tables(self) -> Tables:
        if self._known is None:
            request = protocol.statement(_COLUMNS, format=Format.JSON, timeout=_PATIENCE_SECONDS)
            try:
                rows = json.loads(b"".join(self._db.send(request).chunks()))["rows"]
            except RgmaError:  # The statement itself will say what is wrong with the node.
                rows = []
            known: Tables = defaultdict(list)
            for vdb, table, column, type in rows:
                known[vdb, table].append((_written(column), type.lower()))
            self._known = known
        return self._known


def _mentions(found: list[Token]) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """Each word as if it named a table, with the names that would then qualify its columns."""
    words = [token.text.strip('"').lower() for token in found]
    for index, word in enumerate(words):
        vdb = words[index - 2] if index > 1 and words[index - 1] == "." else DEFAULT_VDB
        alias = [later for later in words[index + 1 : index + 4] if later not in (")", "as")][:1]
        yield (vdb, word), [word, *alias]


def _written(name: str) -> str:
    is_bare = name.isidentifier() and name.upper() not in RESERVED
    return name if is_bare else '"' + name.replace('"', '""') + '"'

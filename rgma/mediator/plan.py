"""A plan: the sources that a query reads, and the SQL that DuckDB runs over them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from rgma.language.literals import Parameter, parameter_literal
from rgma.model.table import Column, Table


class Mode(StrEnum):
    LATEST = "latest"
    HISTORY = "history"
    ON_DEMAND = "on demand"
    STORED = "stored"  # Every row in any file, for an erasure.
    STREAM = "stream"  # The rows that a subscription has just been given.


@dataclass(frozen=True)
class Source:
    table: Table
    mode: Mode
    hidden: tuple[Column, ...]  # Those that the query names.
    interval: "Plan | None" = None  # Gives `history`'s second argument.


@dataclass(frozen=True, eq=False)
class Plan:
    sql: str  # With a mark for each source and parameter. The sources come before all of the user's text.
    mark: str  # Random, so that no text of a user's can pass for one.
    sources: tuple[Source, ...]
    reads: frozenset[str]  # The folded names of the tables and views.

    def render(self, sources: Sequence[str], parameters: Sequence[Parameter]) -> str:
        def fill(found: re.Match[str]) -> str:
            number = int(found[2])
            return (
                f"({sources[number]})" if found[1] == "source" else parameter_literal(parameters[number - 1])
            )

        head, *marked = self.sql.split(self.mark)
        return "".join([head, *(_AFTER_MARK.sub(fill, piece, count=1) for piece in marked)])


_AFTER_MARK = re.compile(r"\A_(source|parameter)_([0-9]+)")

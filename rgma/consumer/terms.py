"""On whose behalf a query runs, and what answer they will take."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rgma.catalog.access import Rights, rights_of
from rgma.language.literals import Parameter, parameter_from_json, parameter_to_json
from rgma.mediator.placement import Stretch
from rgma.model.caller import Principal
from rgma.model.gaps import Gaps
from rgma.model.predicate import ALWAYS, Predicate, from_json, to_json
from rgma.model.table import Table

_SHARE_OF_TIME_LEFT = 0.8
_PARAMETER = re.compile(r"\$(\d+)")


@dataclass(slots=True)
class Terms:
    principal: Principal
    sql: str = ""
    parameters: Sequence[Parameter] = ()
    timeout: float | None = None
    partial: bool = False
    fresh: bool = False
    producers: list[str] | None = None
    stretch: Stretch | None = None  # The only rows to read.
    is_passed_on: bool = False  # By an archiver's or a child's query, so it goes no further whole.
    deletes: bool = False  # It picks rows for a DELETE.
    deadline: float | None = None  # By the event loop's time, if there is a timeout.
    gaps: Gaps = field(default_factory=Gaps)  # Set before the first row.
    # By table: a predicate by slot. Its rows are then just the stored ones that match, as if no others were.
    stored_only: Mapping[str, list[Any]] = field(default_factory=dict)

    @property
    def rights(self) -> Rights:
        return rights_of(self.principal, self.deletes)

    @property
    def is_narrowed(self) -> bool:
        """Whether its caller has chosen to leave out some stored rows."""
        return bool(self.producers) or any(only != to_json(ALWAYS) for only in self.stored_only.values())

    def only_of(self, table: Table) -> Predicate:
        tree = self.stored_only.get(table.id)
        return ALWAYS if tree is None else from_json(tree, table, by_slot=True)

    def wait_for_others(self) -> float | None:
        """Seconds that another node may take, so that there is time left to answer without it."""
        if self.deadline is None:
            return None
        return (self.deadline - asyncio.get_running_loop().time()) * _SHARE_OF_TIME_LEFT

    def asker(self, only_for: str | None = None) -> "Asker":
        """With `only_for`, parameters that this SQL lacks are NULL: they may be another table's values."""
        parameters = self.parameters
        if only_for is not None:
            used = set(_PARAMETER.findall(only_for))
            parameters = [value if str(n) in used else None for n, value in enumerate(parameters, 1)]
        return Asker(
            self.principal,
            msgspec.json.encode([parameter_to_json(value) for value in parameters]),
            dict(self.stored_only),
        )


class Asker(msgspec.Struct, frozen=True, array_like=True):
    """What another node needs of the terms."""

    principal: Principal
    parameters: bytes  # As JSON, which has integers of any size.
    stored_only: dict[str, list[Any]] = {}

    def terms(self, sql: str) -> Terms:
        parameters = [parameter_from_json(value, 0) for value in msgspec.json.decode(self.parameters)]
        return Terms(self.principal, sql, parameters, stored_only=self.stored_only)

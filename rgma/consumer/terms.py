"""On whose behalf a query runs, and what answer they will take."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from rgma.catalog.access import Rights, rights_of
from rgma.language.literals import Parameter, parameter_from_json, parameter_to_json
from rgma.mediator.placement import Stretch
from rgma.model.caller import Principal
from rgma.model.gaps import Gaps

_SHARE_OF_TIME_LEFT = 0.8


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

    @property
    def rights(self) -> Rights:
        return rights_of(self.principal, self.deletes)

    def wait_for_others(self) -> float | None:
        """Seconds that another node may take, so that there is time left to answer without it."""
        if self.deadline is None:
            return None
        return (self.deadline - asyncio.get_running_loop().time()) * _SHARE_OF_TIME_LEFT

    def asker(self) -> "Asker":
        return Asker(
            self.principal, msgspec.json.encode([parameter_to_json(value) for value in self.parameters])
        )


class Asker(msgspec.Struct, frozen=True, array_like=True):
    """What another node needs of the terms."""

    principal: Principal
    parameters: bytes  # As JSON, which has integers of any size.

    def terms(self, sql: str) -> Terms:
        parameters = [parameter_from_json(value, 0) for value in msgspec.json.decode(self.parameters)]
        return Terms(self.principal, sql, parameters)

"""Tables whose rows a function in this process makes, each time that they are read."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa

from rgma.bulk.types import arrow_type
from rgma.model.caller import Principal
from rgma.model.table import Table
from rgma.store.chunk import Chunk

# Gives the rows that a caller may see: stored values by column name.
Rows = Iterable[Mapping[str, Any]]
Measure = Callable[[Principal], Rows | Awaitable[Rows]]


async def measured(table: Table, measure: Measure, principal: Principal) -> Chunk:
    made = measure(principal)
    rows = list(await made if isinstance(made, Awaitable) else made)
    columns = {c.slot: pa.array([row[c.name] for row in rows], arrow_type(c.type)) for c in table.columns}
    return Chunk(pa.record_batch(columns), {})

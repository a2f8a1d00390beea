"""Answers a look-up through a view's join from the two tables' latest views in memory."""

from collections.abc import Sequence

import pyarrow as pa

from rgma.language.conditions import NotSimpleError, comparand
from rgma.language.literals import Parameter
from rgma.mediator.joined import JoinedLookUp
from rgma.mediator.plan import Source
from rgma.model.predicate import ALWAYS, columns_of, matches
from rgma.store.chunk import Chunk
from rgma.store.latest import Found
from rgma.store.store import Store
from rgma.store.versions import unexpired, values_of

_MOST_ROWS = 32  # Past this, DuckDB is quicker than a row at a time.


async def read_joined(
    store: Store, look_up: JoinedLookUp, parameters: Sequence[Parameter]
) -> pa.RecordBatch | None:
    """None if it takes DuckDB."""
    first, second = look_up.sources
    firsts, seconds = store[first.table].latest, store[second.table].latest
    assert firsts and seconds
    try:
        [parameter] = parameters
        found = await firsts.find_all(comparand(parameter, look_up.pinned), _MOST_ROWS)
    except (NotSimpleError, ValueError):
        return None
    if found is None:
        return None
    schema, now, batches = look_up.schema, store.clock.now(), []
    for row in filter(None, [_visible(each, first, now) for each in found]):
        key = tuple(values_of(row, look_up.link))
        if (other := seconds.find_now(key) or await seconds.find(key)) is None:
            return None
        if joined := _visible(other, second, now):
            sides = row, joined
            arrays = [sides[side].column(slot, type) for side, slot, type in look_up.slots]
            batches.append(pa.RecordBatch.from_arrays(arrays, schema=schema))
    if firsts.log.has_stores or seconds.log.has_stores:
        return None
    return (
        batches[0]
        if len(batches) == 1
        else pa.concat_batches([pa.RecordBatch.from_pylist([], schema), *batches])
    )


def _visible(found: Found, source: Source, now: int) -> Chunk | None:
    row = unexpired(found[0].slice(found[1], 1).without_tombstones(), source.table, now)
    if not len(row) or source.allowed == ALWAYS:
        return row or None
    values = {column.slot: values_of(row, column)[0] for column in columns_of(source.allowed)}
    return row if matches(source.allowed, values) else None

"""Stores the points that collectors send, and makes their tables and columns as the caller.

A collector drops a batch that is refused, and sends one again that has failed. So a measurement that
does not fit keeps no other out, and a failure that may pass stores nothing at all.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from rgma.engine.call import Call
from rgma.engine.engine import Engine
from rgma.engine.publishing import Staged
from rgma.files import line_protocol
from rgma.files.line_protocol import TIME, Measurement
from rgma.model.caller import Principal
from rgma.model.errors import PermanentError, RgmaError
from rgma.model.table import Name, identifier

_MOST_NAMED = 5


async def make_vdb(engine: Engine, principal: Principal, vdb: str) -> None:
    if vdb.lower() not in engine.catalog.schema.vdbs:
        await engine.execute(Call(principal, f"CREATE SCHEMA {identifier(vdb)}"))


async def write_points(
    engine: Engine, principal: Principal, vdb: str, text: Callable[[], bytes], precision: str, is_small: bool
) -> None:
    """`text` may block unless the write `is_small`."""
    call, publishing, now = Call(principal), engine.publishing, engine.store.clock.now() * 1000
    measurements = await publishing.decoded(lambda: line_protocol.read(text(), precision, now), is_small)
    if measurements:
        await make_vdb(engine, principal, vdb)
    staged: list[Staged] = []
    refused: dict[Name, RgmaError] = {}
    for measurement in measurements:
        name = Name(vdb, measurement.name)
        try:
            time = await _make_room(engine, principal, name, measurement)
            staged.append(await publishing.staged(call, name, partial(measurement.batches, time), is_small))
        except PermanentError as error:
            refused[name] = error
    # Begun together, they share one commit.
    await asyncio.gather(*[publishing.append(call, table, payloads, {}) for table, payloads in staged])
    if refused:
        raise _refusal(refused, len(staged))


async def _make_room(engine: Engine, principal: Principal, name: Name, measurement: Measurement) -> str:
    """Gives the name of the column for the points' times."""
    if measurement.fault:
        raise measurement.fault
    await engine.hear_of(name)
    if not engine.catalog.schema.find(name):
        await engine.execute(Call(principal, measurement.definition().create(name)))
    table = engine.writable(principal, name)
    time = table.stamp.name if table.time else TIME
    if alter := measurement.definition(time).extend(name, table.by_name):
        try:
            await engine.execute(Call(principal, alter))
        except PermanentError as error:
            raise PermanentError(error.code, f"{error} The points need: {alter:.300}.") from None
    return time


def _refusal(refused: dict[Name, RgmaError], stored: int) -> PermanentError:
    causes = " ".join(f"{name}: {error}" for name, error in list(refused.items())[:_MOST_NAMED])
    if not stored:
        return PermanentError(next(iter(refused.values())).code, causes)
    counts = f"{len(refused)} of {len(refused) + stored} measurements"
    # Always 400: a collector would send the stored ones again after a 403.
    return PermanentError("invalid_data", f"A partial write: all is stored but {counts}. {causes}")

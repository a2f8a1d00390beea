"""A short cut for the commonest query between nodes: one key, which only one node can have.

It gives up at the first doubt, and the query then takes the usual way.
"""

import asyncio
from collections.abc import Sequence

import msgspec
import pyarrow as pa

from rgma.bulk.ipc import from_ipc
from rgma.catalog.directory import State
from rgma.catalog.keyvalue import Revision
from rgma.catalog.membership import Membership
from rgma.catalog.replication import BRIEF_PATIENCE
from rgma.consumer.provenance import checked_batch
from rgma.consumer.terms import Asker, Terms
from rgma.mediator.simple import SimpleSelect
from rgma.model.errors import RgmaError
from rgma.peer.network import Operation


class LookUp(msgspec.Struct, frozen=True, array_like=True):
    schema: Revision
    sql: str
    asker: Asker


# The reply is the rows, or None if they take DuckDB, and the revision of that node's catalog.
LOOK_UP = Operation[LookUp, None, tuple[memoryview | None, Revision]](
    "look up", LookUp, None, tuple[memoryview | None, Revision]
)


def only_holder(membership: Membership, select: SimpleSelect, key: Sequence[object]) -> str | None:
    """This node, if none has the key."""
    directory = membership.catalog.directory
    if select.table.is_measured:
        host = directory.named(key[0])
        return host.id if host and host.state is State.UP else None
    holders = directory.holders(select.table)
    match holders.with_key(key):
        case []:
            return membership.me.id
        case [node] if directory.nodes[node].state is State.UP and holders.holdings[node].on_demand is None:
            return None if directory.nodes[node].is_worker else node
    return None


async def is_catalog_current(membership: Membership) -> bool:
    revision = membership.catalog.revision
    return await membership.replication.try_to_catch_up() and membership.catalog.revision == revision


async def look_up_at(
    membership: Membership, node: str, select: SimpleSelect, sql: str, terms: Terms
) -> pa.RecordBatch | None:
    catalog, replication = membership.catalog, membership.replication
    request, revision = LookUp(catalog.schema_revision, sql, terms.asker()), catalog.revision
    asks_keeper = not (replication.has_original or replication.is_original_at(node))
    confirming = asyncio.create_task(is_catalog_current(membership)) if asks_keeper else None
    try:
        rows, theirs = await membership.network.call(node, LOOK_UP, request, patience=BRIEF_PATIENCE)
        is_current = await confirming if confirming else replication.has_original or theirs == revision
        if not (rows and is_current):
            return None
        if (source := catalog.directory.nodes[node]).is_worker:
            asked = select.projection
            assert asked
            return checked_batch(rows, source, select.table, asked.schema, asked.columns)
        return from_ipc(rows)
    except RgmaError:
        return None
    finally:
        if confirming:
            confirming.cancel()

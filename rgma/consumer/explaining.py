"""EXPLAIN: which nodes are asked what, and why the others are not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from rgma.catalog.directory import Directory, Node, State
from rgma.consumer.gathering import Outcome
from rgma.consumer.snapshot import Snapshot
from rgma.mediator.placement import Placement, Scope
from rgma.mediator.plan import Mode, Source
from rgma.store.segment import Segment


class Step(NamedTuple):
    step: str
    node: str
    detail: str
    rows: int | None = None
    bytes: int | None = None
    seconds: float | None = None


def as_batch(steps: Sequence[Step], *, analyze: bool) -> pa.RecordBatch:
    types = [pa.string()] * 3 + [pa.int64(), pa.int64(), pa.float64()] * analyze
    return pa.record_batch(
        {
            name: pa.array([s[n] for s in steps], type)
            for n, (name, type) in enumerate(zip(Step._fields, types, strict=False))
        }
    )


def local_step(snapshot: Snapshot, node: str) -> Step:
    files = [part for part in snapshot.parts if isinstance(part, Segment)]
    on_disk, total = sum(map(len, files)), sum(map(len, snapshot.parts))
    size = f"{on_disk:,} rows in {len(files)} segments, {total - on_disk:,} in memory"
    return Step("ask", node, f"{snapshot.source}: {size}")


def remote_steps(outcome: Outcome, directory: Directory) -> Iterator[Step]:
    if node := outcome.forwarded_to:
        reply, name = outcome.replies.get(node), directory.nodes[node].name
        measures = (reply.spools[0].rows, reply.spools[0].nbytes, reply.seconds) if reply else ()
        yield Step("forward", name, "the whole query", *measures)
    for number, (source, placement) in enumerate(zip(outcome.plan.sources, outcome.placements, strict=False)):
        if outcome.pieces or outcome.snapshots or any(scope.archive for _, scope in placement.asks):
            yield from _asks(outcome, number, directory)
        asked = {node for node, _ in placement.asks}
        if source.table.per_node or not source.table.on_demand:
            for other in sorted(directory.nodes.values(), key=lambda node: node.name):
                if other.id not in asked and (reason := _why_not(other, source, placement, directory)):
                    yield Step("skip", other.name, f"{source}: {reason}")


def _asks(outcome: Outcome, number: int, directory: Directory) -> Iterator[Step]:
    source = outcome.plan.sources[number]
    for node, scope in outcome.placements[number].asks:
        name, reply = directory.nodes[node].name, outcome.replies.get(node)
        pieces = outcome.pieces.get(node, [])
        which = next(
            (n for n, (of, piece) in enumerate(pieces) if of == number and piece.scope == scope), None
        )
        detail = (
            f"{source}{_whence(scope, outcome)}: {'read in place' if which is None else pieces[which][1].sql}"
        )
        if reply and which is not None:
            yield Step(
                "ask", name, detail, reply.spools[which].rows, reply.spools[which].nbytes, reply.seconds
            )
        else:
            yield Step("ask", name, detail)


def _whence(scope: Scope, outcome: Outcome) -> str:
    names = {archive.id: str(archive.name) for archive in outcome.route.schema.archives.values()}
    taken = f", less what is in {', '.join(names[id] for id in scope.taken)}" if scope.taken else ""
    return (f", from archive {names[scope.archive]}" if scope.archive else "") + taken


def _why_not(node: Node, source: Source, placement: Placement, directory: Directory) -> str | None:
    if note := placement.notes.get(node.id):
        return note
    if reason := placement.gaps.missing.get(node.name):
        return f"missing, as {reason}"
    if node.state in (State.FORGOTTEN, State.LOST):
        return None
    if node.id not in directory.holdings.get(source.table.id, ()):
        return "it has no rows of the table"
    columns = " on the key" if source.mode is Mode.LATEST else ""
    return f"its producers rule out the query's conditions{columns}"

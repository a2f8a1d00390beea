"""Which labels a table's stored rows have, and how much disk those of each take."""

from collections import Counter
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import pyarrow as pa

from rgma.store.parts import Part
from rgma.store.segment import Segment

Labels = tuple[str, ...]

_known: WeakKeyDictionary[Segment, Counter[Labels]] = WeakKeyDictionary()


def disk_use(parts: Iterable[Part], slots: Sequence[str]) -> dict[Labels, int]:
    """Blocks. In bytes, with the labels of the latest writes last."""
    used: dict[Labels, int] = {}
    for part in parts:
        if isinstance(part, Segment) and part not in _known:
            _known[part] = _row_counts(part, slots)
        for labels, rows in (_known[part] if isinstance(part, Segment) else _row_counts(part, slots)).items():
            used[labels] = used.pop(labels, 0) + part.disk_bytes * rows // len(part)
    return used


def _row_counts(part: Part, slots: Sequence[str]) -> Counter[Labels]:
    counts: Counter[Labels] = Counter()
    for chunk in part.chunks(slots, encoded=True):
        if varying := [slot for slot in slots if chunk.varies(slot)]:
            groups = pa.table(chunk.batch).group_by(varying, use_threads=False).aggregate([([], "count_all")])
            rows = groups.to_pylist()
        else:
            rows = [{"count_all": len(chunk)}]
        for row in rows:
            counts[tuple(row.get(slot, chunk.constants.get(slot)) for slot in slots)] += row["count_all"]
    return counts

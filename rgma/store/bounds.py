"""What a segment's statistics promise of all its rows."""

from functools import lru_cache
from weakref import WeakKeyDictionary

import pyarrow.parquet as pq

from rgma.model.overlap import implies
from rgma.model.predicate import ALWAYS, And, Compare, IsNull, Or, Predicate, columns_of
from rgma.model.table import Column
from rgma.model.types import INTEGER_BITS, TEXTS
from rgma.store.parts import Part
from rgma.store.segment import Segment

_known: WeakKeyDictionary[Segment, dict[Column, Predicate]] = WeakKeyDictionary()
_implies = lru_cache(4096)(implies)


def all_match(part: Part, predicate: Predicate) -> bool:
    """Blocks. False if unsure."""
    if not isinstance(part, Segment):
        return False
    known, columns = _known.setdefault(part, {}), columns_of(predicate)
    for column in columns - known.keys():
        known[column] = _bounds(part, column)
    return _implies(And(tuple(known[column] for column in columns)), predicate)


def _bounds(segment: Segment, column: Column) -> Predicate:
    """Only of text and integers: a float's statistics leave out NaN."""
    kind, stored = column.type.kind, segment.entry.columns.get(column.slot)
    if kind in TEXTS and not stored and isinstance(value := segment.entry.constants.get(column.slot), str):
        return Compare(column, "=", value)
    if not stored or not (kind in TEXTS or kind in INTEGER_BITS):
        return ALWAYS
    segment.verify()
    footer = pq.read_metadata(segment.path)
    index = footer.schema.names.index(stored.name)
    groups = [footer.row_group(n).column(index).statistics for n in range(footer.num_row_groups)]
    if not groups or not all(group and group.has_min_max and group.has_null_count for group in groups):
        return ALWAYS
    least, most = min(group.min for group in groups), max(group.max for group in groups)
    if type(least) is not (str if kind in TEXTS else int):  # The column had another type then.
        return ALWAYS
    within = And((Compare(column, ">=", least), Compare(column, "<=", most)))
    return Or((within, IsNull(column))) if any(group.null_count for group in groups) else within

"""The narrowest type that loses nothing of a column, judged from every one of its values."""

from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rgma.bulk.coerce import coerce_array
from rgma.bulk.spellings import DATE_HABITS, NUMBER_HABITS, Habit, habits_shown, respelled
from rgma.model.errors import RgmaError
from rgma.model.table import Column
from rgma.model.types import TIMES, TIMESTAMPS, ColumnType, Kind

TEXT = ColumnType(Kind.VARCHAR)

_SAMPLE = 1024
_MOST_DIGITS = 38
_ALWAYS_EXACT = 15  # Digits that a DOUBLE holds.
# 0870 and +441235 are codes, which a number would change.
_WHOLE = "-?(?:0|[1-9][0-9]*)"
_PLAIN = rf"(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)"
_PATTERNS = {
    Kind.BIGINT: _WHOLE,
    Kind.DECIMAL: _PLAIN,
    Kind.DOUBLE: rf"(?i){_PLAIN}(?:e[+-]?[0-9]{{1,3}})?|nan|[+-]?inf(?:inity)?",
    Kind.BOOLEAN: "(?i)true|false",
    Kind.DATE: "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    Kind.TIMESTAMP: "[0-9]{4}-[0-9]{2}-[0-9]{2}.*",
    Kind.TIMESTAMP_NS: "[0-9]{4}-[0-9]{2}-[0-9]{2}.*",
    Kind.TIME: "[0-9]{2}:[0-9]{2}:[0-9.]+",
}
_NUMBERS = [Kind.BIGINT, Kind.DECIMAL, Kind.DOUBLE]  # Each has all the spellings of those before it.
_INSTANTS = [Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMP_NS]


class Guess:
    def __init__(self) -> None:
        self.is_respelled = False
        self._kinds: set[Kind] = set()
        self._fits_double = True
        self._whole_digits = self._scale = 0

    @property
    def is_empty(self) -> bool:
        return not self._kinds

    @property
    def is_text(self) -> bool:
        kinds = self._kinds
        return Kind.VARCHAR in kinds or not (len(kinds) < 2 or kinds <= {*_NUMBERS} or kinds <= {*_INSTANTS})

    def type(self, *, may_get_fractions: bool = False) -> ColumnType:
        if self.is_text or self.is_empty:
            return TEXT
        kind = max(self._kinds, key=list(_PATTERNS).index)
        if kind not in _NUMBERS or (kind is Kind.BIGINT and not (may_get_fractions and self._fits_double)):
            return ColumnType(kind)
        if self._fits_double and (kind is not Kind.DECIMAL or self._scale or self._whole_digits < 19):
            return ColumnType(Kind.DOUBLE)
        if kind is Kind.DECIMAL and self._whole_digits + self._scale <= _MOST_DIGITS:
            return ColumnType(Kind.DECIMAL, _MOST_DIGITS, self._scale)
        return TEXT

    def add_text(self) -> None:
        self._kinds.add(Kind.VARCHAR)

    def add(
        self, texts: pa.Array, habits: frozenset[Habit] = frozenset(), *, are_strings: bool = False
    ) -> None:
        """Cells may be spelled with those `habits`. Strings, unlike cells, are never numbers or truths."""
        if self.is_text:
            return
        texts = texts.drop_null()
        if len(pc.unique(texts[:_SAMPLE])) < _SAMPLE // 2:  # Then it pays to look at each value once.
            texts = pc.unique(texts)
        texts = pc.ascii_trim_whitespace(texts)
        if len(texts) and not pc.min(sizes := pc.binary_length(texts)).as_py():
            texts = texts.filter(sizes.cast(pa.bool_()))
        if not len(texts):
            return
        kinds = [*_INSTANTS, Kind.TIME] if are_strings else list(_PATTERNS)
        kind = _kind_of(texts, kinds)
        for group, group_kinds in ((NUMBER_HABITS, _NUMBERS), (DATE_HABITS, _INSTANTS)):
            # The first value spares most columns of text the work.
            if (
                kind is None
                and habits & group
                and _kind_of(_respelled(texts[:1], group, habits), group_kinds)
            ):
                kind = _kind_of(plain := _respelled(texts, group, habits), group_kinds)
                texts, self.is_respelled = (plain, True) if kind else (texts, self.is_respelled)
        self._kinds.add(kind or Kind.VARCHAR)
        if kind in _NUMBERS:
            self._measure(texts, kind)

    def _measure(self, numbers: pa.Array, kind: Kind) -> None:
        sizes = pc.binary_length(numbers)
        wholes = sizes
        if kind is Kind.DECIMAL:
            points = pc.find_substring(numbers, ".")
            wholes = pc.if_else(pc.less(points, 0), sizes, points)
            self._scale = max(self._scale, pc.max(pc.subtract(sizes, wholes)).as_py() - 1)
        if kind is not Kind.DOUBLE:
            digits = pc.subtract(wholes, pc.starts_with(numbers, "-").cast(pa.int32()))
            self._whole_digits = max(self._whole_digits, pc.max(digits).as_py())
        if self._fits_double:
            in_doubt = pc.greater(sizes, _ALWAYS_EXACT)
            if kind is Kind.DOUBLE:
                in_doubt = pc.or_(in_doubt, pc.match_substring_regex(numbers, "[eE][+-]?[0-9]{3}"))
            self._fits_double = not in_doubt.true_count or _are_doubles(numbers.filter(in_doubt))


def _respelled(texts: pa.Array, group: frozenset[Habit], allowed: frozenset[Habit]) -> pa.Array:
    """Either reading of a value in doubt gives a type that holds the other."""
    shown = habits_shown(texts, group)
    if shown - allowed:
        return texts
    return respelled(texts, group, partial(min, shown or group & allowed, key=lambda habit: habit.value))


def _kind_of(texts: pa.Array, kinds: list[Kind]) -> Kind | None:
    return next((kind for kind in kinds if _all_like(texts[:1], kind) and _are_all(texts, kind)), None)


def _are_all(texts: pa.Array, kind: Kind) -> bool:
    """A column takes more spellings than the patterns do, but for timestamps, and fewer values."""
    if kind not in TIMESTAMPS and not _all_like(texts, kind):
        return False
    if kind in TIMES or (kind is Kind.BIGINT and pc.max(pc.binary_length(texts)).as_py() > _ALWAYS_EXACT):
        try:
            coerce_array(texts, Column("", "", ColumnType(kind)))
        except RgmaError:
            return False
    return True


def _all_like(texts: pa.Array, kind: Kind) -> bool:
    return not pc.match_substring_regex(texts, f"^(?:{_PATTERNS[kind]})$").false_count


def _are_doubles(numbers: pa.Array) -> bool:
    """Whether each comes back from a DOUBLE, printed in the fewest digits or in as many as it had."""
    others = numbers.filter(pc.not_equal(numbers, numbers.cast(pa.float64()).cast(pa.string())))
    return all(map(_is_double, others.to_pylist()))


def _is_double(text: str) -> bool:
    exact, double = Decimal(text), float(text)
    return exact in (Decimal(repr(double)), Decimal(f"{double:.{len(exact.as_tuple().digits)}g}"))

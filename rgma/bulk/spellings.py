"""Numbers and dates as people write them: 1,5 and 1,234.5, 31.01.2027 and Jan 31, 2027.

Most can be read in only one way. For 1,234 and 01/02/2027, the other values of the column tell which is
meant, or else those of the file. If they do not, the value is refused.
"""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rgma.bulk.buffers import bytes_outside
from rgma.bulk.coerce import coerce_array
from rgma.bulk.lines import on_line
from rgma.model.errors import PermanentError, RgmaError, quoted
from rgma.model.table import Column
from rgma.model.types import NUMBERS, TEXTS, TIMESTAMPS, Kind


class Habit(Enum):
    DECIMAL_COMMA = 1
    DECIMAL_POINT = 2
    DAY_FIRST = 3
    MONTH_FIRST = 4


NUMBER_HABITS = frozenset({Habit.DECIMAL_COMMA, Habit.DECIMAL_POINT})
DATE_HABITS = frozenset({Habit.DAY_FIRST, Habit.MONTH_FIRST})
_HABITS = dict.fromkeys(NUMBERS, NUMBER_HABITS) | dict.fromkeys([*TIMESTAMPS, Kind.DATE], DATE_HABITS)

_GLANCE = 64
_GROUP = "[1-9][0-9]{0,2}"
_WITH_COMMA = rf"^[+-]?(?:[0-9]+|{_GROUP}(?:\.[0-9]{{3}})+),[0-9]+(?:[eE][+-]?[0-9]+)?$"
_COMMAS_BETWEEN = rf"^[+-]?{_GROUP}(?:,[0-9]{{3}})+(?:\.[0-9]+)?$"
_POINT_BETWEEN = rf"^[+-]?{_GROUP}\.[0-9]{{3}}$"
_WITH_POINT = r"^[+-]?[0-9]*\.[0-9]+$"
_NO_BREAK = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]([0-9]{3})"
_PAST_TWELVE, _UP_TO_TWELVE = "(?:1[3-9]|2[0-9]|3[01])", "(?:0?[1-9]|1[0-2])"
_PROOFS = {
    Habit.DAY_FIRST: rf"^{_PAST_TWELVE}[/-]{_UP_TO_TWELVE}[/-][0-9]{{4}}",
    Habit.MONTH_FIRST: rf"^{_UP_TO_TWELVE}[/-]{_PAST_TWELVE}[/-][0-9]{{4}}",
}

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, None)}
_CLOCK = (
    r"(?:(?:,? +|T)(?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:\.\d+)?)?)(?:\s?(?P<half>[ap])m)?(?P<zone>.*))?"
)
_DATES = [
    re.compile(date + _CLOCK, re.IGNORECASE)
    for date in (
        r"(?P<day>\d\d?)(?P<either>[/-])(?P<month>\d\d?)[/-](?P<year>\d{4})",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<year>\d{4})[/.-](?P<month>\d\d?)[/.-](?P<day>\d\d?)",
        r"(?:[a-z]{3}, )?(?P<day>\d\d?)[ -](?P<month>[a-z]{3,9})[ -](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]


class Surveyed(NamedTuple):
    """Some cells of one column."""

    column: Column
    texts: pa.Array
    line_of: Callable[[int], int]


class Spellings:
    """Reads one file's cells. Only a cell that is in doubt makes it `survey` them all."""

    def __init__(self, survey: Callable[[], Iterable[Surveyed]], suggests_commas: bool = False) -> None:
        """`suggests_commas`: its layout is one that usually comes with decimal commas."""
        self._survey, self._suggests_commas = survey, suggests_commas

    def coerce(self, texts: pa.Array, column: Column) -> pa.Array:
        try:
            values = coerce_array(texts, column)
        except RgmaError as error:
            if error.code != "invalid_value" or column.type.kind in (*TEXTS, Kind.BLOB):
                raise
        else:
            if self._suggests_commas and column.type.kind in NUMBERS and _may_be_thousands(texts):
                self._habit(column, NUMBER_HABITS)  # Raises unless the rest of the file settles it.
            return values
        if habits := _HABITS.get(column.type.kind):
            texts = respelled(texts, habits, partial(self._habit, column, habits))
        return coerce_array(pc.if_else(pc.equal(pc.ascii_trim_whitespace(texts), ""), None, texts), column)

    def _habit(self, column: Column, habits: frozenset[Habit]) -> Habit | None:
        shown = self._shown.get(column.slot) or set().union(*self._shown.values()) & habits
        return next(iter(shown)) if len(shown) == 1 else None

    @cached_property
    def _shown(self) -> dict[str, set[Habit]]:
        shown: dict[str, set[Habit]] = {}
        doubts: dict[str, tuple[str, int]] = {}  # A value and its line.
        for column, texts, line_of in self._survey():
            if habits := _HABITS.get(column.type.kind):
                shown.setdefault(column.slot, set()).update(found := habits_shown(texts, habits))
                may_be_grouped = habits is NUMBER_HABITS and not (
                    Habit.DECIMAL_POINT in found or column.slot in doubts
                )
                if may_be_grouped and (row := _first(_like(texts, _POINT_BETWEEN))) is not None:
                    doubts[column.slot] = texts[row].as_py(), line_of(row)
        in_file = set().union(*shown.values())
        if Habit.DECIMAL_COMMA in in_file:
            cause = "the file has decimal commas. Save it with no thousands separators"
        elif self._suggests_commas and Habit.DECIMAL_POINT not in in_file:
            cause = "the file has semicolons. Save it with tabs, and no thousands separators"
        else:
            return shown
        for slot, (text, line) in doubts.items():
            if Habit.DECIMAL_POINT not in shown[slot]:
                raise on_line(
                    line, PermanentError("invalid_data", f"{quoted(text)} may be thousands, as {cause}.")
                )
        return shown


def _like(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern)


def _may_be_thousands(texts: pa.Array) -> bool:
    if Habit.DECIMAL_POINT in habits_shown(texts[:_GLANCE], NUMBER_HABITS):
        return False
    return bool(_like(texts, _POINT_BETWEEN).true_count)


def _first(flags: pa.Array) -> int | None:
    return pc.index(flags, True).as_py() if flags.true_count else None


def _tidied(texts: pa.Array) -> pa.Array:
    if bytes_outside(texts, bytes(range(128))):
        texts = pc.replace_substring_regex(texts, _NO_BREAK, r"\1")
        texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    return pc.ascii_trim_whitespace(texts)


def habits_shown(texts: pa.Array, habits: frozenset[Habit]) -> set[Habit]:
    """Those that some value can only have been written in."""
    texts = _tidied(pc.unique(texts))
    if habits is DATE_HABITS:
        return {habit for habit, proof in _PROOFS.items() if _like(texts, proof).true_count}
    with_comma, grouped = _like(texts, _WITH_COMMA), _like(texts, _COMMAS_BETWEEN)
    with_point = pc.and_not(_like(texts, _WITH_POINT), _like(texts, _POINT_BETWEEN))
    proofs = {
        Habit.DECIMAL_COMMA: pc.and_not(with_comma, grouped),
        Habit.DECIMAL_POINT: pc.or_(with_point, pc.and_not(grouped, with_comma)),
    }
    return {habit for habit, proof in proofs.items() if proof.true_count}


def respelled(texts: pa.Array, habits: frozenset[Habit], habit: Callable[[], Habit | None]) -> pa.Array:
    """The texts as a column reads them. What is no number or date is left for it to refuse."""
    distinct = texts.dictionary_encode()
    respell = _plain_numbers if habits is NUMBER_HABITS else _plain_dates
    try:
        return respell(_tidied(distinct.dictionary), habit).take(distinct.indices)
    except _InDoubtError as doubt:
        index, readings = doubt.args
        message = f"{quoted(distinct.dictionary[index].as_py())} may be {readings}."
        raise PermanentError("invalid_value", message, pc.index(distinct.indices, index).as_py()) from None


class _InDoubtError(Exception):
    """Which value, and its readings."""


def _plain_numbers(texts: pa.Array, habit: Callable[[], Habit | None]) -> pa.Array:
    with_comma, grouped = _like(texts, _WITH_COMMA), _like(texts, _COMMAS_BETWEEN)
    if with_comma.true_count:
        meant = habit()
        if meant is None and (index := _first(pc.and_(with_comma, grouped))) is not None:
            raise _InDoubtError(
                index, "a fraction or thousands. Save it with no thousands separators and a decimal point"
            )
        if meant is Habit.DECIMAL_POINT:
            with_comma = pc.and_not(with_comma, grouped)
    fractions = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    return pc.if_else(with_comma, fractions, pc.if_else(grouped, pc.replace_substring(texts, ",", ""), texts))


def _plain_dates(texts: pa.Array, habit: Callable[[], Habit | None]) -> pa.Array:
    def plain(index: int, text: str) -> str:
        if (found := next(filter(None, (date.fullmatch(text) for date in _DATES)), None)) is None:
            return text
        day, month = int(found["day"]), found["month"].lower()
        month = int(month) if month.isdecimal() else _MONTHS.get(month)
        if month is None:
            return text
        if "either" in found.re.groupindex and day <= 12 and day != month:
            if (meant := Habit.MONTH_FIRST if month > 12 else habit()) is None:
                raise _InDoubtError(index, "day first or month first. Write dates as YYYY-MM-DD")
            day, month = (month, day) if meant is Habit.MONTH_FIRST else (day, month)
        date = f"{found['year']}-{month:02}-{day:02}"
        if found["hour"] is None:
            return date
        hour = int(found["hour"])
        if found["half"] and hour <= 12:
            hour = hour % 12 + 12 * (found["half"].lower() == "p")
        return f"{date} {hour:02}{found['minutes']}{found['zone'].replace('GMT', 'UTC')}"

    return pa.array([plain(*numbered) for numbered in enumerate(texts.to_pylist())], pa.string())

"""Rows on their way into a batch: stamped, checked and written as JSON lines. No I/O."""

import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from rgma.client.wire import is_null, json_stored, json_value
from rgma.model import predicate as predicates
from rgma.model.errors import PermanentError, quoted
from rgma.model.table import TIMESTAMP, Column, Name, Table
from rgma.model.types import INTEGER_BITS, TEXTS, ColumnType, Kind

# Without a table's description, nobody knows whether a row gives its own timestamp. So the moment of
# its insertion waits under this name, which never reaches the node.
INSERTED_AT = "RgmaInsertedAt"

now = partial(datetime.now, UTC)
_encode_lines = msgspec.json.Encoder().encode_lines
_PLAIN_ZONES = (UTC, None)
_LARGEST = {Kind.REAL: 3.4e38, Kind.DOUBLE: sys.float_info.max}


def plain_line(row: Mapping[str, Any]) -> bytes:
    try:
        return _encode_lines([{name: json_value(value) for name, value in row.items()}])
    except UnicodeEncodeError as error:
        raise PermanentError("invalid_value", f"{quoted(error.object)} is not valid Unicode.") from None


def unchecked_line(row: Mapping[str, Any]) -> bytes:
    return plain_line({**by_name(row), INSERTED_AT: now()})


def by_name(row: Any) -> dict[str, Any]:
    if isinstance(row, Mapping) and all(isinstance(name, str) for name in row):
        return {str(name): value for name, value in row.items()}
    raise PermanentError("invalid_value", f"A row is a dict from column names to values, not {quoted(row)}.")


class Checker:
    """Holds rows to what the node said of a table and of a producer's predicate.

    `careful_line` is the rule. `line` gives the same verdicts several times faster, by letting msgspec
    pass the values that plainly fit and leaving every row that it doubts to the rule.
    """

    def __init__(self, description: Mapping[str, Any], where: str | None) -> None:
        self.description = description
        self.table = table = described_table(description)
        tree = description.get("predicate")
        self.predicate = predicates.from_json(tree, table) if tree else predicates.ALWAYS
        self._where = where
        self._stamp_names = {TIMESTAMP.name.lower(), table.stamp.name.lower()}
        self._writable = lru_cache(64)(table.writable)
        columns = list({**table.by_slot, table.stamp.slot: table.stamp}.values())
        self._plain_row = _plain_row_type(columns, table.stamp)
        self._loose = [
            (column.slot, column, column.type.kind is Kind.TIMESTAMP)
            for column in columns
            if _plain_type(column.type) is None
        ]
        self._satisfies = self._remembering_test()

    def line(self, row: Mapping[str, Any]) -> bytes:
        if self._plain_row is None:
            return self.careful_line(row)
        try:
            plain = msgspec.convert(row, self._plain_row)
            for slot, column, takes_datetime in self._loose:
                value = getattr(plain, slot)
                if takes_datetime and type(value) is datetime and value.tzinfo in _PLAIN_ZONES:
                    continue
                if value is not None:
                    setattr(plain, slot, json_stored(column.coerce(value), column.type))
                elif column.not_null or column is TIMESTAMP:
                    return self.careful_line(row)
            if self._satisfies is None or self._satisfies(plain):
                return _encode_lines((plain,))
        except (msgspec.ValidationError, ValueError, TypeError, PermanentError):
            pass
        return self.careful_line(row)

    def careful_line(self, row: Mapping[str, Any]) -> bytes:
        given = self.stamped(row)
        values = {
            column: column.coerce(None if is_null(value) else value)
            for column, value in zip(self._writable(tuple(given)), given.values(), strict=True)
        }
        if values[self.table.stamp] is None:
            values[TIMESTAMP] = TIMESTAMP.coerce(now())
        self.check_predicate({column.slot: value for column, value in values.items()})
        given_values = {
            c.name: json_stored(value, c.type) for c, value in values.items() if value is not None
        }
        return _encode_lines([given_values])

    def stamped(self, row: Mapping[str, Any]) -> dict[str, Any]:
        given = by_name(row)
        inserted_at = given.pop(INSERTED_AT, None)
        if not self.is_stamp_among(given):
            given[self.table.stamp.name] = inserted_at or now()
        return given

    def is_stamp_among(self, names: Iterable[str]) -> bool:
        return not self._stamp_names.isdisjoint(map(str.lower, names))

    def check_predicate(self, stored: Mapping[str, Any], row: int | None = None) -> None:
        if not predicates.matches(self.predicate, stored):
            found = ", ".join(
                f"{column.name} is {quoted(json_stored(stored.get(column.slot), column.type))}"
                for column in sorted(predicates.columns_of(self.predicate), key=attrgetter("name"))
            )
            raise PermanentError(
                "invalid_value",
                f"Cannot insert into {self.table.name}: {found}, but this producer declared {self._where}. "
                "Correct the row, or publish it through a producer whose predicate covers it.",
                row,
            )

    def _remembering_test(self) -> Callable[[Any], bool] | None:
        """The predicate as a test of a plain row. Most rows repeat the values that it reads."""
        if self.predicate == predicates.ALWAYS:
            return None
        columns = [*predicates.columns_of(self.predicate)] or [self.table.stamp]
        values_of = attrgetter(*(column.slot for column in columns))

        @lru_cache(4096)
        def test(values: Any) -> bool:
            pairs = zip(columns, values if len(columns) > 1 else [values], strict=True)
            return predicates.matches(self.predicate, {c.slot: c.coerce(value) for c, value in pairs})

        return lambda plain: test(values_of(plain))


def described_table(description: Mapping[str, Any]) -> Table:
    columns = tuple(
        Column(f"c{index}", column["name"], ColumnType.parse(column["type"]), column["not_null"])
        for index, column in enumerate(description["columns"])
    )
    time = next((column.slot for column in columns if column.name == description["time"]), None)
    return Table("", Name.parse(description["table"]), columns, time=time)


def _plain_type(column_type: ColumnType) -> Any:
    """The values that fit a column and need no respelling for JSON, if msgspec can tell them."""
    kind = column_type.kind
    if kind in TEXTS:
        return Annotated[str, msgspec.Meta(max_length=column_type.size)]
    if kind in INTEGER_BITS:
        half = 1 << INTEGER_BITS[kind] - 1
        return Annotated[int, msgspec.Meta(ge=-half, le=half - 1)]
    if kind in _LARGEST:
        return Annotated[float, msgspec.Meta(ge=-_LARGEST[kind], le=_LARGEST[kind])]
    return bool if kind is Kind.BOOLEAN else None


def _plain_row_type(columns: list[Column], stamp: Column) -> type[msgspec.Struct] | None:
    if any(c < " " or c in '"\\' for column in columns for c in column.name):
        return None  # msgspec takes no field name that JSON must escape.
    fields: list[Any] = []
    for column in columns:
        plain = _plain_type(column.type)
        if column == stamp:
            fields.append((column.slot, Any, msgspec.field(default_factory=now)))
        elif column.not_null:
            fields.append((column.slot, plain or Any))
        else:
            fields.append((column.slot, plain | None if plain else Any, None))
    # A NULL is left out, so that a column which this producer never fills can be dropped under it.
    options: dict[str, Any] = {"kw_only": True, "forbid_unknown_fields": True, "omit_defaults": True}
    return msgspec.defstruct("Row", fields, rename={c.slot: c.name for c in columns}, gc=False, **options)

"""The rules for defining and altering a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from rgma.language import statements as s
from rgma.model.errors import PermanentError, quoted
from rgma.model.period import parse_period, period_text
from rgma.model.table import Column, Name, Table
from rgma.model.types import TIMESTAMPS, Kind

MOST_COLUMNS = 1000
_NAME = re.compile(r"[\w$-]{1,128}")


def _invalid(message: str) -> PermanentError:
    return PermanentError("invalid_statement", message)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise _invalid(f"{quoted(name)} cannot be a name: use up to 128 letters, digits and _$-.")
    return name


def define(id: str, name: Name, create: s.CreateTable) -> Table:
    check_name(name.table)
    columns = [_new_column(number, spec) for number, spec in enumerate(create.columns, 1)]
    table = Table(id, name, _checked(columns), slots_used=len(columns), comment=create.comment)
    options = dict(create.options)
    key = slots_of(table, create.key)
    time = table.column(given) if (given := options.pop("time", None)) else None
    if time and time.type.kind not in TIMESTAMPS:
        raise _invalid(f"The time column must be a TIMESTAMP, and {time.name} is {time.type}.")
    host = table.column(given) if (given := options.pop("host", None)) else None
    if host and host.type.kind is not Kind.VARCHAR:
        raise _invalid(f"The host column must be a VARCHAR, and {host.name} is {host.type}.")
    table = replace(table, key=key, time=time.slot if time else None, host=host.slot if host else None)
    if measured := options.pop("measured", None):
        if measured.lower() != "true" or key or not host:
            raise _invalid("A sensor's table has measured = true, the option host, and no PRIMARY KEY.")
        table = replace(table, is_measured=True)
    columns = [replace(c, not_null=True) if c.slot in (*key, table.time, table.host) else c for c in columns]
    return _with_periods(replace(table, columns=tuple(columns)), options)


def slots_of(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    slots = tuple(table.column(name).slot for name in names)
    if len(set(slots)) < len(slots):
        raise _invalid(f"({', '.join(names)}) names a column twice.")
    return slots


def _new_column(number: int, spec: s.ColumnSpec) -> Column:
    return Column(f"c{number}", spec.name, spec.type, spec.not_null, spec.comment)


def _checked(columns: Sequence[Column]) -> tuple[Column, ...]:
    if not 1 <= len(columns) <= MOST_COLUMNS:
        raise _invalid(
            f"A table has from 1 to {MOST_COLUMNS:,} columns, and this would have {len(columns):,}."
        )
    seen = set()
    for column in columns:
        name = column.name.lower()
        if not (0 < len(name) <= 128 and name.isprintable() and name == name.strip()):
            raise _invalid(
                f"{quoted(column.name)} cannot be a column's name: use up to 128 visible characters."
            )
        if name.startswith("rgma"):
            raise _invalid(
                f"Column {column.name} needs another name: those that start with Rgma are the system's."
            )
        if name in seen:
            raise _invalid(f"There is already a column {column.name}.")
        seen.add(name)
    return tuple(columns)


def _with_periods(table: Table, options: Mapping[str, str | None]) -> Table:
    for option, text in options.items():
        period = parse_period(text) if text is not None and option in ("history", "latest") else None
        if option == "history":
            table = replace(
                table,
                history=period,
                least_history=min(filter(None, [period, table.least_history]), default=None),
            )
        elif option == "latest":
            if period and not table.key:
                raise _invalid(
                    "Only a table with a PRIMARY KEY has latest rows. Did you mean the option history?"
                )
            table = replace(table, latest=period)
        elif option in ("time", "host", "measured"):
            raise _invalid(f"A table's option {option} cannot change. Make a new table and INSERT … SELECT.")
        else:
            raise _invalid(
                f"There is no option {quoted(option)}. A table has history, latest, time, host and measured."
            )
    return table


def alter(table: Table, change: s.Alteration) -> Table:
    match change:
        case s.AddColumn(spec, if_not_exists):
            if if_not_exists and spec.name.lower() in table.by_name:
                return table
            if spec.not_null:
                raise _invalid(
                    f"A new column cannot be NOT NULL: earlier rows have no value for {spec.name}."
                )
            columns = _checked([*table.columns, _new_column(table.slots_used + 1, spec)])
            return replace(table, columns=columns, slots_used=table.slots_used + 1)
        case s.DropColumn(name, if_exists):
            if if_exists and name.lower() not in table.by_name:
                return table
            return _with_column(table, _plain_column(table, name), [])
        case s.RenameColumn(name, to):
            return _with_column(table, old := table.column(name), [replace(old, name=to)])
        case s.RetypeColumn(name, type):
            if not type.holds_all_of((old := table.column(name)).type):
                raise _invalid(
                    f"Column {old.name} can only widen, and {type} does not hold every {old.type}."
                )
            return _with_column(table, old, [replace(old, type=type)])
        case s.AllowNull(name):
            return _with_column(table, old := _plain_column(table, name), [replace(old, not_null=False)])
        case s.RenameTable(to):
            return replace(table, name=Name(table.name.vdb, check_name(to)))
        case s.SetOptions(options):
            return _with_periods(table, options)


def _plain_column(table: Table, name: str) -> Column:
    column = table.column(name)
    roles = {table.host: "the host", table.time: "the timestamp"} | dict.fromkeys(table.key, "the key")
    if role := roles.get(column.slot):
        raise _invalid(f"Column {column.name} is {role} of {table.name}, so every row needs it.")
    return column


def _with_column(table: Table, old: Column, new: Iterable[Column]) -> Table:
    index = table.columns.index(old)
    return replace(table, columns=_checked([*table.columns[:index], *new, *table.columns[index + 1 :]]))


def differences(existing: Table, wanted: Table) -> list[str]:
    """How two definitions differ, in words."""
    old, new = _facts(existing), _facts(wanted)
    found = [
        f"{fact} is {old.get(fact, 'absent')} in the table and {new.get(fact, 'absent')} here"
        for fact in old | new
        if old.get(fact) != new.get(fact)
    ]
    if not found and list(existing.by_name) != list(wanted.by_name):
        return [f"the table's columns are in the order {', '.join(existing.by_name)}"]
    return found


def _facts(table: Table) -> dict[str, str]:
    facts = {f"column {name}": f"{c.type}{' NOT NULL' * c.not_null}" for name, c in table.by_name.items()}
    if table.key:
        facts["the key"] = f"({', '.join(table.by_slot[slot].name.lower() for slot in table.key)})"
    if table.time:
        facts["option time"] = table.stamp.name.lower()
    if table.host:
        facts["option host"] = table.by_slot[table.host].name.lower()
    if table.is_measured:
        facts["option measured"] = "true"
    periods = {"option history": table.history, "option latest": table.latest}
    return facts | {option: f"'{period_text(period)}'" for option, period in periods.items() if period}

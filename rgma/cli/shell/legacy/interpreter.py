"""The original's commands. Each is a method, under its usage and the pattern that takes its arguments."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from rgma.cli.running import complain, print_lines, printable
from rgma.cli.shell.legacy.box import print_box
from rgma.cli.shell.legacy.producers import Producer
from rgma.cli.shell.legacy.selects import completed
from rgma.cli.shell.legacy.servlets import Servlets
from rgma.cli.shell.script import Script
from rgma.model.errors import PermanentError, RgmaError, quoted
from rgma.model.table import suggestion

Method = TypeVar("Method", bound=Callable[..., None])

_NAME = r"([\w$.]+)"
_TIME = r"(\d{1,9}(?: ?(?:second|minute|hour|day)s?)?)"
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_QUERY_TYPES = {"l": "latest", "h": "history", "c": "continuous", "s": "static"}
_ROWS_A_POP = 50
_PAUSE_SECONDS = 0.05
_MOST_NESTED_SCRIPTS = 32
_EXAMPLE = [
    "rules add ::RW",
    "create table readings (host VARCHAR(64) PRIMARY KEY, load1 REAL)",
    "insert into readings values ('n1', 0.5)",
    "set query history 10 minutes",
    "select * from readings",
]


class Command(NamedTuple):
    usage: str
    pattern: re.Pattern[str]
    run: Callable[..., None]


COMMANDS: list[Command] = []


def command(usage: str, pattern: str) -> Callable[[Method], Method]:
    """A space in the pattern stands for any run of white space."""

    def register(method: Method) -> Method:
        spaced = pattern.replace(" ?", r"\s*").replace(" ", r"\s+")
        COMMANDS.append(Command(usage, re.compile(spaced, re.IGNORECASE | re.DOTALL), method))
        return method

    return register


class Interpreter:
    def __init__(self, servlets: Servlets, vdb: str) -> None:
        self.is_over = False
        self._servlets = servlets
        self._vdb = vdb
        self._producers = {
            "pp": Producer(servlets, "Primary", "memory"),
            "sp": Producer(servlets, "Secondary", "database"),
        }
        self._query_type = "latest"
        self._interval: int | None = None
        self._timeout: int | None = 60
        self._directed: str | None = None
        self._rules: list[str] = []
        self._history: list[str] = []
        self._depth = 0

    def obey(self, line: str) -> bool:
        """Whether it worked. An error is printed, and stops nothing."""
        line = line.strip().removesuffix(";").rstrip()
        if not line or line.startswith("#"):
            return True
        try:
            self._dispatch(line)
        except RgmaError as error:
            complain(f"ERROR: {error}")
            return False
        finally:
            if not self._depth and not re.fullmatch(r"(?i)clear\s+history", line):
                self._history.append(line)
        return True

    def close(self) -> None:
        with suppress(RgmaError), ExitStack() as closing:  # The node closes silent producers itself.
            for producer in self._producers.values():
                closing.callback(producer.close)

    def _dispatch(self, line: str) -> None:
        for _, pattern, run in COMMANDS:
            if found := pattern.fullmatch(line):
                return run(self, *found.groups())
        word = line.split()[0]
        if usages := _usages(word):
            raise _refusal("\n  ".join([f"Cannot read {quoted(line)}. The forms are:", *usages]))
        hint = suggestion(word, (each.usage.split()[0] for each in COMMANDS))
        raise _refusal(f"There is no command {quoted(word)}.{hint}")

    def _full(self, table: str) -> str:
        return table if "." in table else f"{self._vdb}.{table}"

    def _schema(self, operation: str, table: str, **parameters: object) -> list[list[str | None]]:
        vdb, _, name = self._full(table).rpartition(".")
        return self._servlets.schema(operation, vdb, tableName=name, **parameters).rows

    @command("select ...", r"(select\b.+)")
    def _select(self, select: str) -> None:
        id = self._servlets.call(
            "ConsumerServlet",
            "createConsumer",
            select=completed(select, self._vdb, self._servlets.columns),
            queryType=self._query_type,
            timeIntervalSec=self._interval,
            timeoutSec=self._timeout,
            producerConnections=self._directed,
        ).value
        try:
            self._pop_all(id)
        finally:
            with suppress(RgmaError):
                self._servlets.call("ConsumerServlet", "close", connectionId=id)

    def _pop_all(self, id: str) -> None:
        warned = None
        while True:
            popped = self._servlets.call("ConsumerServlet", "pop", connectionId=id, maxCount=_ROWS_A_POP)
            print_box(popped.rows)
            if popped.warning and popped.warning != warned:
                print_lines([f"Warning: {printable(warned := popped.warning)}"])
            if popped.is_last:
                break
            if not popped.rows:
                time.sleep(_PAUSE_SECONDS)
        if self._query_type != "continuous":
            aborted = self._servlets.call("ConsumerServlet", "hasAborted", connectionId=id)
            if aborted.value == "true":
                raise PermanentError("timeout", "The query timed out, so rows may be lacking.")

    @command(
        "insert into TABLE [(COLUMN, ...)] values (...)", rf"insert into {_NAME} ?(\(.*?\))? ?(values\b.+)"
    )
    def _insert(self, table: str, columns: str | None, values: str) -> None:
        table = self._full(table)
        columns = columns or f"({', '.join(self._servlets.columns(table))})"
        self._producers["pp"].insert(table, f"INSERT INTO {table} {columns} {values}")

    @command("create table TABLE (...)", rf"create table {_NAME} ?(\(.+)")
    def _create(self, table: str, columns: str) -> None:
        vdb, _, name = self._full(table).rpartition(".")
        statement = f"CREATE TABLE {name} {columns}"
        self._servlets.schema("createTable", vdb, createTableStatement=statement, tableAuthz=self._rules)

    @command("drop table TABLE", rf"drop table {_NAME}")
    def _drop(self, table: str) -> None:
        self._schema("dropTable", table)

    @command("describe TABLE", rf"describe {_NAME}")
    @command("show columns from TABLE", rf"show columns from {_NAME}")
    def _describe(self, table: str) -> None:
        rows = [
            [name, type if size == "0" else f"{type}({size})", _yes(is_key), _yes(not_null)]
            for _, name, type, size, not_null, is_key, _ in self._servlets.definition(self._full(table))
        ]
        print_box(rows, ["Column name", "Type", "Primary key", "Not NULL"])

    @command("alter table TABLE add|modify COLUMN TYPE", rf"alter (table) {_NAME} (add|modify) {_NAME} (.+)")
    @command("alter table TABLE drop COLUMN", rf"alter (table) {_NAME} (drop) {_NAME}")
    @command("alter view VIEW add|drop COLUMN", rf"alter (view) {_NAME} (add|drop) {_NAME}")
    def _alter(self, kind: str, table: str, action: str, column: str, type: str | None = None) -> None:
        self._schema("alter", table, tableOrView=kind.lower(), action=action.lower(), name=column, type=type)

    @command("rules list", "rules list")
    def _list_rules(self) -> None:
        print_box([[str(number), rule] for number, rule in enumerate(self._rules)])

    @command("rules add RULE", "rules add (.+)")
    def _add_rule(self, rule: str) -> None:
        self._rules.append(rule)

    @command("rules delete NUMBER", r"rules delete (\d{1,9})")
    def _delete_rule(self, number: str) -> None:
        if int(number) >= len(self._rules):
            raise _refusal(f"There is no rule {number}. `rules list` numbers them from 0.")
        del self._rules[int(number)]

    @command("rules load TABLE", rf"rules load {_NAME}")
    def _load_rules(self, table: str) -> None:
        self._rules = [str(rule) for (rule,) in self._schema("getAuthorizationRules", table)]

    @command("rules store TABLE", rf"rules store {_NAME}")
    def _store_rules(self, table: str) -> None:
        self._schema("setAuthorizationRules", table, tableAuthz=self._rules)

    @command(
        "set query L|H|C|S [TIME]", rf"set query ([lhcs]|{'|'.join(_QUERY_TYPES.values())})(?: {_TIME})?"
    )
    def _set_query(self, type: str, interval: str | None) -> None:
        self._query_type = _QUERY_TYPES[type[0].lower()]
        self._interval = _seconds(interval) if interval else None

    @command("set timeout TIME|none", rf"set timeout (?:none|{_TIME})")
    def _set_timeout(self, timeout: str | None) -> None:
        self._timeout = _seconds(timeout) if timeout else None

    @command(
        "set pp|sp table TABLE [[where] PREDICATE|none]", rf"set (pp|sp) table {_NAME}(?: (?:where )?(.+))?"
    )
    def _set_table(self, which: str, table: str, condition: str | None) -> None:
        predicate = "" if condition is None else None if condition.lower() == "none" else f"WHERE {condition}"
        self._producers[which.lower()].produce(self._full(table), predicate)

    @command("set pp|sp hrp TIME", rf"set (pp|sp) (hrp) {_TIME}")
    @command("set pp lrp TIME", rf"set (pp) (lrp) {_TIME}")
    def _set_period(self, which: str, name: str, period: str) -> None:
        producer = self._producers[which.lower()]
        producer.periods[name.lower()] = _seconds(period)
        producer.renew()

    @command("set pp|sp storage memory|database|NAME", r"set (pp|sp) storage (\S+)")
    def _set_storage(self, which: str, storage: str) -> None:
        producer = self._producers[which.lower()]
        producer.storage = storage.lower() if storage.lower() in ("memory", "database") else storage
        producer.renew()

    @command("show tables", "show tables")
    def _show_tables(self) -> None:
        print_box(self._servlets.schema("getAllTables", self._vdb).rows, ["Table name"])

    @command("show producers of TABLE", rf"show producers of {_NAME}")
    def _show_producers(self, table: str) -> None:
        vdb, _, name = self._full(table).rpartition(".")
        found = self._servlets.call(
            "RegistryServlet", "getAllProducersForTable", vdbName=vdb, canForward=True, tableName=name
        )
        rows = [
            [url, id, "".join(t for t, has in zip("CSHL", types, strict=True) if has == "true"), _yes(second)]
            for url, id, second, *types, _, _ in found.rows
        ]
        print_box(rows, ["Endpoint", "ID", "Query types", "Secondary producer"])

    @command("show query", "show query")
    def _show_query(self) -> None:
        interval = "" if self._interval is None else f", over {self._interval} seconds"
        print_lines([f"Query type: {self._query_type}{interval}"])

    @command("show timeout", "show timeout")
    def _show_timeout(self) -> None:
        print_lines([f"Timeout: {'none' if self._timeout is None else f'{self._timeout} seconds'}"])

    @command("show pp|sp", "show (pp|sp)")
    def _show_producer(self, which: str) -> None:
        producer = self._producers[which.lower()]
        periods = [[name.upper(), f"{seconds} seconds"] for name, seconds in producer.periods.items()]
        tables = [["Table", f"{table} {where}".rstrip()] for table, where in producer.predicates.items()]
        print_box([["Storage", producer.storage], *periods, *tables])

    @command("show history", "show history")
    def _show_history(self) -> None:
        print_lines(list(map(printable, self._history)))

    @command("use vdb VDB", rf"use vdb {_NAME}")
    def _use_vdb(self, vdb: str) -> None:
        self._vdb = vdb

    @command("use producer URL ID", r"use producer (\S+) (\d+)")
    @command("use mediator", "use mediator")
    def _use_producer(self, url: str | None = None, id: str | None = None) -> None:
        self._directed = url and f"{id} {url}"

    @command("list tuplestores", "list tuplestores")
    def _list_stores(self) -> None:
        stores = self._servlets.call("RGMAService", "listTupleStores").rows
        print_box([[name, *map(_yes, kinds)] for name, *kinds in stores], ["Name", "History", "Latest"])

    @command("drop tuplestore NAME", r"drop tuplestore (\S+)")
    def _drop_store(self, name: str) -> None:
        self._servlets.call("RGMAService", "dropTupleStore", logicalName=name)

    @command("read FILE", "read (.+)")
    def read(self, file: str) -> None:
        if self._depth >= _MOST_NESTED_SCRIPTS:
            raise _refusal(f"Scripts read each other more than {_MOST_NESTED_SCRIPTS} deep.")
        lines = re.split(r"\r\n?|\n", Script.read(file).text)
        self._depth += 1
        try:
            for line in filter(None, map(str.strip, lines)):
                if not self.is_over:
                    print_lines([printable(line.expandtabs())])
                    self.obey(line)
        finally:
            self._depth -= 1

    @command("write history FILE", "write history (.+)")
    def _write_history(self, file: str) -> None:
        try:
            Path(file).expanduser().write_text("".join(f"{line}\n" for line in self._history), "utf-8")
        except OSError as error:
            raise _refusal(f"Cannot write {file}: {error.strerror}.") from None

    @command("clear history", "clear history")
    def _clear_history(self) -> None:
        self._history.clear()

    @command("sleep TIME", rf"sleep {_TIME}")
    def _sleep(self, period: str) -> None:
        time.sleep(_seconds(period))

    @command("help [COMMAND|overview|example]", r"help(?: (\w+).*)?")
    def _help(self, topic: str | None) -> None:
        if topic and topic.lower() == "example":
            return print_lines(_EXAMPLE)
        usages = _usages(topic or "") or sorted(each.usage for each in COMMANDS)
        print_lines(
            [*usages, "", "TIME is a whole number, then seconds (the default), minutes, hours or days."]
        )

    @command("exit", "exit|eof|quit")
    def _exit(self) -> None:
        self.is_over = True


def _usages(word: str) -> list[str]:
    return sorted(each.usage for each in COMMANDS if each.usage.split()[0] == word.lower())


def _seconds(period: str) -> int:
    number, unit = re.findall(r"(\d+)\s*(\w*)", period.lower())[0]
    seconds = int(number) * _UNITS[unit.removesuffix("s") or "second"]
    if seconds >= 2**31:
        raise _refusal(f"{period} is too long. The most is 68 years.")
    return seconds


def _yes(flag: str | None) -> str:
    return "Yes" if flag == "true" else "No"


def _refusal(message: str) -> PermanentError:
    return PermanentError("invalid_request", message)

"""The shell's own commands, under psql's names and duckdb's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rgma.cli.running import print_lines
from rgma.cli.shell.output import note
from rgma.cli.shell.script import Script
from rgma.cli.shell.session import Session
from rgma.cli.shell.settings import FORMATS, seconds
from rgma.cli.shell.terminal import Style
from rgma.cli.shell.watch import DEFAULT_SECONDS, watch
from rgma.model.errors import PermanentError, RgmaError, quoted
from rgma.model.table import suggestion


class Command(NamedTuple):
    names: tuple[str, ...]
    argument: str
    summary: str
    run: Callable[[Session, str], object]


def obey(session: Session, line: str) -> None:
    name, argument, *_ = [*line.rstrip("; \t").split(None, 1), ""]
    if (command := BY_NAME.get(name.lower())) is None:
        hint = suggestion(name, BY_NAME) or r" \? lists them."
        raise _refusal(f"There is no command {name[:80]}.{hint}")
    try:
        command.run(session, argument)
    except RgmaError as error:
        if command.run is not _include:
            error.span = None  # It is a place in SQL that this line does not hold.
        raise


def _refusal(message: str) -> PermanentError:
    return PermanentError("invalid_request", message)


def _describe(session: Session, name: str) -> None:
    session.execute(f"DESCRIBE {name}" if name else "SHOW ALL TABLES")


def _tables(session: Session, vdb: str) -> None:
    session.execute(f"SHOW TABLES FROM {vdb}" if vdb else "SHOW ALL TABLES")


def _format(session: Session, name: str) -> None:
    if name not in FORMATS:
        raise _refusal(f"The format is {session.settings.format}. Give one of {', '.join(FORMATS)}.")
    session.settings.format = name


def _expand(session: Session, wish: str) -> None:
    session.settings.format = "vertical" if _is_on(wish, session.settings.format == "vertical") else "table"
    note(f"The format is {session.settings.format}.", Style.DIM)


def _switch(setting: str, session: Session, wish: str) -> None:
    setattr(session.settings, setting, is_on := _is_on(wish, getattr(session.settings, setting)))
    note(f"{setting.title()} is {'on' if is_on else 'off'}.", Style.DIM)


def _is_on(wish: str, was_on: bool) -> bool:
    if wish.lower() not in ("on", "off", ""):
        raise _refusal(f"Give on or off, not {quoted(wish)}.")
    return wish.lower() == "on" if wish else not was_on


def _timeout(session: Session, text: str) -> None:
    session.settings.timeout = None if text.lower() == "off" else seconds(text)


def _watch(session: Session, period: str) -> None:
    if session.last_query is None:
        raise _refusal("Run a query first, or write WATCH before one.")
    watch(session, session.last_query, seconds(period) if period else DEFAULT_SECONDS)


def _include(session: Session, file: str) -> None:
    if not file:
        raise _refusal("Name the script to run.")
    session.run(Script.read(file))


def _help(session: Session, _: str) -> None:
    usages = [f"{command.names[0]} {command.argument}" for command in COMMANDS]
    print_lines([*(f"{usage:<23}{c.summary}" for usage, c in zip(usages, COMMANDS, strict=True)), *_NOTES])


def _quit(session: Session, _: str) -> None:
    session.is_over = True


_SWITCH = "[on|off]"
COMMANDS = [
    Command((r"\d", ".schema"), "[TABLE]", "Describe a table, or list them all", _describe),
    Command((r"\dt", ".tables"), "[VDB]", "List tables", _tables),
    Command((r"\format", ".mode"), "FORMAT", ", ".join(FORMATS), _format),
    Command((r"\x",), _SWITCH, "Show one value to a line", _expand),
    Command((r"\timing", ".timer"), _SWITCH, "Show how long statements take", partial(_switch, "timing")),
    Command((r"\pager",), _SWITCH, "Page what does not fit the terminal", partial(_switch, "pager")),
    Command((r"\partial",), _SWITCH, "Answer from the nodes that reply", partial(_switch, "partial")),
    Command((r"\fresh",), _SWITCH, "Refuse answers from an absent node's past", partial(_switch, "fresh")),
    Command((r"\timeout",), "SECONDS|off", "Limit each statement's time", _timeout),
    Command((r"\watch",), "[SECONDS]", "Repeat the last query", _watch),
    Command((r"\i", ".read"), "FILE", "Run a script", _include),
    Command((r"\?", ".help", "help"), "", "Show this", _help),
    Command((r"\q", ".quit", ".exit", "quit", "exit"), "", "Leave", _quit),
]
BY_NAME = {name: command for command in COMMANDS for name in command.names}
_NOTES = [
    "",
    "SELECT * FROM t;                    the latest row of each key",
    "SELECT * FROM history(t);           every row",
    "SUBSCRIBE SELECT * FROM t;          new rows as they come",
    "WATCH [SECONDS] SELECT * FROM t;    the answer, redrawn",
    "",
    "Tab completes, Ctrl-R searches the history, and Ctrl-C cancels.",
]

"""A node's log. Messages quote callers' text, which must not forge a record or drive a terminal."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from rgma.cli.running import printable
from rgma.model.errors import RgmaError

_SYSLOG_PRIORITIES = {"CRITICAL": 2, "ERROR": 3, "WARNING": 4, "INFO": 6}
_USUAL_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _time(record: logging.LogRecord) -> str:
    return (
        datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


class _Json(logging.Formatter):
    """A line of ASCII for each record, with the fields that it was given as `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "source": record.name,
            "message": record.getMessage(),
        }
        fields |= {name: value for name, value in vars(record).items() if name not in _USUAL_ATTRIBUTES}
        arguments = record.args if isinstance(record.args, tuple) else ()
        if code := next((found.code for found in arguments if isinstance(found, RgmaError)), None):
            fields["code"] = code
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


class _Text(logging.Formatter):
    """Only the first line of a record starts in the first column."""

    def format(self, record: logging.LogRecord) -> str:
        trace = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n    ".join(
            map(printable, [f"{_time(record)} {record.levelname} {record.getMessage()}", *trace])
        )


class _ForJournal(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        priority = f"<{_SYSLOG_PRIORITIES.get(record.levelname, 7)}>"
        return priority + super().format(record).replace("\n", f"\n{priority}")


def _is_in_journal() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def start_logging(format: str | None) -> None:
    handler = _ForJournal() if _is_in_journal() else logging.StreamHandler()
    is_text = format == "text" if format else sys.stderr.isatty()
    handler.setFormatter(_Text() if is_text else _Json())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("rgma").setLevel(logging.WARNING if sys.stderr.isatty() else logging.INFO)
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
